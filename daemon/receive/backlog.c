/* Fetches a large backlog straight into the archive, and leaves its last segments to the stream.
 * Whatever the store declines is left to the stream too, which copes with it or says why not. */
#include "store/backlog.h"
#include "log.h"
#include "receive/feed.h"
#include "receive/internal.h"
#include "text.h"

/* The ring follows, and the slot with it, after this many times its capacity. */
#define RINGS_A_MOVE 4

/* How far this timeline's files are known to go, or are wanted. */
static lsn_t reach(const struct receiver *receiver, const struct stream_start *start)
{
    lsn_t goal = receiver->options.end_position ? receiver->options.end_position : UINT64_MAX;
    return min_u64(min_u64(start->server.end, goal),
                   wal_history_find(&start->server.history, start->timeline)->end);
}

static bool is_worthwhile(const struct receiver *receiver, const struct stream_start *start)
{
    lsn_t ring_holds = ring_cursor(receiver->ring).position + ring_capacity(receiver->ring);
    return !start->unchecked && start->owed == 0 && reach(receiver, start) > ring_holds;
}

static void show_progress(struct receiver *receiver, struct stream_start *start,
                          const struct feed *feed)
{
    struct receiver_status *status = &receiver->status;
    PUBLISH(status->primary_lsn, start->server.end);
    PUBLISH(status->received_lsn, feed->next);
    COUNT(status->received_bytes, start->server.geometry.segment_size);
    daemon_file_archived(receiver->daemon);
    if (!start->announced)
        receiver_enter_streaming(receiver, start);
    start->announced = true;
}

static bool acknowledge(struct receiver *receiver, struct feed *feed, struct error *err)
{
    struct wal_mark mark = ring_mark(receiver->ring);
    if (mark.record_start == 0)
        return true;
    feed->acknowledged = mark.end;
    if (!feed_reply(feed, err))
        return false;
    PUBLISH(receiver->status.acked_lsn, feed->acknowledged);
    return true;
}

/* Fails only if the link or the ring does. */
static bool fetch(struct receiver *receiver, struct stream_start *start, struct backlog *backlog,
                  struct setback *setback)
{
    struct error *err = &setback->err;
    AUTO_FEED struct feed feed = {.link = &receiver->link, .next = backlog->cursor.position};
    struct byte_source segment = {feed_read, &feed, start->server.geometry.segment_size};
    uint64_t stride = RINGS_A_MOVE * ring_capacity(receiver->ring);
    if (!join_start_copy(receiver, start->timeline, feed.next, err))
        return false;
    while (feed.next + segment.size <= reach(receiver, start)) {
        if (!backlog_add(backlog, &segment, err)) {
            if (feed.broken)
                return false;
            log_message(LEVEL_INFO, "the rest of the backlog goes through the ring: %s",
                        err->message);
            break;
        }
        if (backlog->archived != 0)
            show_progress(receiver, start, &feed);
        if (backlog->archived < ring_cursor(receiver->ring).position + stride)
            continue;
        if (!backlog_move_ring(backlog, err))
            return set_back(setback, RECEIVER_STALLED);
        if (!acknowledge(receiver, &feed, err))
            return false;
    }
    return link_end_copy(&receiver->link, err);
}

bool take_backlog(struct receiver *receiver, struct stream_start *start, struct setback *setback)
{
    struct error err;
    if (!is_worthwhile(receiver, start))
        return true;
    AUTO_BACKLOG struct backlog backlog = backlog_begin(receiver->daemon->store);
    lsn_t size = reach(receiver, start) - backlog.cursor.position;
    log_message(LEVEL_INFO, "catching up on %s, straight into the archive", format_size(size).text);
    bool fetched = fetch(receiver, start, &backlog, setback);
    if (!fetched && setback->state == RECEIVER_STALLED)
        return false;
    /* After a broken link too, so that the next connection need not fetch it all again. */
    if (!backlog_move_ring(&backlog, &err)) {
        *setback = (struct setback){RECEIVER_STALLED, err};
        return false;
    }
    start->matched |= backlog.archived != 0;
    return fetched;
}
