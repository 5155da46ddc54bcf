/* A backlog that is larger than the ring goes straight into the archive. The loop is that of
 * copy.c. Whatever the backlog declines is left to the ring, which copes with it or says why not.
 */
#include "receiver/internal.h"

/* The ring and the slot advance after this many ringfuls of WAL: 1 GB by default. */
#define RINGS_PER_MOVE 4

lsn_t backlog_target(const struct receiver_fsm *fsm)
{
    const struct facts *facts = fsm->facts;
    return min_u64(min_u64(facts->server.end, fsm->handshake.timeline_end),
                   facts->settings.end_position);
}

bool backlog_is_worthwhile(const struct receiver_fsm *fsm)
{
    const struct ring_facts *ring = &fsm->facts->ring;
    return !fsm->backlog_failed && !fsm->handshake.unchecked && fsm->handshake.plan.lost_end == 0 &&
           backlog_target(fsm) > ring->position + ring->capacity;
}

struct action next_for_backlog(struct receiver_fsm *fsm)
{
    const struct facts *facts = fsm->facts;
    const struct copy *copy = &fsm->copy;
    lsn_t end = segment_end(&facts->server.cluster, copy->received);
    fsm->backlog_failed = facts->backlog.archived == 0;
    if (end > backlog_target(fsm))
        return ACT(HAND_OVER);
    if (facts->backlog.archived >= facts->ring.position + RINGS_PER_MOVE * facts->ring.capacity)
        return ACT(MOVE_RING);
    if (copy->held.size > 0)
        return ACT(ADD_TO_BACKLOG, .data = copy->held.wal,
                   .size = min_u64(copy->held.size, end - copy->received));
    return copy->readable ? ACT(RECEIVE) : ACT(NONE);
}

/* The ring has what was archived, and asks for the rest with a new COPY. */
static struct action fall_back(struct receiver_fsm *fsm)
{
    fsm->backlog_failed = fsm->facts->backlog.archived == 0;
    if (!ring_takes_wal(fsm->facts->ring.phase))
        return fsm_block(fsm, RECEIVER_STALLED);
    return fsm->copy.ended ? fsm_enter(fsm, STATE_STREAM) : ACT(CANCEL_COPY);
}

struct action step_in_catch_up(struct receiver_fsm *fsm, enum event event)
{
    const struct facts *facts = fsm->facts;
    bool done = event == EVENT_DONE;
    switch (fsm->action.type) {
    case ACTION_NONE:
        return ACT(BEGIN_BACKLOG);
    case ACTION_BEGIN_BACKLOG:
        return done ? ACT(START_COPY, .timeline = fsm->handshake.plan.timeline,
                          .lsn = facts->backlog.position)
                    : fsm_enter(fsm, STATE_STREAM);
    case ACTION_ADD_TO_BACKLOG:
    case ACTION_MOVE_RING:
        if (done)
            break;
        fsm->err = facts->err;
        return ACT(END_BACKLOG);
    case ACTION_HAND_OVER:
        /* After a failure the ring may hold part of a segment. The next handshake rewinds it. */
        fsm->backlog_failed = !done;
        fsm_set_state(fsm, STATE_STREAM);
        break;
    case ACTION_FINISH_COPY:
        /* The server still has the segment that is dropped here. A gap begins only after it. */
        fsm->err = facts->err;
        return event == EVENT_SERVER_FAILED ? fsm_failed(fsm, event) : ACT(END_BACKLOG);
    case ACTION_END_BACKLOG:
        return done ? fall_back(fsm) : fsm_failed(fsm, event);
    case ACTION_CANCEL_COPY:
        return event == EVENT_SERVER_FAILED ? fsm_failed(fsm, event) : fsm_enter(fsm, STATE_STREAM);
    default:
        break;
    }
    return step_in_stream(fsm, event);
}
