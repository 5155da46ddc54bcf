/* A full remote takes no round, and without one nothing would ever be deleted from it. */
#include "offsite/audit.h"

/* A failed round leaves objects beyond the head's end. The store still has their WAL. */
static bool is_beyond(const Pmwal__OffsiteHead *head, const char *object)
{
    struct cluster_identity cluster = offsite_cluster(head);
    struct wal_name name;
    return offsite_object_file(object, &name) && wal_name_holds_wal(name) &&
           (name.timeline > head->timeline ||
            (name.timeline == head->timeline &&
             wal_name_start(&cluster, name) + cluster.segment_size > head->end_lsn));
}

static bool delete_unnamed(const struct round *round, struct audit *audit,
                           const struct expiry *expiry, struct error *err)
{
    const Pmwal__OffsiteHead *head = round->ledger->head;
    AUTO_ARRAY struct remote_objects unneeded = {0};
    if (!rclone_list(round->remote, head->store_id, &audit->listed, err) ||
        !audit_unneeded(audit, round->ledger, expiry, &unneeded, err))
        return false;
    FOR_EACH (object, &audit->listed) {
        if (!remote_objects_find(&audit->named, object->name) && is_beyond(head, object->name) &&
            !array_add(&unneeded, *object, err))
            return false;
    }
    return rclone_delete(round->remote, head->store_id, &unneeded, err);
}

/* 1. Delete what the head does not name. That needs no room.
 * 2. Write a head without what has expired. The next call deletes those objects. */
bool round_make_room(struct round *round, const Pmwal__OffsiteHead *remembered, struct error *err)
{
    struct ledger *ledger = round->ledger;
    AUTO_AUDIT struct audit audit = {0};
    struct error damage = {0};
    struct expiry expiry;
    uint64_t sent = 0;
    stage_remove(&round->stage);
    if (!stage_open(&round->stage, err) ||
        !ledger_load(ledger, round->remote, &round->contents.control, remembered,
                     round->stage.directory.text, &damage, err))
        return false;
    /* Without a sound head and index, nothing is known to be unneeded. */
    if (!ledger->head || damage.message[0])
        return true;
    size_t held = ledger->files.count + ledger->backups.count;
    if (!audit_begin(&audit, ledger, err) || !round_follow_store(round, err) ||
        !round_expire(round, &expiry, err) || !delete_unnamed(round, &audit, &expiry, err))
        return false;
    round->more = true;
    round->reached_time = 0;
    return ledger->files.count + ledger->backups.count == held || round_publish(round, &sent, err);
}
