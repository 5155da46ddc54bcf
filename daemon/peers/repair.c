/* Replaces archived files that are damaged or missing. The catalog has a digest of each, so any
 * peer's copy that matches it is the right one. */
#include "base/text.h"
#include "peers/internal.h"
#include "store/damage.h"

static bool fetch_copy(struct round *round, struct peer *peer, const struct catalog_entry *damaged,
                       struct wal_name theirs, struct error *err)
{
    AUTO_REFILL struct refill *refill = NULL;
    struct path what = path_format("a good copy of \"%s\" from peer %s",
                                   wal_name_format(damaged->name).text, peer->member->label.text);
    fetch_show(round, what.text, damaged->length);
    bool repaired = fetch_refill(round, &peer->member->client, theirs, damaged->name,
                                 damaged->length, &refill, err) &&
                    refill_repair(refill, damaged, err);
    fetch_show(round, "", 0);
    if (!repaired)
        return false;
    fetch_count(round, refill);
    log_message(LEVEL_INFO, "fetched %s", what.text);
    return true;
}

/* The peer may have more of a partial file: as a segment, or as the next timeline's first. */
static bool repair_from(struct round *round, struct peer *peer, void *context, struct error *err)
{
    const struct catalog_entry *damaged = context;
    struct wal_name name = damaged->name;
    if (!fetch_has_room(round, 0, err))
        return false;
    if (fetch_copy(round, peer, damaged, name, err))
        return true;
    if (name.kind != WAL_PARTIAL || err->kind != ERROR_ABSENT)
        return false;
    if (fetch_copy(round, peer, damaged, wal_name_as(name, WAL_SEGMENT), err))
        return true;
    return err->kind == ERROR_ABSENT && peer_list(round, peer, err) &&
           fetch_copy(round, peer, damaged,
                      remote_wal_name(&peer->wal, wal_name_start(&round->cluster, name)), err);
}

void repair_files(struct round *round)
{
    AUTO_ARRAY struct damaged_files files = {0};
    struct error err;
    if (!store_damaged_files(round->store, &files, &err))
        round_note_obstacle(round, &err);
    FOR_EACH (damaged, &files) {
        if (peers_try(round, repair_from, damaged, &err)) {
            round->hurry = true;
            continue;
        }
        error_add_context(&err, "could not fetch a good copy of \"%s\"",
                          wal_name_format(damaged->name).text);
        error_set_hint(&err, "pmwal keeps trying. If there is a good copy elsewhere, give it to "
                             "\"pmwal archive-push\".");
        round_note_obstacle(round, &err);
    }
}
