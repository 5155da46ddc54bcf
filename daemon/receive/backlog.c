/* Fetches a large backlog straight into the archive, and hands the open COPY to the stream.
 * Whatever the store declines is left to the stream too, which copes with it or says why not. */
#include "store/backlog.h"
#include "log.h"
#include "receive/internal.h"
#include "text.h"

/* The ring follows, and the slot with it, after this many times its capacity. */
#define RINGS_A_MOVE 4

/* How far this timeline's files are known to go, or are wanted. */
static lsn_t reach(const struct receiver *receiver, const struct stream_start *start)
{
    return min_u64(min_u64(start->server.end, start->timeline_end), receiver_goal(receiver));
}

static bool is_worthwhile(const struct receiver *receiver, const struct stream_start *start)
{
    lsn_t ring_holds = ring_cursor(receiver->ring).position + ring_capacity(receiver->ring);
    return !start->unchecked && start->owed == 0 && reach(receiver, start) > ring_holds;
}

static void show_progress(struct receiver *receiver, struct stream_start *start, lsn_t received)
{
    struct receiver_status *status = &receiver->status;
    PUBLISH(status->primary_lsn, start->server.end);
    PUBLISH(status->received_lsn, received);
    daemon_file_archived(receiver->daemon);
    if (!start->announced)
        receiver_enter_streaming(receiver, start);
    start->announced = true;
}

static bool reply(struct receiver *receiver, const struct stream_start *start, struct feed *feed,
                  struct error *err)
{
    struct wal_mark mark = ring_mark(receiver->ring);
    if (start->matched && mark.record_start != 0)
        feed->acknowledged = mark.end;
    feed->broken = !feed_reply(feed, err);
    if (!feed->broken && feed->acknowledged != 0)
        PUBLISH(receiver->status.acked_lsn, feed->acknowledged);
    return !feed->broken;
}

static bool fetch(struct receiver *receiver, struct stream_start *start, struct backlog *backlog,
                  struct feed *feed, struct error *err)
{
    struct byte_source segment = {feed_read, feed, start->server.geometry.segment_size};
    uint64_t stride = RINGS_A_MOVE * ring_capacity(receiver->ring);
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
        if (backlog->archived >= ring_cursor(receiver->ring).position + stride &&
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
    if (ring_has_failed(receiver->ring) || ring_view(receiver->ring).vacant)
        return set_back(setback, RECEIVER_STALLED);
    if (!backlog_move_ring(backlog, &err)) {
        *setback = (struct setback){RECEIVER_STALLED, err};
        return false;
    }
    /* The server still has the segment that was dropped, and the gap begins only after it. */
    if (feed->broken)
        return link_failed_with(&receiver->link, SQLSTATE_WAL_REMOVED);
    log_message(LEVEL_INFO, "the rest of the backlog goes through the ring: %s",
                setback->err.message);
    return link_end_copy(&receiver->link, &setback->err);
}

bool take_backlog(struct receiver *receiver, struct stream_start *start, struct setback *setback)
{
    struct error *err = &setback->err;
    AUTO_BACKLOG struct backlog backlog = {0};
    bool barred = receiver->backlog_failed;
    receiver->backlog_failed = false;
    if (barred || !is_worthwhile(receiver, start) ||
        !backlog_begin(receiver->daemon->store, &backlog, err))
        return true;
    AUTO_FEED struct feed feed = {.link = &receiver->link, .next = backlog.cursor.position};
    if (!join_start_copy(receiver, start->timeline, feed.next, err))
        return false;
    log_message(LEVEL_INFO, "catching up on %s, straight into the archive",
                format_size(reach(receiver, start) - feed.next).text);
    bool goes_on = fetch(receiver, start, &backlog, &feed, err)
                       ? hand_over(receiver, start, &backlog, &feed, setback)
                       : fall_back(receiver, &backlog, &feed, setback);
    daemon_file_archived(receiver->daemon);
    return goes_on;
}
