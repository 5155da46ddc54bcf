/* The store has an unflushed tail, and the primary has started again since it sent that. It may
 * have lost any part of the tail, and written other WAL there. What it had flushed it must still
 * have, so the comparison begins before the tail.
 *
 * This state leaves no tail before the switchpoint, and the handshake then starts over. */
#include "receiver/internal.h"

/* Each piece costs a COPY. */
#define PIECE_MAX (4 * MIB)

static bool is_on_later_timeline(const struct receiver_fsm *fsm)
{
    return server_timeline(fsm) > fsm->facts->end.timeline;
}

/* What a later run started with is all that it can have kept of an earlier one's WAL. */
static lsn_t kept_by_server(const struct receiver_fsm *fsm, lsn_t lsn)
{
    return is_on_later_timeline(fsm) ? lsn : min_u64(lsn, fsm->facts->server.run);
}

/* A lost range shrinks too, as far as it was unflushed. */
static lsn_t remaining_lost_end(const struct receiver_fsm *fsm)
{
    const struct store_end *end = &fsm->facts->end;
    lsn_t lost_end = kept_by_server(fsm, end->lost_end);
    return lost_end > end->last.end ? lost_end : 0;
}

bool may_take_back(const struct receiver_fsm *fsm, enum plan_verdict verdict)
{
    const struct server_facts *server = &fsm->facts->server;
    const struct store_end *end = &fsm->facts->end;
    lsn_t flushed = flushed_limit(end->flushed);
    if (verdict == PLAN_SUPERSEDED || fsm->facts->store.diverged[0])
        return false;
    if (is_on_later_timeline(fsm))
        return verdict == PLAN_FOLLOW &&
               flushed < min_u64(fsm->handshake.plan.start, end->last.end);
    /* A run that began without all that was flushed has been rolled back. But the start of its
     * first header may match the tail by chance, and a push may have released that. */
    return server->run > end->flushed.run && server->end >= flushed &&
           server->run + WAL_RECORD_HEADER_SIZE > flushed &&
           (flushed < end->last.end || remaining_lost_end(fsm) != end->lost_end);
}

static lsn_t tail_start(const struct receiver_fsm *fsm)
{
    return min_u64(fsm->facts->end.flushed.lsn, fsm->facts->end.last.end);
}

/* Bytes that match beyond the run's start do so by chance. Releasing them would put the flush point
 * after that start, and if the cut then failed, the run would look like a rollback. */
static lsn_t comparison_end(const struct receiver_fsm *fsm)
{
    lsn_t end = min_u64(min_u64(fsm->facts->end.last.end, fsm->handshake.plan.start),
                        fsm->facts->server.end);
    return min_u64(end, max_u64(kept_by_server(fsm, end), tail_start(fsm)));
}

/* Nothing has differed. A tail beyond a switchpoint is abandoned, and not taken back. */
static struct action conclude(struct receiver_fsm *fsm)
{
    const struct store_end *end = &fsm->facts->end;
    lsn_t lsn = comparison_end(fsm);
    if (is_on_later_timeline(fsm) || (lsn == end->last.end && end->lost_end == 0))
        return ACT(RELEASE_TAIL, .lsn = lsn);
    return ACT(TAKE_BACK, .lsn = lsn, .end = remaining_lost_end(fsm));
}

static struct action read_piece(struct receiver_fsm *fsm)
{
    struct handshake *handshake = &fsm->handshake;
    lsn_t lsn = handshake->compared;
    bool segment_is_done = lsn >= handshake->padding;
    if (segment_is_done)
        lsn = handshake->compared = align_up(lsn, fsm->facts->server.cluster.segment_size);
    if (lsn >= comparison_end(fsm))
        return conclude(fsm);
    if (segment_is_done)
        return ACT(FIND_PADDING, .lsn = lsn);
    lsn_t end = lsn < tail_start(fsm) ? tail_start(fsm) : comparison_end(fsm);
    return ACT(READ_WAL, .lsn = lsn,
               .size = min_u64(PIECE_MAX, min_u64(end, handshake->padding) - lsn));
}

static struct action begin_segment(struct receiver_fsm *fsm)
{
    struct handshake *handshake = &fsm->handshake;
    handshake->padding = fsm->facts->lsn;
    lsn_t flushed = min_u64(tail_start(fsm), handshake->padding);
    handshake->compared = max_u64(fsm->action.lsn, flushed - min_u64(flushed, OVERLAP_MAX));
    return read_piece(fsm);
}

static struct action fetch_piece(struct receiver_fsm *fsm)
{
    const struct server_facts *server = &fsm->facts->server;
    lsn_t lsn = fsm->handshake.compared;
    return ACT(FETCH_WAL, .lsn = lsn, .size = fsm->facts->stored.size,
               .timeline = wal_history_file_timeline(&server->history, &server->cluster, lsn));
}

static struct action compare_piece(struct receiver_fsm *fsm)
{
    size_t same = count_same(fsm->facts);
    lsn_t lsn = fsm->handshake.compared += same;
    if (same == fsm->facts->stored.size)
        return read_piece(fsm);
    return lsn < tail_start(fsm) ? refuse_differing(fsm, lsn) : ACT(TAKE_BACK, .lsn = lsn);
}

/* Flushed WAL that either side lacks proves nothing. But the rest of a tail that cannot be compared
 * is neither true nor false: it must come again from elsewhere. */
static struct action piece_failed(struct receiver_fsm *fsm, enum event event)
{
    const struct facts *facts = fsm->facts;
    struct handshake *handshake = &fsm->handshake;
    bool unreadable = fsm->action.type == ACTION_READ_WAL &&
                      (facts->err.kind == ERROR_ABSENT || facts->err.kind == ERROR_DAMAGE);
    if (handshake->compared < tail_start(fsm) && (unreadable || event == EVENT_WAL_REMOVED)) {
        handshake->compared = tail_start(fsm);
        return read_piece(fsm);
    }
    if (event != EVENT_WAL_REMOVED)
        return fsm_failed(fsm, event);
    return ACT(TAKE_BACK, .lsn = handshake->compared,
               .end = kept_by_server(fsm, max_u64(facts->end.last.end, facts->end.lost_end)));
}

struct action step_in_take_back(struct receiver_fsm *fsm, enum event event)
{
    const struct server_facts *server = &fsm->facts->server;
    if (event != EVENT_DONE)
        return piece_failed(fsm, event);
    switch (fsm->action.type) {
    case ACTION_NONE:
        if (fsm->command == EVENT_DONE)
            return ACT(FIND_PADDING, .lsn = segment_start(&server->cluster, tail_start(fsm) - 1));
        fail(&fsm->err, "pmwal has yet to compare its unflushed WAL with that of %s", server->name);
        error_set_hint(&fsm->err, "Try again once it has connected.");
        return command_answer(fsm, false);
    case ACTION_FIND_PADDING:
        return begin_segment(fsm);
    case ACTION_READ_WAL:
        return fetch_piece(fsm);
    case ACTION_FETCH_WAL:
        return compare_piece(fsm);
    default:
        return fsm_enter(fsm, STATE_IDENTIFY);
    }
}
