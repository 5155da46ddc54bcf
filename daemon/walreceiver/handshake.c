/* What comes between connecting and streaming. The primary believes any position that it is told,
 * so nothing is acknowledged until it has shown that its history is the store's. */
#include <stdio.h>

#include "base/locality.h"
#include "base/log.h"
#include "walreceiver/internal.h"

#define DIVERGED_HINT                                                                              \
    "If that server was rolled back by mistake, recover it from this store. To accept its "        \
    "history, close this store with \"pmwal retire\" and start a new one."

bool join_refuse(const struct connection *conn, struct setback *setback)
{
    error_add_context(&setback->err, "refusing %s", conn->server);
    return set_back(setback, RECEIVER_REFUSED);
}

/* Remembered, because the evidence goes when the server removes that WAL. */
static bool refuse_diverged(struct store *store, const struct connection *conn,
                            struct setback *setback)
{
    struct control control = {0};
    struct error unrecorded;
    error_add_context(&setback->err, "it has diverged from the store");
    error_set_hint(&setback->err, DIVERGED_HINT);
    snprintf(control.diverged, sizeof(control.diverged), "%.*s", (int)sizeof(control.diverged) - 1,
             setback->err.message);
    struct store_status status;
    if (!store_status(store, &status, &unrecorded) ||
        (!status.control.diverged[0] &&
         !store_record(store, diverged, control.diverged, &unrecorded)))
        log_report(LEVEL_ERROR, &unrecorded);
    return join_refuse(conn, setback);
}

/* The server usually has a good copy of a history file that is damaged here. */
static bool load_history(struct store *store, struct connection *conn, uint32_t timeline,
                         struct wal_history *history, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    struct error cause;
    const char *text;
    size_t size;
    if (store_history(store, timeline, history, err))
        return true;
    return err->kind == ERROR_DAMAGE &&
           survey_history(conn, timeline, &result, &text, &size, &cause) &&
           store_repair_history(store, timeline, text, size, &cause) &&
           store_history(store, timeline, history, err);
}

bool join_plan(struct store *store, struct connection *conn, const struct server_facts *server,
               struct store_end *end, struct plan *plan, struct setback *setback)
{
    struct error *err = &setback->err;
    struct cluster_identity ours = store_cluster(store);
    uint32_t timeline = wal_history_last(&server->history)->timeline;
    AUTO_HISTORY struct wal_history history = {0};
    struct store_status status;
    if (ours.segment_size != 0 && !wal_same_cluster(&ours, &server->cluster, err))
        return join_refuse(conn, setback);
    if (!store_status(store, &status, err) || !store_end(store, end, err) ||
        (end->timeline != 0 && !load_history(store, conn, end->timeline, &history, err)))
        return set_back(setback, RECEIVER_STALLED);
    if (timeline <= status.control.fenced_timeline) {
        fail(err, "timeline %u is fenced, so %s gets no acknowledgements", timeline, conn->server);
        error_set_hint(err, "Promote a standby, or lift the fence with \"pmwal unfence\".");
        return set_back(setback, RECEIVER_FENCED);
    }
    if (end->timeline == 0)
        return true;

    enum plan_verdict verdict = plan_resume(end, &history, server, plan, err);
    if (verdict == PLAN_FOLLOW)
        return true;
    if (conn->standby)
        return with_context(err, "waiting for standby %s", conn->server);
    if (verdict == PLAN_BEHIND)
        return refuse_diverged(store, conn, setback);
    error_set_hint(err, "Point primary_conninfo at the current primary. To follow this server "
                        "instead, close this store with \"pmwal retire\" and start a new one.");
    return join_refuse(conn, setback);
}

static bool compare_overlap(struct receiver *receiver, const struct store_end *end,
                            const struct plan *plan, bool *matched, struct setback *setback)
{
    struct store *store = receiver->env.store;
    struct error *err = &setback->err;
    size_t size = plan->overlap_to - plan->overlap_from;
    AUTO_HISTORY struct wal_history history = {0};
    AUTO_FREE char *ours = malloc(2 * size + 1);
    if (!ours)
        return fail_memory(err);
    char *theirs = ours + size;
    if (!store_history(store, end->timeline, &history, err) ||
        !store_read_wal(store, &history, plan->overlap_from, ours, size, err))
        return (err->kind == ERROR_ABSENT || err->kind == ERROR_DAMAGE) ||
               set_back(setback, RECEIVER_STALLED);
    if (!survey_wal(&receiver->conn, plan->overlap_timeline, plan->overlap_from, theirs, size, err))
        return err->kind == ERROR_ABSENT;

    size_t same = 0;
    while (same < size && ours[same] == theirs[same])
        same++;
    *matched = same == size;
    if (*matched)
        return true;
    fail_as(err, ERROR_CONFLICT, "its WAL at " LSN_FORMAT " differs from what pmwal has stored",
            LSN_ARGS(plan->overlap_from + same));
    return refuse_diverged(store, &receiver->conn, setback);
}

/* Where the store goes back to a segment's start, a switch's padding may lie before it. That proves
 * nothing, and a standby that was promoted before it arrived has old WAL in its place. */
static bool avoid_padding(struct store *store, const struct store_end *end,
                          const struct server_facts *server, struct plan *plan, struct error *err)
{
    struct last_record last;
    if (plan->start == end->last.end || plan->start != segment_start(&server->cluster, plan->start))
        return true;
    if (!store_last_record_before(store, end->timeline, plan->start, &last, err))
        return false;
    plan_overlap(last, server, plan);
    return true;
}

/* The stream checks this link too, but by then the store has taken the server's history. */
static bool check_link(struct receiver *receiver, const struct store_end *end,
                       const struct server_facts *server, bool *linked, struct setback *setback)
{
    const struct cluster_identity *cluster = &server->cluster;
    struct error *err = &setback->err;
    char wal[WAL_LONG_HEADER_SIZE + WAL_RECORD_HEADER_SIZE];
    lsn_t lsn = end->last.end;
    uint32_t timeline = wal_history_file_timeline(&server->history, cluster, lsn);
    lsn_t last = min_u64(server->end, wal_history_find(&server->history, timeline)->end);
    size_t size = min_u64(sizeof(wal), max_u64(last, lsn) - lsn);
    struct wal_checker checker =
        wal_checker_at(cluster, timeline, decoder_after_record(cluster, end->last));
    if (size == 0 || !survey_wal(&receiver->conn, timeline, lsn, wal, size, err))
        return size == 0 || err->kind == ERROR_ABSENT;
    if (!wal_check(&checker, wal, size, err)) {
        error_set_hint(err, UNLINKED_HINT);
        return join_refuse(&receiver->conn, setback);
    }
    *linked = size == sizeof(wal) || checker.decoder.last.end > lsn;
    return true;
}

/* As a server does that was recovered from the store. */
static bool forks_at_end(const struct server_facts *server, const struct store_end *end)
{
    const struct wal_branch *branch = wal_history_find(&server->history, end->timeline);
    return branch && branch->end == end->last.end;
}

static bool check_history(struct receiver *receiver, const struct store_end *end,
                          struct stream_start *start, struct plan *plan, struct setback *setback)
{
    struct store *store = receiver->env.store;
    struct control cleared = {0};
    struct store_status status;
    bool linked = false;
    if (!avoid_padding(store, end, &start->server, plan, &setback->err))
        return set_back(setback, RECEIVER_STALLED);
    if (plan->overlap_to > 0 && !compare_overlap(receiver, end, plan, &start->matched, setback))
        return false;
    bool changes_timeline = wal_history_last(&start->server.history)->timeline != end->timeline;
    if (!start->matched && changes_timeline && plan->start >= end->last.end &&
        end->last.record_start != 0 && !check_link(receiver, end, &start->server, &linked, setback))
        return false;
    if (!store_status(store, &status, &setback->err))
        return set_back(setback, RECEIVER_STALLED);
    if (!status.control.diverged[0])
        return true;
    if (start->matched || (linked && forks_at_end(&start->server, end)))
        return store_record(store, diverged, cleared.diverged, &setback->err) ||
               set_back(setback, RECEIVER_STALLED);
    fail_as(&setback->err, ERROR_CONFLICT, "as was seen earlier, %s", status.control.diverged);
    error_set_hint(&setback->err, DIVERGED_HINT);
    return join_refuse(&receiver->conn, setback);
}

static bool set_aside_foreign_timelines(struct receiver *receiver, uint32_t timeline,
                                        struct setback *setback)
{
    size_t count;
    struct error notice;
    /* First, so that a push is either found here or learns of the primary. */
    {
        HOLD(&receiver->mutex);
        receiver->status.met_timeline = timeline;
    }
    if (!store_set_aside_foreign(receiver->env.store, timeline, &count, &setback->err))
        return setback->err.kind == ERROR_CONFLICT ? join_refuse(&receiver->conn, setback)
                                                   : set_back(setback, RECEIVER_STALLED);
    if (count == 0)
        return true;
    error_set(&notice, ERROR_CONFLICT,
              "set aside %zu pushed files of timelines after the primary's timeline %u", count,
              timeline);
    error_set_hint(&notice, "A promoted copy is archiving here. Its files are in pmwal/set-aside.");
    problem_set(receiver->env.problems, TOPIC_CLONE, &notice);
    return true;
}

static bool create_slot(struct receiver *receiver, bool replace, struct error *err)
{
    const char *slot = receiver->settings.slot;
    if ((replace && !connection_drop_slot(&receiver->conn, slot, true, err)) ||
        !connection_create_slot(&receiver->conn, slot, false, err))
        return false;
    log_message(LEVEL_INFO,
                replace ? "created slot \"%s\" anew, since it was keeping no WAL"
                        : "created slot \"%s\"",
                slot);
    return true;
}

/* Makes sure of a slot that keeps WAL, and says from where. PostgreSQL 15 and later. */
static bool read_slot(struct receiver *receiver, lsn_t *kept, struct error *err)
{
    for (bool created = false;; created = true) {
        AUTO_RESULT PGresult *result = NULL;
        if (!connection_run(&receiver->conn, &result, err, "READ_REPLICATION_SLOT \"%s\"",
                            receiver->settings.slot))
            return false;
        if (PQntuples(result) != 1 || PQnfields(result) < 2)
            return fail(err, "%s gave an unexpected answer about the slot", receiver->conn.server);
        if (lsn_parse(PQgetvalue(result, 0, 1), kept, NULL) || created)
            return true;
        if (!create_slot(receiver, !PQgetisnull(result, 0, 0), err))
            return false;
    }
}

static bool prepare_slot(struct receiver *receiver, const struct server_facts *server,
                         bool empty_store, lsn_t *kept, struct error *err)
{
    struct connection *conn = &receiver->conn;
    /* Its last byte, so that there is something to acknowledge even at a segment boundary. */
    *kept = server->end - 1;
    if (PQserverVersion(conn->pg) >= 150000)
        return read_slot(receiver, kept, err);
    return !empty_store || create_slot(receiver, false, err) ||
           (connection_failed_with(conn, SQLSTATE_DUPLICATE) &&
            survey_oldest(conn, server, kept, err));
}

bool join_start_copy(struct receiver *receiver, uint32_t timeline, lsn_t lsn, struct error *err)
{
    struct connection *conn = &receiver->conn;
    const char *slot = receiver->settings.slot;
    if (survey_start(conn, slot, timeline, lsn, err))
        return true;
    /* The same code refuses a logical slot. Only from 15 on has read_slot ruled that out. */
    bool invalidated =
        connection_failed_with(conn, SQLSTATE_INVALIDATED) && PQserverVersion(conn->pg) >= 150000;
    return (invalidated || connection_failed_with(conn, SQLSTATE_UNDEFINED)) &&
           create_slot(receiver, invalidated, err) && survey_start(conn, slot, timeline, lsn, err);
}

static void warn_of_abandoned_tail(struct problems *problems, const struct store_end *end,
                                   const struct plan *plan)
{
    struct error warning;
    error_set(&warning, ERROR_CONFLICT,
              "timeline %u forks at " LSN_FORMAT ", but pmwal has timeline %u up to " LSN_FORMAT
              ": that abandoned tail may hold acknowledged commits",
              plan->timeline, LSN_ARGS(plan->start), end->timeline, LSN_ARGS(end->last.end));
    error_set_hint(&warning,
                   "It stays in the store. Restore with recovery_target_timeline = %u to "
                   "read them.",
                   end->timeline);
    problem_set(problems, TOPIC_TIMELINE, &warning);
}

bool join_server(struct receiver *receiver, struct stream_start *start, struct setback *setback)
{
    struct store *store = receiver->env.store;
    struct connection *conn = &receiver->conn;
    struct server_facts *server = &start->server;
    struct error *err = &setback->err;
    uint32_t version = (uint32_t)PQserverVersion(conn->pg);
    struct store_end end;
    struct plan plan = {0};
    lsn_t kept;

    if (!survey_server(conn, server, err) ||
        !join_plan(store, conn, server, &end, &plan, setback) ||
        (end.timeline != 0 && !check_history(receiver, &end, start, &plan, setback)) ||
        (!conn->standby && !set_aside_foreign_timelines(
                               receiver, wal_history_last(&server->history)->timeline, setback)))
        return false;
    if (!store_attach(store, &server->cluster, err) ||
        !store_record(store, server_version, version, err))
        return set_back(setback, RECEIVER_STALLED);
    locality_bind_to_ring(store);
    if (!prepare_slot(receiver, server, end.timeline == 0, &kept, err) ||
        !join_histories(store, conn, server, setback))
        return false;
    if (end.timeline == 0)
        plan = plan_first(server, min_u64(kept, server->end));
    if (!store_resume(store, plan.timeline, plan.start, plan.lost_end, err))
        return set_back(setback, RECEIVER_STALLED);
    if (plan.timeline != end.timeline)
        receiver->env.file_archived(receiver->env.context);
    if (plan.abandons)
        warn_of_abandoned_tail(receiver->env.problems, &end, &plan);
    start->timeline = plan.timeline;
    start->timeline_end = wal_history_find(&server->history, plan.timeline)->end;
    start->unchecked = !start->matched && store_last_record(receiver->env.store).record_start != 0;
    start->lost_end = plan.lost_end;
    return true;
}
