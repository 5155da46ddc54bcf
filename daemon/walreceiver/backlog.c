/* Fetches a large backlog straight into the archive, and hands the open COPY to the stream.
 * Whatever the store declines is left to the stream too, which copes with it or says why not. */
#include "store/backlog.h"
#include "base/log.h"
#include "base/text.h"
#include "walreceiver/internal.h"

/* The ring follows, and the slot with it, after this many times its capacity. */
#define RINGS_A_MOVE 4

/* How far this timeline's files are known to go, or are wanted. */
static lsn_t reach(const struct receiver *receiver, const struct stream_start *start)
{
    return min_u64(min_u64(start->server.end, start->timeline_end), receiver_goal(receiver));
}

static bool is_worthwhile(const struct receiver *receiver, const struct stream_start *start)
{
    lsn_t ring_holds =
        store_insert_position(receiver->env.store) + store_ring_capacity(receiver->env.store);
    return !start->unchecked && start->lost_end == 0 && reach(receiver, start) > ring_holds;
}

static void show_progress(struct receiver *receiver, struct stream_start *start, lsn_t received)
{
    struct receiver_status *status = &receiver->status;
    PUBLISH(status->primary_lsn, start->server.end);
    PUBLISH(status->received_lsn, received);
    receiver->env.file_archived(receiver->env.context);
    if (!start->announced)
        receiver_enter_streaming(receiver, start);
    start->announced = true;
}

static bool reply(struct receiver *receiver, const struct stream_start *start, struct feed *feed,
                  struct error *err)
{
    struct last_record last = store_last_record(receiver->env.store);
    if (start->matched && last.record_start != 0)
        feed->acknowledged = last.end;
    feed->broken = !feed_reply(feed, err);
    if (!feed->broken && feed->acknowledged != 0)
        PUBLISH(receiver->status.acked_lsn, feed->acknowledged);
    return !feed->broken;
}

static bool fetch(struct receiver *receiver, struct stream_start *start, struct backlog *backlog,
                  struct feed *feed, struct error *err)
{
    struct byte_source segment = {feed_read, feed, start->server.cluster.segment_size};
    uint64_t stride = RINGS_A_MOVE * store_ring_capacity(receiver->env.store);
    if (!reply(receiver, start, feed, err))
        return false;
    while (feed->next + segment.size <= reach(receiver, start)) {
        if (!backlog_add(backlog, &segment, err))
            return false;
        COUNT(receiver->status.received_bytes, segment.size);
        if (backlog->archived == 0)
            continue;
        start->matched = true;
        show_progress(receiver, start, feed->next);
        if (backlog->archived >= store_insert_position(receiver->env.store) + stride &&
            (!backlog_move_ring(backlog, err) || !reply(receiver, start, feed, err)))
            return false;
    }
    return true;
}

static bool hand_over(struct receiver *receiver, struct stream_start *start,
                      struct backlog *backlog, struct feed *feed, struct setback *setback)
{
    /* After a failure the ring may hold part of a segment, and only a new join rewinds it. */
    receiver->backlog_failed = !backlog_hand_over(backlog, &setback->err);
    if (receiver->backlog_failed)
        return set_back(setback, RECEIVER_STALLED);
    start->matched = true;
    start->feed = *feed;
    feed->held = NULL;
    return true;
}

/* Keeps what was installed, and says whether the stream can go on from there, over this link. */
static bool fall_back(struct receiver *receiver, struct backlog *backlog, const struct feed *feed,
                      struct setback *setback)
{
    struct error err;
    backlog_end(backlog);
    receiver->backlog_failed = backlog->archived == 0;
    if (!ring_takes_wal(store_ring_phase(receiver->env.store)))
        return set_back(setback, RECEIVER_STALLED);
    if (!backlog_move_ring(backlog, &err)) {
        *setback = (struct setback){RECEIVER_STALLED, err};
        return false;
    }
    /* The server still has the segment that was dropped, and the gap begins only after it. */
    if (feed->broken)
        return connection_failed_with(&receiver->conn, SQLSTATE_WAL_REMOVED);
    log_message(LEVEL_INFO, "the rest of the backlog goes through the ring: %s",
                setback->err.message);
    return connection_end_copy(&receiver->conn, &setback->err);
}

bool take_backlog(struct receiver *receiver, struct stream_start *start, struct setback *setback)
{
    struct error *err = &setback->err;
    AUTO_BACKLOG struct backlog backlog = {0};
    bool barred = receiver->backlog_failed;
    receiver->backlog_failed = false;
    if (barred || !is_worthwhile(receiver, start) ||
        !backlog_begin(receiver->env.store, &backlog, err))
        return true;
    AUTO_FEED struct feed feed = {.conn = &receiver->conn, .next = backlog.decoder.position};
    if (!join_start_copy(receiver, start->timeline, feed.next, err))
        return false;
    log_message(LEVEL_INFO, "catching up on %s, straight into the archive",
                format_size(reach(receiver, start) - feed.next).text);
    bool goes_on = fetch(receiver, start, &backlog, &feed, err)
                       ? hand_over(receiver, start, &backlog, &feed, setback)
                       : fall_back(receiver, &backlog, &feed, setback);
    receiver->env.file_archived(receiver->env.context);
    return goes_on;
}
