/* skip-gap and retire: what an operator can do when the receiver cannot go on. Neither deletes WAL.
 * They run on the caller's thread, with the receiver paused. */
#include "base/log.h"
#include "walreceiver/internal.h"

/* Its timeline, or 0 if it is of another cluster. */
static uint32_t rank(struct store *store, const struct server_facts *server)
{
    struct cluster_identity ours = store_cluster(store);
    struct error ignored;
    bool foreign = ours.segment_size != 0 && !wal_same_cluster(&ours, &server->cluster, &ignored);
    return foreign ? 0 : wal_history_last(&server->history)->timeline;
}

/* Connects to the host with the cluster's latest timeline: a deposed primary may still answer. */
static bool open_latest(struct store *store, const struct settings *settings,
                        const struct conninfo_overrides *overrides, struct connection *conn,
                        struct server_facts *server, struct error *err)
{
    if (!connection_open(conn, settings, overrides, NULL, err) || !survey_server(conn, server, err))
        return false;
    for (size_t next = conn->first_host + 1; next < conn->hosts;) {
        AUTO_CONNECTION struct connection other = CONNECTION_INIT;
        AUTO_FACTS struct server_facts facts = {0};
        struct error ignored;
        other.first_host = next;
        if (!connection_open(&other, settings, overrides, NULL, &ignored) ||
            other.first_host < next)
            break;
        next = other.first_host + 1;
        if (survey_server(&other, &facts, &ignored) && rank(store, &facts) > rank(store, server)) {
            connection_close(conn);
            survey_free(server);
            *conn = other;
            *server = facts;
            other.pg = NULL;
            facts.history = (struct wal_history){0};
        }
    }
    return true;
}

static bool skip_to_oldest(struct receiver *receiver, bool dry_run, struct receiver_gap *gap,
                           struct error *err)
{
    struct store *store = receiver->env.store;
    AUTO_CONNECTION struct connection conn = CONNECTION_INIT;
    AUTO_FACTS struct server_facts server = {0};
    struct settings settings;
    struct setback setback;
    struct store_end end;
    struct plan plan;
    live_settings_get(receiver->env.settings, &settings);
    if (!open_latest(store, &settings, &receiver->options.overrides, &conn, &server, err))
        return false;
    if (!join_plan(store, &conn, &server, &end, &plan, &setback) ||
        (!dry_run && !join_histories(store, &conn, &server, &setback))) {
        *err = setback.err;
        return false;
    }
    *gap = (struct receiver_gap){GAP_AT_PRIMARY, end.timeline, end.resume, 0};
    lsn_t *to = &gap->to;
    if (!survey_oldest(&conn, &server, to, err) ||
        (end.timeline != 0 && *to <= end.resume &&
         !survey_past_hole(&conn, &server, end.resume, to, err)))
        return false;
    if (end.timeline == 0 || *to <= end.resume)
        return fail_as(err, ERROR_ABSENT,
                       "there is no gap to skip: %s has all the WAL that pmwal needs", conn.server);
    return dry_run ||
           store_skip_gap(store, wal_history_file_timeline(&server.history, &server.cluster, *to),
                          *to, err);
}

static bool skip(struct receiver *receiver, bool dry_run, struct receiver_gap *gap,
                 struct error *err)
{
    struct store *store = receiver->env.store;
    struct receiver_status status;
    struct store_end end;
    receiver_status(receiver, &status);
    if (!store_end(store, &end, err))
        return false;
    /* Among several hosts, the state may be that of one which was tried after the gap was met. */
    if (status.state == RECEIVER_GAP || (receiver->met_gap && end.lost_end == 0))
        return skip_to_oldest(receiver, dry_run, gap, err);
    *gap = (struct receiver_gap){GAP_IN_RING, end.timeline, end.last.end, end.lost_end};
    return end.lost_end != 0 ? dry_run || store_skip_gap(store, 0, 0, err)
                             : fail_as(err, ERROR_ABSENT, "there is no gap to skip");
}

bool receiver_skip_gap(struct receiver *receiver, bool dry_run, struct receiver_gap *gap,
                       struct error *err)
{
    struct receiver_status status;
    receiver_status(receiver, &status);
    if (status.state == RECEIVER_STREAMING)
        return fail_as(err, ERROR_ABSENT, "there is no gap to skip: pmwal is streaming");
    receiver_pause(receiver);
    bool skipped = skip(receiver, dry_run, gap, err);
    receiver_resume(receiver);
    if (skipped && !dry_run)
        log_message(LEVEL_WARNING, "skipped the gap from " LSN_FORMAT " to " LSN_FORMAT,
                    LSN_ARGS(gap->from), LSN_ARGS(gap->to));
    return skipped;
}

bool receiver_drop_slot(struct store *store, const struct settings *settings,
                        const struct conninfo_overrides *overrides, struct error *err)
{
    const int tries = 50;
    AUTO_CONNECTION struct connection conn = CONNECTION_INIT;
    AUTO_FACTS struct server_facts server = {0};
    if (!open_latest(store, settings, overrides, &conn, &server, err))
        return false;
    if (rank(store, &server) == 0)
        return fail(err, "%s is another cluster, so its slots are left alone", conn.server);
    /* The server frees the slot a moment after the receiver has hung up. */
    for (int i = 1; !connection_drop_slot(&conn, settings->slot, true, err); i++) {
        if (i == tries || !connection_failed_with(&conn, SQLSTATE_IN_USE))
            return false;
        usleep(100 * 1000);
    }
    return true;
}

bool receiver_retire(struct receiver *receiver, bool *dropped, struct error *err)
{
    struct store *store = receiver->env.store;
    struct settings settings;
    live_settings_get(receiver->env.settings, &settings);
    receiver_pause(receiver);
    bool retired = store_retire(store, err);
    receiver_resume(receiver);
    *dropped = retired && receiver_drop_slot(store, &settings, &receiver->options.overrides, err);
    return retired;
}
