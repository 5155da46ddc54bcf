/* skip-gap and retire: what an operator can do when the receiver cannot go on. Neither deletes WAL.
 * They run on the caller's thread, with the receiver paused. */
#include "log.h"
#include "receive/internal.h"

/* Its timeline, or 0 if it is of another cluster. */
static uint32_t rank(struct store *store, const struct server_facts *server)
{
    struct wal_geometry ours = store_geometry(store);
    struct error ignored;
    bool foreign = ours.segment_size != 0 && !wal_same_cluster(&ours, &server->geometry, &ignored);
    return foreign ? 0 : wal_history_tip(&server->history)->timeline;
}

/* Connects to the host with the cluster's latest timeline: a deposed primary may still answer. */
static bool open_latest(struct store *store, const struct settings *settings,
                        const struct link_overrides *overrides, struct link *link,
                        struct server_facts *server, struct error *err)
{
    if (!link_open(link, settings, overrides, NULL, err) || !survey_server(link, server, err))
        return false;
    for (size_t next = link->first_host + 1; next < link->hosts;) {
        AUTO_LINK struct link other = LINK_INIT;
        AUTO_FACTS struct server_facts facts = {0};
        struct error ignored;
        other.first_host = next;
        if (!link_open(&other, settings, overrides, NULL, &ignored) || other.first_host < next)
            break;
        next = other.first_host + 1;
        if (survey_server(&other, &facts, &ignored) && rank(store, &facts) > rank(store, server)) {
            link_close(link);
            survey_free(server);
            *link = other;
            *server = facts;
            other.connection = NULL;
            facts.history = (struct wal_history){0};
        }
    }
    return true;
}

static bool skip_to_oldest(struct receiver *receiver, lsn_t *from, lsn_t *to, struct error *err)
{
    struct store *store = receiver->daemon->store;
    AUTO_LINK struct link link = LINK_INIT;
    AUTO_FACTS struct server_facts server = {0};
    struct settings settings;
    struct setback setback;
    struct store_end end;
    struct plan plan;
    daemon_settings(receiver->daemon, &settings);
    if (!open_latest(store, &settings, &receiver->options.overrides, &link, &server, err))
        return false;
    if (!join_plan(store, &link, &server, &end, &plan, &setback) ||
        !join_histories(store, &link, &server, &setback)) {
        *err = setback.err;
        return false;
    }
    *from = end.resume;
    if (!survey_oldest(&link, &server, to, err) ||
        (end.timeline != 0 && *to <= end.resume &&
         !survey_past_hole(&link, &server, end.resume, to, err)))
        return false;
    if (end.timeline == 0 || *to <= end.resume)
        return fail_as(err, ERROR_ABSENT,
                       "there is no gap to skip: %s has all the WAL that pmwal needs", link.server);
    return store_skip_gap(store, wal_history_file_timeline(&server.history, &server.geometry, *to),
                          *to, err);
}

static bool skip(struct receiver *receiver, lsn_t *from, lsn_t *to, struct error *err)
{
    struct store *store = receiver->daemon->store;
    struct receiver_status status;
    struct store_end end;
    receiver_status(receiver, &status);
    if (!store_end(store, &end, err))
        return false;
    /* Among several hosts, the state may be that of one which was tried after the gap was met. */
    if (status.state == RECEIVER_GAP || (receiver->met_gap && end.owed == 0))
        return skip_to_oldest(receiver, from, to, err);
    *from = end.mark.end;
    *to = end.owed;
    return end.owed != 0 ? store_skip_gap(store, 0, 0, err)
                         : fail_as(err, ERROR_ABSENT, "there is no gap to skip");
}

bool receiver_skip_gap(struct receiver *receiver, lsn_t *from, lsn_t *to, struct error *err)
{
    struct receiver_status status;
    receiver_status(receiver, &status);
    if (status.state == RECEIVER_STREAMING)
        return fail_as(err, ERROR_ABSENT, "there is no gap to skip: pmwal is streaming");
    receiver_pause(receiver);
    bool skipped = skip(receiver, from, to, err);
    receiver_resume(receiver);
    if (skipped)
        log_message(LEVEL_WARNING, "skipped the gap from " LSN_FORMAT " to " LSN_FORMAT,
                    LSN_ARGS(*from), LSN_ARGS(*to));
    return skipped;
}

bool receiver_drop_slot(struct store *store, const struct settings *settings,
                        const struct link_overrides *overrides, struct error *err)
{
    const int tries = 50;
    AUTO_LINK struct link link = LINK_INIT;
    AUTO_FACTS struct server_facts server = {0};
    if (!open_latest(store, settings, overrides, &link, &server, err))
        return false;
    if (rank(store, &server) == 0)
        return fail(err, "%s is another cluster, so its slots are left alone", link.server);
    /* The server frees the slot a moment after the receiver has hung up. */
    for (int i = 1; !link_drop_slot(&link, settings->slot, true, err); i++) {
        if (i == tries || !link_failed_with(&link, SQLSTATE_IN_USE))
            return false;
        usleep(100 * 1000);
    }
    return true;
}

bool receiver_retire(struct receiver *receiver, bool *dropped, struct error *err)
{
    struct store *store = receiver->daemon->store;
    struct settings settings;
    daemon_settings(receiver->daemon, &settings);
    receiver_pause(receiver);
    bool retired = store_retire(store, err);
    receiver_resume(receiver);
    *dropped = retired && receiver_drop_slot(store, &settings, &receiver->options.overrides, err);
    return retired;
}
