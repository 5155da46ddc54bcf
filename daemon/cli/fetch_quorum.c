/* Fetches a file from whichever of several daemons has it in the history that has every
 * acknowledged commit. Only the source may say where that history ends. */
#include "cli/fetch.h"
#include "quorum/agreement.h"

#define STATUS_TIMEOUT (10 * NS_PER_S)
/* A restore pays this for every file, while a daemon hangs. */
#define GRACE (200 * NS_PER_MS)

/* Beyond its end, it may have what another history has pushed. That does not matter on a timeline
 * that it has left, whose tail is in no history, and which pg_rewind asks for. */
static bool may_stand_in(const struct agreement *agreement, const struct holder *holder,
                         struct wal_name name)
{
    const struct cluster_identity *cluster = &holder->wal.cluster;
    if (!wal_name_holds_wal(name))
        return name.kind != WAL_HISTORY || wal_history_find(&holder->wal.history, name.timeline);
    return (name.timeline < holder->holding->timeline ||
            wal_name_start(cluster, name) + cluster->segment_size <=
                holder_agreed_end(agreement, holder)) &&
           wal_history_find(&holder->wal.history, name.timeline);
}

static bool fetch_agreed(struct agreement *agreement, struct wanted_file wanted, struct error *err)
{
    struct wal_name parsed;
    if (!wal_name_parse(wanted.name, &parsed, err))
        return false;
    FOR_EACH_MEMBER (member, &agreement->group)
        member->client.timeout = STATUS_TIMEOUT;
    if (!agreement_reach(agreement, NULL, err)) {
        err->kind = err->kind == ERROR_ABSENT ? ERROR_OTHER : err->kind;
        return with_context(err, "the end of WAL is unknown");
    }
    /* A whole segment may take long, on a slow link. */
    FOR_EACH_MEMBER (member, &agreement->group)
        member->client.timeout = 0;
    if (fetch_file(&agreement->source->member->client, wanted, err))
        return true;
    error_add_context(err, "%s", agreement->source->label);

    wanted.take_unfinished = false;
    FOR_EACH_HOLDER (holder, agreement) {
        struct error cause;
        if (holder == agreement->source || !holder_backs_source(agreement, holder) ||
            !may_stand_in(agreement, holder, parsed))
            continue;
        if (fetch_file(&holder->member->client, wanted, &cause))
            return true;
        /* A source that began later does not know that the file should exist. */
        if (err->kind == ERROR_ABSENT && cause.kind != ERROR_ABSENT) {
            *err = cause;
            error_add_context(err, "%s", holder->label);
        }
    }
    FOR_EACH_HOLDER (holder, agreement) {
        if (err->kind == ERROR_ABSENT || holder->status)
            continue;
        err->kind = ERROR_UNREACHABLE;
        error_set_hint(err, "%s does not answer, and may have the file. Start it.",
                       holder->member->label.text);
    }
    return false;
}

bool fetch_from_quorum(const struct daemon_list *daemons, const struct settings *settings,
                       const char *rule, struct wanted_file wanted, struct error *err)
{
    AUTO_AGREEMENT struct agreement agreement = {.rule = rule};
    agreement_init(&agreement, daemons, settings, STATUS_TIMEOUT);
    agreement.group.grace = GRACE;
    return fetch_agreed(&agreement, wanted, err) ||
           (err->kind != ERROR_ABSENT && agreement_be_patient(&agreement) &&
            fetch_agreed(&agreement, wanted, err));
}
