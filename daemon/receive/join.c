/* What comes between connecting and streaming. The primary believes any position that it is told,
 * so nothing is acknowledged until it has shown that its history is the store's. */
#include <stdio.h>

#include "locality.h"
#include "log.h"
#include "receive/internal.h"

#define DIVERGED_HINT                                                                              \
    "If that server was rolled back by mistake, recover it from this store. To accept its "        \
    "history, close this store with \"pmwal retire\" and start a new one."

bool join_refuse(const struct link *link, struct setback *setback)
{
    error_add_context(&setback->err, "refusing %s", link->server);
    return set_back(setback, RECEIVER_REFUSED);
}

/* Remembered, because the evidence goes when the server removes that WAL. */
static bool refuse_diverged(struct store *store, const struct link *link, struct setback *setback)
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
    return join_refuse(link, setback);
}

/* The server usually has a good copy of a history file that is damaged here. */
static bool load_history(struct store *store, struct link *link, uint32_t timeline,
                         struct wal_history *history, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    struct error cause;
    const char *text;
    size_t size;
    if (store_history(store, timeline, history, err))
        return true;
    return err->kind == ERROR_DAMAGE &&
           survey_history(link, timeline, &result, &text, &size, &cause) &&
           store_mend_history(store, timeline, text, size, &cause) &&
           store_history(store, timeline, history, err);
}

bool join_plan(struct store *store, struct link *link, const struct server_facts *server,
               struct store_end *end, struct plan *plan, struct setback *setback)
{
    struct error *err = &setback->err;
    struct wal_geometry ours = store_geometry(store);
    uint32_t timeline = wal_history_tip(&server->history)->timeline;
    AUTO_HISTORY struct wal_history history = {0};
    struct store_status status;
    if (ours.segment_size != 0 && !wal_same_cluster(&ours, &server->geometry, err))
        return join_refuse(link, setback);
    if (!store_status(store, &status, err) || !store_end(store, end, err) ||
        (end->timeline != 0 && !load_history(store, link, end->timeline, &history, err)))
        return set_back(setback, RECEIVER_STALLED);
    if (timeline <= status.control.fenced_timeline) {
        fail(err, "timeline %u is fenced, so %s gets no acknowledgements", timeline, link->server);
        error_set_hint(err, "Promote a standby, or lift the fence with \"pmwal unfence\".");
        return set_back(setback, RECEIVER_FENCED);
    }
    if (end->timeline == 0)
        return true;

    enum plan_verdict verdict = plan_resume(end, &history, server, plan, err);
    if (verdict == PLAN_FOLLOW)
        return true;
    if (link->standby)
        return with_context(err, "waiting for standby %s", link->server);
    if (verdict == PLAN_BEHIND)
        return refuse_diverged(store, link, setback);
    error_set_hint(err, "Point primary_conninfo at the current primary. To follow this server "
                        "instead, close this store with \"pmwal retire\" and start a new one.");
    return join_refuse(link, setback);
}

static bool compare_overlap(struct receiver *receiver, const struct store_end *end,
                            const struct plan *plan, bool *matched, struct setback *setback)
{
    struct store *store = receiver->daemon->store;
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
    if (!survey_wal(&receiver->link, plan->overlap_timeline, plan->overlap_from, theirs, size, err))
        return err->kind == ERROR_ABSENT;

    size_t same = 0;
    while (same < size && ours[same] == theirs[same])
        same++;
    *matched = same == size;
    if (*matched)
        return true;
    fail_as(err, ERROR_CONFLICT, "its WAL at " LSN_FORMAT " differs from what pmwal has stored",
            LSN_ARGS(plan->overlap_from + same));
    return refuse_diverged(store, &receiver->link, setback);
}

/* Where the store goes back to a segment's start, a switch's padding may lie before it. That proves
 * nothing, and a standby that was promoted before it arrived has old WAL in its place. */
static bool avoid_padding(struct store *store, const struct store_end *end,
                          const struct server_facts *server, struct plan *plan, struct error *err)
{
    struct wal_mark mark;
    if (plan->start == end->mark.end ||
        plan->start != segment_start(&server->geometry, plan->start))
        return true;
    if (!store_mark_before(store, end->timeline, plan->start, &mark, err))
        return false;
    plan_overlap(mark, server, plan);
    return true;
}

/* The stream checks this link too, but by then the store has taken the server's history. */
static bool check_link(struct receiver *receiver, const struct store_end *end,
                       const struct server_facts *server, bool *linked, struct setback *setback)
{
    const struct wal_geometry *geometry = &server->geometry;
    struct error *err = &setback->err;
    char wal[WAL_LONG_HEADER_SIZE + WAL_RECORD_HEADER_SIZE];
    lsn_t lsn = end->mark.end;
    uint32_t timeline = wal_history_file_timeline(&server->history, geometry, lsn);
    lsn_t last = min_u64(server->end, wal_history_find(&server->history, timeline)->end);
    size_t size = min_u64(sizeof(wal), max_u64(last, lsn) - lsn);
    struct wal_checker checker =
        wal_checker_at(geometry, timeline, wal_cursor_at_mark(geometry, end->mark));
    if (size == 0 || !survey_wal(&receiver->link, timeline, lsn, wal, size, err))
        return size == 0 || err->kind == ERROR_ABSENT;
    if (!wal_check(&checker, wal, size, err)) {
        error_set_hint(err, UNLINKED_HINT);
        return join_refuse(&receiver->link, setback);
    }
    *linked = size == sizeof(wal) || checker.cursor.mark.end > lsn;
    return true;
}

/* As a server does that was recovered from the store. */
static bool forks_at_end(const struct server_facts *server, const struct store_end *end)
{
    const struct wal_branch *branch = wal_history_find(&server->history, end->timeline);
    return branch && branch->end == end->mark.end;
}

static bool check_history(struct receiver *receiver, const struct store_end *end,
                          struct stream_start *start, struct plan *plan, struct setback *setback)
{
    struct store *store = receiver->daemon->store;
    struct control cleared = {0};
    struct store_status status;
    bool linked = false;
    if (!avoid_padding(store, end, &start->server, plan, &setback->err))
        return set_back(setback, RECEIVER_STALLED);
    if (plan->overlap_to > 0 && !compare_overlap(receiver, end, plan, &start->matched, setback))
        return false;
    bool changes_timeline = wal_history_tip(&start->server.history)->timeline != end->timeline;
    if (!start->matched && changes_timeline && plan->start >= end->mark.end &&
        end->mark.record_start != 0 && !check_link(receiver, end, &start->server, &linked, setback))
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
    return join_refuse(&receiver->link, setback);
}

static bool clear_strays(struct receiver *receiver, uint32_t timeline, struct setback *setback)
{
    size_t count;
    struct error notice;
    /* First, so that a push is either found here or learns of the primary. */
    {
        HOLD(&receiver->mutex);
        receiver->status.met_timeline = timeline;
    }
    if (!store_set_aside_strays(receiver->daemon->store, timeline, &count, &setback->err))
        return setback->err.kind == ERROR_CONFLICT ? join_refuse(&receiver->link, setback)
                                                   : set_back(setback, RECEIVER_STALLED);
    if (count == 0)
        return true;
    error_set(&notice, ERROR_CONFLICT,
              "set aside %zu pushed files of timelines after the primary's timeline %u", count,
              timeline);
    error_set_hint(&notice, "A promoted copy is archiving here. Its files are in pmwal/set-aside.");
    problem_set(receiver->daemon->problems, TOPIC_CLONE, &notice);
    return true;
}

static bool create_slot(struct receiver *receiver, bool replace, struct error *err)
{
    const char *slot = receiver->settings.slot;
    if ((replace && !link_drop_slot(&receiver->link, slot, true, err)) ||
        !link_create_slot(&receiver->link, slot, false, err))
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
        if (!link_run(&receiver->link, &result, err, "READ_REPLICATION_SLOT \"%s\"",
                      receiver->settings.slot))
            return false;
        if (PQntuples(result) != 1 || PQnfields(result) < 2)
            return fail(err, "%s gave an unexpected answer about the slot", receiver->link.server);
        if (lsn_parse(PQgetvalue(result, 0, 1), kept, NULL) || created)
            return true;
        if (!create_slot(receiver, !PQgetisnull(result, 0, 0), err))
            return false;
    }
}

static bool prepare_slot(struct receiver *receiver, const struct server_facts *server,
                         bool empty_store, lsn_t *kept, struct error *err)
{
    struct link *link = &receiver->link;
    /* Its last byte, so that there is something to acknowledge even at a segment boundary. */
    *kept = server->end - 1;
    if (PQserverVersion(link->connection) >= 150000)
        return read_slot(receiver, kept, err);
    return !empty_store || create_slot(receiver, false, err) ||
           (link_failed_with(link, SQLSTATE_DUPLICATE) && survey_oldest(link, server, kept, err));
}

bool join_start_copy(struct receiver *receiver, uint32_t timeline, lsn_t lsn, struct error *err)
{
    struct link *link = &receiver->link;
    const char *slot = receiver->settings.slot;
    if (survey_start(link, slot, timeline, lsn, err))
        return true;
    /* The same code refuses a logical slot. Only from 15 on has read_slot ruled that out. */
    bool invalidated =
        link_failed_with(link, SQLSTATE_INVALIDATED) && PQserverVersion(link->connection) >= 150000;
    return (invalidated || link_failed_with(link, SQLSTATE_UNDEFINED)) &&
           create_slot(receiver, invalidated, err) && survey_start(link, slot, timeline, lsn, err);
}

static void warn_of_abandoned_tail(struct problems *problems, const struct store_end *end,
                                   const struct plan *plan)
{
    struct error warning;
    error_set(&warning, ERROR_CONFLICT,
              "timeline %u forks at " LSN_FORMAT ", but pmwal has timeline %u up to " LSN_FORMAT
              ": that abandoned tail may hold acknowledged commits",
              plan->timeline, LSN_ARGS(plan->start), end->timeline, LSN_ARGS(end->mark.end));
    error_set_hint(&warning,
                   "It stays in the store. Restore with recovery_target_timeline = %u to "
                   "read them.",
                   end->timeline);
    problem_set(problems, TOPIC_TIMELINE, &warning);
}

bool join_server(struct receiver *receiver, struct stream_start *start, struct setback *setback)
{
    struct store *store = receiver->daemon->store;
    struct link *link = &receiver->link;
    struct server_facts *server = &start->server;
    struct error *err = &setback->err;
    uint32_t version = (uint32_t)PQserverVersion(link->connection);
    struct store_end end;
    struct plan plan = {0};
    lsn_t kept;

    if (!survey_server(link, server, err) ||
        !join_plan(store, link, server, &end, &plan, setback) ||
        (end.timeline != 0 && !check_history(receiver, &end, start, &plan, setback)) ||
        (!link->standby &&
         !clear_strays(receiver, wal_history_tip(&server->history)->timeline, setback)))
        return false;
    if (!store_attach(store, &server->geometry, &receiver->ring, err) ||
        !store_record(store, server_version, version, err))
        return set_back(setback, RECEIVER_STALLED);
    locality_bind_to_ring(store);
    if (!prepare_slot(receiver, server, end.timeline == 0, &kept, err) ||
        !join_histories(store, link, server, setback))
        return false;
    if (end.timeline == 0)
        plan = plan_first(server, min_u64(kept, server->end));
    if (!store_resume(store, plan.timeline, plan.start, plan.owed, err))
        return set_back(setback, RECEIVER_STALLED);
    if (plan.timeline != end.timeline)
        daemon_file_archived(receiver->daemon);
    if (plan.abandons)
        warn_of_abandoned_tail(receiver->daemon->problems, &end, &plan);
    start->timeline = plan.timeline;
    start->timeline_end = wal_history_find(&server->history, plan.timeline)->end;
    start->unchecked = !start->matched && ring_mark(receiver->ring).record_start != 0;
    start->owed = plan.owed;
    return true;
}
