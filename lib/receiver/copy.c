/* The loop over a COPY: take all that has arrived, store it, one barrier, one reply. Its sink is
 * the ring or, while catching up, the backlog. */
#include <assert.h>

#include "receiver/internal.h"

/* While the server says that more is on its way, a batch waits for it, up to these. */
#define BATCH_MAX (2 * MIB)
#define BATCH_WAIT (5 * NS_PER_MS)
/* A reply that arrives while the server counts us as catching up releases no commit, so the last
 * one is repeated after this long, and then at doubling intervals. */
#define FIRST_REPEAT (2 * NS_PER_MS)
/* A server's request for a reply waits behind all the WAL that has not been taken, which may take
 * longer than wal_sender_timeout. So a receiver that is behind replies unasked. */
#define REPLY_INTERVAL_BEHIND (100 * NS_PER_MS)
/* The most that the recorded end trails on a block device, and the longest wait. */
#define RECORD_INTERVAL NS_PER_S
/* The same for the flush point, and so the most that it keeps flushed WAL from standbys. */
#define FLUSHED_RECORD_INTERVAL (100 * NS_PER_MS)
#define ROOM_CHECK_INTERVAL NS_PER_MS

static bool is_catching_up(const struct receiver_fsm *fsm)
{
    return fsm->state == STATE_CATCH_UP;
}

/* Whether the store's WAL is known to be in this server's history. */
static bool is_linked(const struct receiver_fsm *fsm)
{
    return fsm->handshake.matched || fsm->facts->ring.last.end > fsm->handshake.first_end;
}

/* The rule for what may be acknowledged: the end of the last checked and durable record. It is 0
 * until the store is linked and no lost range remains. A server may send an old timeline beyond its
 * switchpoint, where its own WAL is different. */
static lsn_t acknowledgeable(const struct receiver_fsm *fsm)
{
    const struct last_record *last = &fsm->facts->ring.last;
    if (!is_linked(fsm) || last->record_start == 0 || last->end < fsm->handshake.plan.lost_end)
        return 0;
    return min_u64(last->end, fsm->handshake.timeline_end);
}

/* A tail is compared from its last flushed byte on, and a crash leaves only the recorded point. */
static lsn_t keep_from(const struct receiver_fsm *fsm)
{
    lsn_t flushed = flushed_limit(fsm->facts->ring.flushed);
    lsn_t acknowledged = acknowledgeable(fsm);
    return flushed < acknowledged ? flushed - 1 : acknowledged;
}

static struct action reply(struct receiver_fsm *fsm, bool ping)
{
    struct copy *copy = &fsm->copy;
    assert(is_catching_up(fsm) ||
           (fsm->facts->ring.last.end <= copy->committed && copy->committed <= copy->received));
    copy->ack_due = copy->reply_wanted = false;
    return ACT(REPLY, .lsn = acknowledgeable(fsm), .keep_from = keep_from(fsm), .ping = ping);
}

/* A standby's WAL may end inside a record. At its shutdown it asks for replies until one has the
 * very end of what it sent, and takes the write position if there is no flush position. Such a
 * reply releases no commit and moves no slot, even if the standby has just been promoted. */
static struct action reply_when_asked(struct receiver_fsm *fsm)
{
    struct copy *copy = &fsm->copy;
    if (!fsm->facts->server.standby || copy->committed < copy->received ||
        acknowledgeable(fsm) == copy->received)
        return reply(fsm, false);
    copy->reply_wanted = false;
    return ACT(REPORT_WRITTEN, .lsn = copy->received);
}

/* fsm->err says what is wrong with the server's WAL, unless the ring itself has failed. */
static struct action reject(struct receiver_fsm *fsm)
{
    if (!ring_takes_wal(fsm->facts->ring.phase))
        return fsm_block(fsm, RECEIVER_STALLED);
    error_add_context(&fsm->err, "refusing what %s sent", fsm->facts->server.name);
    if (!is_linked(fsm)) {
        /* WAL of another cluster or platform has a hint of its own. */
        if (fsm->err.kind != ERROR_CONFLICT)
            error_set_hint(&fsm->err, UNLINKED_HINT);
        return fsm_block(fsm, RECEIVER_REFUSED);
    }
    struct wal_name segment = wal_name_at(&fsm->facts->server.cluster, fsm->handshake.plan.timeline,
                                          fsm->facts->ring.position, WAL_SEGMENT);
    error_set_hint(
        &fsm->err,
        "pmwal asks for it again. If that does not help, %sthe server's \"%s\" "
        "is damaged, as pg_waldump will show. " DAMAGED_SEGMENT_HINT,
        segment.timeline == server_timeline(fsm)
            ? ""
            : "correct the switchpoint in a history file that was written by hand. Otherwise ",
        wal_name_format(segment).text);
    return fsm_block(fsm, RECEIVER_STALLED);
}

static int64_t next_reply(const struct receiver_fsm *fsm)
{
    const struct copy *copy = &fsm->copy;
    int64_t configured = fsm->facts->settings.status_interval;
    uint64_t interval = configured ? configured : INT64_MAX - copy->replied_at;
    if (copy->repeat_after < NS_PER_S && !is_catching_up(fsm))
        interval = min_u64(interval, copy->repeat_after);
    if (copy->held.size > 0 || is_catching_up(fsm))
        interval = min_u64(interval, REPLY_INTERVAL_BEHIND);
    return copy->replied_at + (int64_t)interval;
}

/* When to record the ring's end and the flush point. Readers and the drain wait for a new flush
 * point, so it is recorded early. On a disk that costs a sync, so not for every commit. */
static int64_t next_record(const struct receiver_fsm *fsm)
{
    const struct facts *facts = fsm->facts;
    const struct copy *copy = &fsm->copy;
    lsn_t recorded = flushed_limit(facts->ring.flushed);
    if (recorded >= min_u64(copy->flushed, copy->committed) || !ring_takes_wal(facts->ring.phase))
        return copy->recorded_at + RECORD_INTERVAL;
    bool frees_segment = segment_start(&facts->server.cluster, copy->flushed) > recorded;
    return copy->only_flushed || frees_segment ? 0 : copy->recorded_at + FLUSHED_RECORD_INTERVAL;
}

/* Timeouts count up to the last look at the socket, so that a slow disk is not taken for a silent
 * server. */
static struct action wait_unless_timed_out(struct receiver_fsm *fsm)
{
    const struct facts *facts = fsm->facts;
    struct copy *copy = &fsm->copy;
    int64_t timeout = facts->settings.primary_timeout;
    bool stuck = copy->polled_at - copy->grew_at > facts->settings.stall_timeout;
    if (copy->held.size > 0)
        return stuck ? fsm_ring_is_full(fsm) : ACT(WAIT, .until = facts->now + ROOM_CHECK_INTERVAL);
    /* A server pauses only at the end of a record or a page, so a length must have been corrupt. */
    if (stuck && copy->committed > facts->ring.last.end &&
        copy->committed % facts->server.cluster.page_size != 0) {
        fail(&fsm->err, "the record at " LSN_FORMAT " never ended", LSN_ARGS(facts->ring.last.end));
        return reject(fsm);
    }
    int64_t until = copy->heard_at + (copy->pinged ? timeout : timeout / 2);
    if (copy->polled_at >= until && copy->pinged) {
        fail_as(&fsm->err, ERROR_UNREACHABLE, "%s has been silent for primary_timeout",
                facts->server.name);
        return fsm_block(fsm, RECEIVER_CONNECTING);
    }
    if (copy->polled_at >= until) {
        /* A ping that our own stall has made late still gets half the timeout for its answer. */
        copy->heard_at = facts->now - timeout / 2;
        copy->pinged = true;
        return reply(fsm, true);
    }
    until = (int64_t)min_u64(min_u64(until, next_reply(fsm)), next_record(fsm));
    if (copy->received > copy->committed && !is_catching_up(fsm))
        until = (int64_t)min_u64(until, copy->batch_began + BATCH_WAIT);
    return ACT(WAIT, .until = until, .for_input = true);
}

/* An error may still follow the start of a COPY, so it counts only once WAL has been stored. */
static bool is_streaming(const struct receiver_fsm *fsm)
{
    const struct facts *facts = fsm->facts;
    lsn_t end = facts->ring.last.end;
    if (is_catching_up(fsm))
        return facts->backlog.archived != 0;
    return end >= fsm->handshake.plan.lost_end &&
           (end > fsm->handshake.first_end || fsm->copy.committed >= facts->server.end);
}

/* Every message has been taken, or the ring has no room for the next. */
static struct action when_idle(struct receiver_fsm *fsm)
{
    const struct facts *facts = fsm->facts;
    struct copy *copy = &fsm->copy;
    if (copy->reply_wanted)
        return reply_when_asked(fsm);
    if (facts->now >= next_reply(fsm)) {
        if (copy->repeat_after < NS_PER_S)
            copy->repeat_after *= 2;
        return reply(fsm, false);
    }
    if (!fsm->handshake.announced && is_streaming(fsm)) {
        fsm->handshake.announced = true;
        fsm->met_gap = fsm->first_wal_missing = false;
        fsm->shown = RECEIVER_STREAMING;
        return ACT(ANNOUNCE);
    }
    if (ring_needs_recovery(facts->ring.phase)) {
        fail(&fsm->err, "the ring may be damaged, and is being checked");
        return fsm_block(fsm, RECEIVER_STALLED);
    }
    if (!is_catching_up(fsm) && fsm_at_end_position(fsm))
        return fsm_enter(fsm, STATE_FINISHED);
    return wait_unless_timed_out(fsm);
}

static struct action next_for_ring(struct receiver_fsm *fsm)
{
    const struct facts *facts = fsm->facts;
    const struct copy *copy = &fsm->copy;
    uint64_t batch = copy->received - copy->committed;
    size_t size = min_u64(copy->held.size, facts->ring.room);
    if (batch >= BATCH_MAX)
        return ACT(COMMIT, .lsn = copy->flushed);
    if (size > 0 && copy->received + size > copy->flushed && facts->ring.flushed.run == 0)
        return ACT(BEGIN_RUN, .lsn = copy->flushed);
    if (size > 0)
        return ACT(APPEND, .data = copy->held.wal, .size = size);
    if (copy->held.size == 0 && copy->readable)
        return ACT(RECEIVE);
    if (batch > 0 && (!copy->more_coming || copy->held.size > 0 || copy->ended ||
                      facts->now - copy->batch_began >= BATCH_WAIT))
        return ACT(COMMIT, .lsn = copy->flushed);
    return ACT(NONE);
}

static struct action next_action(struct receiver_fsm *fsm)
{
    struct copy *copy = &fsm->copy;
    /* A reply after the COPY has ended would fail, and hide the server's reason. */
    if (copy->ack_due && !copy->ended)
        return reply(fsm, false);
    /* The primary has its answer; the rest is off its clock. */
    if (copy->published < copy->committed)
        return ACT(PUBLISH, .lsn = copy->published, .end = copy->committed);
    struct action action = is_catching_up(fsm) ? next_for_backlog(fsm) : next_for_ring(fsm);
    if (action.type != ACTION_NONE)
        return action;
    if (fsm->facts->now >= next_record(fsm))
        return ACT(RECORD_END, .lsn = copy->flushed);
    return copy->ended ? ACT(FINISH_COPY) : when_idle(fsm);
}

static struct action take_message(struct receiver_fsm *fsm)
{
    const struct sent_message *message = &fsm->facts->message;
    struct copy *copy = &fsm->copy;
    if (message->size > 0 && message->start != copy->received) {
        fail(&fsm->err, "WAL from " LSN_FORMAT " came in place of " LSN_FORMAT,
             LSN_ARGS(message->start), LSN_ARGS(copy->received));
        return reject(fsm);
    }
    copy->held = *message;
    copy->heard_at = fsm->facts->now;
    copy->pinged = false;
    copy->reply_wanted |= message->wants_reply;
    copy->flushed = max_u64(copy->flushed, message->server_end);
    copy->only_flushed = message->size == 0;
    if (message->size > 0) {
        copy->grew_at = fsm->facts->now;
        copy->more_coming = message->server_end > message->start + message->size;
        if (copy->more_coming)
            copy->repeat_after = FIRST_REPEAT;
    }
    return next_action(fsm);
}

static void note_stored(struct copy *copy, size_t size, int64_t now)
{
    if (copy->received == copy->committed)
        copy->batch_began = now;
    copy->held.wal += size;
    copy->held.size -= size;
    copy->received += size;
    copy->grew_at = copy->heard_at = now;
}

static struct copy copy_from(lsn_t lsn, const struct facts *facts)
{
    return (struct copy){.received = lsn,
                         .committed = lsn,
                         .published = lsn,
                         .durable = facts->ring.last.end,
                         .flushed = facts->server.run != 0 ? facts->server.end : UINT64_MAX,
                         .readable = true,
                         .ack_due = true,
                         .polled_at = facts->now,
                         .heard_at = facts->now,
                         .grew_at = facts->now,
                         .recorded_at = facts->now,
                         .repeat_after = FIRST_REPEAT};
}

static struct action copy_failed(struct receiver_fsm *fsm, enum event event)
{
    fsm->err = fsm->facts->err;
    /* Filling a gap moves the ring, so a new handshake must first show that all is flushed. */
    if (event == EVENT_WAL_REMOVED && !holds_unflushed(&fsm->facts->ring))
        return fsm_enter(fsm, STATE_FILL_GAP);
    if (event == EVENT_BAD_MESSAGE || fsm->action.type == ACTION_APPEND)
        return reject(fsm);
    return fsm_failed(fsm, event);
}

struct action step_in_stream(struct receiver_fsm *fsm, enum event event)
{
    const struct facts *facts = fsm->facts;
    struct copy *copy = &fsm->copy;
    if (event_is_failure(event))
        return copy_failed(fsm, event);
    switch (fsm->action.type) {
    case ACTION_NONE:
        return ACT(START_COPY, .timeline = fsm->handshake.plan.timeline,
                   .lsn = facts->ring.position);
    case ACTION_START_COPY:
        *copy = copy_from(fsm->action.lsn, facts);
        break;
    case ACTION_WAIT:
        copy->polled_at = facts->now;
        copy->readable = true;
        break;
    case ACTION_RECEIVE:
        if (event == EVENT_DONE)
            return take_message(fsm);
        copy->readable = false;
        copy->ended = event == EVENT_COPY_ENDED;
        break;
    case ACTION_APPEND:
        note_stored(copy, fsm->action.size, facts->now);
        break;
    case ACTION_ADD_TO_BACKLOG:
        note_stored(copy, fsm->action.size, facts->now);
        copy->committed = segment_start(&facts->server.cluster, copy->received);
        break;
    case ACTION_COMMIT:
    case ACTION_HAND_OVER:
        copy->committed = copy->received;
        /* fall through */
    case ACTION_MOVE_RING:
        copy->ack_due = facts->ring.last.end > copy->durable;
        copy->durable = facts->ring.last.end;
        break;
    case ACTION_REPLY:
        copy->replied_at = facts->now;
        copy->kept_from = fsm->action.keep_from;
        break;
    case ACTION_PUBLISH:
        copy->published = fsm->action.end;
        break;
    case ACTION_RECORD_END:
        copy->recorded_at = facts->now;
        copy->ack_due = keep_from(fsm) > copy->kept_from;
        break;
    case ACTION_FINISH_COPY:
        return fsm_identify_again(fsm);
    default:
        break;
    }
    return next_action(fsm);
}
