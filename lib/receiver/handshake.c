/* Whether the store may follow a server. The primary believes any position that it is told, so
 * nothing is acknowledged until it has shown that its history is the store's. */
#include "receiver/internal.h"

/* Enough for the header of the next record, wherever it begins. */
#define NEXT_HEADER_SIZE (WAL_LONG_HEADER_SIZE + WAL_RECORD_HEADER_SIZE)

/* Recorded, because the evidence goes when the server removes that WAL. */
static struct action refuse_diverged(struct receiver_fsm *fsm)
{
    error_add_context(&fsm->err, "it has diverged from the store");
    error_set_hint(&fsm->err, DIVERGED_HINT);
    if (fsm->facts->store.diverged[0] || fsm->command == EVENT_FIND_GAP)
        return fsm_refuse(fsm);
    fsm_set_state(fsm, STATE_VERIFY);
    return ACT(RECORD_DIVERGED, .data = fsm->err.message);
}

struct action refuse_differing(struct receiver_fsm *fsm, lsn_t lsn)
{
    fail_as(&fsm->err, ERROR_CONFLICT,
            "its WAL at " LSN_FORMAT " differs from what pmwal has stored", LSN_ARGS(lsn));
    return refuse_diverged(fsm);
}

struct action refuse_other_history(struct receiver_fsm *fsm, uint32_t timeline)
{
    struct wal_name_text file = wal_name_format(wal_history_name(timeline));
    error_add_context(&fsm->err, "its \"%s\" differs from the store's", file.text);
    error_set_hint(
        &fsm->err,
        "Point primary_conninfo at the current primary. To follow this server "
        "instead, close this store with \"pmwal retire\" and start a new one. But if one of "
        "the two files was written by hand, the store's must replace it. " PUT_BACK_HISTORY_HINT,
        file.text, file.text);
    return fsm_refuse(fsm);
}

size_t count_same(const struct facts *facts)
{
    size_t same = 0;
    while (same < facts->stored.size && facts->stored.data[same] == facts->fetched.data[same])
        same++;
    return same;
}

static struct action wait_for_standby(struct receiver_fsm *fsm)
{
    error_add_context(&fsm->err, "waiting for standby %s", fsm->facts->server.name);
    if (!*fsm->err.hint)
        error_set_hint(&fsm->err, "Let it catch up, or point primary_conninfo at the primary.");
    return fsm_block(fsm, RECEIVER_CONNECTING);
}

/* A standby cannot tell whether the primary has lost the tail, or the standby has gone astray. */
static struct action wait_with_tail(struct receiver_fsm *fsm)
{
    fail(&fsm->err,
         "it has not shown the WAL after " LSN_FORMAT ", which the primary had not flushed",
         LSN_ARGS(fsm->facts->end.flushed.lsn));
    error_set_hint(&fsm->err, "Let pmwal connect to the primary once, or promote the standby.");
    return wait_for_standby(fsm);
}

/* A copy that was only pushed may be another server's, so the store lends none but that of the
 * timeline that it is on. The WAL is then compared as usual. */
static struct action replace_flawed_history(struct receiver_fsm *fsm)
{
    const struct facts *facts = fsm->facts;
    uint32_t timeline = server_timeline(fsm);
    struct wal_name_text file = wal_name_format(wal_history_name(timeline));
    if (facts->end.timeline == timeline && facts->history.count > 1)
        return ACT(LEND_HISTORY, .timeline = timeline);
    fail(&fsm->err, "\"%s\" on %s %s", file.text, facts->server.name, facts->server.history_flaw);
    error_set_hint(&fsm->err,
                   "Put a good copy in its pg_wal, from a standby, an archive or a base backup. "
                   "Without one, write the parent timeline and the switchpoint in it, as in \"%u "
                   "0/5000000\". For a new store, "
                   "the server's current position will do.",
                   timeline - 1);
    return fsm_block(fsm, RECEIVER_CONNECTING);
}

static struct action make_plan(struct receiver_fsm *fsm)
{
    const struct facts *facts = fsm->facts;
    struct error *err = &fsm->err;
    if (server_timeline(fsm) <= facts->store.fenced_timeline) {
        fail(err, "timeline %u is fenced, so %s gets no acknowledgements", server_timeline(fsm),
             facts->server.name);
        error_set_hint(err, "%s",
                       facts->end.timeline > server_timeline(fsm)
                           ? "Put the new primary in primary_conninfo, and make this one its "
                             "standby with \"pmwal rejoin\"."
                           : "Promote a standby, or lift the fence with \"pmwal unfence\".");
        return fsm_block(fsm, RECEIVER_FENCED);
    }
    if (facts->server.history_flaw && !facts->server.history_text &&
        server_timeline(fsm) >= facts->end.timeline)
        return replace_flawed_history(fsm);
    if (facts->end.timeline == 0)
        return fsm_enter(fsm, STATE_PREPARE);

    enum plan_verdict verdict =
        plan_resume(&facts->end, &facts->history, &facts->server, &fsm->handshake.plan, err);
    if (may_take_back(fsm, verdict))
        return fsm_enter(fsm, STATE_TAKE_BACK);
    /* skip-gap compares no WAL, and leaves that to the handshake that follows it. */
    if (verdict == PLAN_FOLLOW)
        return fsm_enter(fsm, fsm->command == EVENT_DONE ? STATE_VERIFY : STATE_PREPARE);
    if (facts->server.standby)
        return wait_for_standby(fsm);
    if (verdict == PLAN_BEHIND)
        return refuse_diverged(fsm);
    if (server_timeline(fsm) == facts->end.timeline)
        return refuse_other_history(fsm, facts->end.timeline);
    error_set_hint(err, "Point primary_conninfo at the current primary. To follow this server "
                        "instead, close this store with \"pmwal retire\" and start a new one.");
    return fsm_refuse(fsm);
}

/* The server usually has a good copy of a history file that is damaged here. */
static struct action identify_failed(struct receiver_fsm *fsm, enum event event)
{
    enum action_type action = fsm->action.type;
    if (action == ACTION_FETCH_HISTORY || action == ACTION_REPAIR_HISTORY)
        return fsm_block(fsm, RECEIVER_STALLED);
    if (action != ACTION_READ_HISTORY || fsm->facts->err.kind != ERROR_DAMAGE)
        return fsm_failed(fsm, event);
    fsm->err = fsm->facts->err;
    return ACT(FETCH_HISTORY, .timeline = fsm->facts->end.timeline);
}

struct action step_in_identify(struct receiver_fsm *fsm, enum event event)
{
    const struct facts *facts = fsm->facts;
    uint32_t timeline = facts->end.timeline;
    if (event != EVENT_DONE)
        return identify_failed(fsm, event);
    switch (fsm->action.type) {
    case ACTION_NONE:
        fsm->handshake = (struct handshake){0};
        return ACT(IDENTIFY);
    case ACTION_IDENTIFY:
        return ACT(READ_STATUS);
    case ACTION_READ_STATUS:
        if (facts->store.cluster.segment_size != 0 &&
            !wal_same_cluster(&facts->store.cluster, &facts->server.cluster, &fsm->err))
            return fsm_refuse(fsm);
        return ACT(READ_END);
    case ACTION_READ_END:
        return timeline == 0 ? make_plan(fsm) : ACT(READ_HISTORY, .timeline = timeline);
    case ACTION_FETCH_HISTORY:
        return ACT(REPAIR_HISTORY, .timeline = timeline, .data = facts->fetched.data,
                   .size = facts->fetched.size);
    default:
        return make_plan(fsm);
    }
}

/* A divergence that was seen earlier stands until a server proves that it has the store's WAL. */
static struct action finish_verifying(struct receiver_fsm *fsm, bool proven)
{
    const char *diverged = fsm->facts->store.diverged;
    if (!proven && fsm->facts->server.standby &&
        flushed_limit(fsm->facts->end.flushed) < fsm->handshake.plan.start)
        return wait_with_tail(fsm);
    if (!diverged[0])
        return fsm_enter(fsm, STATE_PREPARE);
    if (proven)
        return ACT(CLEAR_DIVERGED);
    fail_as(&fsm->err, ERROR_CONFLICT, "as was seen earlier, %s", diverged);
    error_set_hint(&fsm->err, DIVERGED_HINT);
    return fsm_refuse(fsm);
}

/* With nothing to compare, the next record must link to the last. The stream checks that too, but
 * by then the store would have taken the history of a new timeline. */
static struct action fetch_next_header(struct receiver_fsm *fsm)
{
    const struct server_facts *server = &fsm->facts->server;
    const struct store_end *end = &fsm->facts->end;
    lsn_t lsn = end->last.end;
    if (server_timeline(fsm) == end->timeline || fsm->handshake.plan.start < lsn ||
        end->last.record_start == 0)
        return finish_verifying(fsm, false);
    uint32_t timeline = wal_history_file_timeline(&server->history, &server->cluster, lsn);
    lsn_t available = min_u64(server->end, wal_history_find(&server->history, timeline)->end);
    if (available <= lsn)
        return finish_verifying(fsm, false);
    return ACT(FETCH_NEXT_HEADER, .timeline = timeline, .lsn = lsn,
               .size = min_u64(NEXT_HEADER_SIZE, available - lsn));
}

static struct action check_next_header(struct receiver_fsm *fsm)
{
    const struct facts *facts = fsm->facts;
    const struct cluster_identity *cluster = &facts->server.cluster;
    struct last_record last = facts->end.last;
    struct wal_checker checker =
        wal_checker_at(cluster, fsm->action.timeline, decoder_after_record(cluster, last));
    if (!wal_check(&checker, facts->fetched.data, facts->fetched.size, &fsm->err)) {
        error_set_hint(&fsm->err, UNLINKED_HINT);
        return fsm_refuse(fsm);
    }
    bool links = facts->fetched.size == NEXT_HEADER_SIZE || checker.decoder.last.end > last.end;
    /* A server that was recovered from the store switches timeline at the store's end. */
    const struct wal_branch *ours = wal_history_find(&facts->server.history, facts->end.timeline);
    return finish_verifying(fsm, links && ours && ours->end == last.end);
}

static struct action read_overlap(struct receiver_fsm *fsm)
{
    const struct plan *plan = &fsm->handshake.plan;
    if (plan->overlap_to == 0)
        return fetch_next_header(fsm);
    return ACT(READ_WAL, .lsn = plan->overlap_from, .size = plan->overlap_to - plan->overlap_from);
}

static struct action compare_overlap(struct receiver_fsm *fsm)
{
    const struct facts *facts = fsm->facts;
    size_t same = count_same(facts);
    fsm->handshake.matched = same == facts->stored.size;
    if (fsm->handshake.matched)
        return finish_verifying(fsm, true);
    if (facts->server.standby && fsm->action.lsn + same >= flushed_limit(facts->end.flushed))
        return wait_with_tail(fsm);
    return refuse_differing(fsm, fsm->action.lsn + same);
}

/* WAL that either side lacks proves nothing, for or against. */
static struct action verify_failed(struct receiver_fsm *fsm, enum event event)
{
    enum error_kind kind = fsm->facts->err.kind;
    if (fsm->action.type == ACTION_FETCH_NEXT_HEADER && event == EVENT_WAL_REMOVED)
        return finish_verifying(fsm, false);
    if (event == EVENT_WAL_REMOVED ||
        (fsm->action.type == ACTION_READ_WAL && (kind == ERROR_ABSENT || kind == ERROR_DAMAGE)))
        return fetch_next_header(fsm);
    return fsm_failed(fsm, event);
}

struct action step_in_verify(struct receiver_fsm *fsm, enum event event)
{
    const struct facts *facts = fsm->facts;
    struct plan *plan = &fsm->handshake.plan;
    if (fsm->action.type == ACTION_RECORD_DIVERGED)
        return fsm_refuse(fsm);
    if (event != EVENT_DONE)
        return verify_failed(fsm, event);
    switch (fsm->action.type) {
    case ACTION_NONE:
        /* A switch's padding may lie before a segment's start. It proves nothing, and a standby
         * that was promoted before the padding arrived has old WAL in its place. */
        if (plan->start != facts->end.last.end &&
            plan->start == segment_start(&facts->server.cluster, plan->start))
            return ACT(READ_LAST_RECORD, .timeline = facts->end.timeline, .lsn = plan->start);
        return read_overlap(fsm);
    case ACTION_READ_LAST_RECORD:
        plan_overlap(facts->last_record, &facts->server, plan);
        return read_overlap(fsm);
    case ACTION_READ_WAL:
        return ACT(FETCH_WAL, .timeline = plan->overlap_timeline, .lsn = plan->overlap_from,
                   .size = facts->stored.size);
    case ACTION_FETCH_WAL:
        return compare_overlap(fsm);
    case ACTION_FETCH_NEXT_HEADER:
        return check_next_header(fsm);
    default:
        return fsm_enter(fsm, STATE_PREPARE);
    }
}
