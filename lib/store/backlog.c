#include "store/backlog.h"

#include "store/follow.h"
#include "store/internal.h"

struct backlog backlog_begin(struct store *store)
{
    struct wal_geometry geometry = store_geometry(store);
    struct wal_cursor cursor = ring_cursor(store->ring);
    lsn_t start = segment_start(&geometry, cursor.position);
    /* What such a cursor cannot check lies in the ring too, and installing compares the two. */
    if (start < cursor.position)
        cursor = wal_cursor_at_segment(start);
    return (struct backlog){
        .store = store, .timeline = ring_view(store->ring).timeline, .cursor = cursor};
}

static bool judge_scan(const struct wal_scan *scan, struct error *err)
{
    if (!wal_scan_is_whole(scan)) {
        *err = scan->stop;
        return false;
    }
    /* The ring can check an open record only if that began in the last segment before it. */
    if (scan->checker.cursor.mark.end <= scan->start)
        return fail(err, "a record is longer than a segment");
    return scan->used <= wal_scan_length(scan) || fail(err, "a switch's padding is not zero");
}

bool backlog_add(struct backlog *backlog, const struct byte_source *segment, struct error *err)
{
    struct store *store = backlog->store;
    struct wal_geometry geometry = store_geometry(store);
    lsn_t start = backlog->cursor.position;
    struct wal_name name = wal_name_at(&geometry, backlog->timeline, start, WAL_SEGMENT);
    AUTO_STAGED struct archive_file staged = {0};
    struct wal_scan scan;
    wal_scan_begin(&scan, &geometry, backlog->timeline, backlog->cursor);
    if (!archive_stage(&store->archive, name, store_compression(store), segment, &scan, &staged,
                       err) ||
        !judge_scan(&scan, err))
        return false;
    /* The ring's own segments go first, so that files are forwarded in order. */
    for (bool progress = backlog->archived == 0; progress;) {
        if (!store_drain(store, &progress, err))
            return false;
    }
    if (backlog->waiting.temporary) {
        if (!store_install(store, &backlog->waiting, err))
            return false;
        archive_discard(&backlog->waiting);
        backlog->archived = start;
    }
    backlog->cursor = scan.checker.cursor;
    backlog->waiting = staged;
    staged.temporary = false;
    return true;
}

bool backlog_move_ring(struct backlog *backlog, struct error *err)
{
    return backlog->archived <= ring_cursor(backlog->store->ring).position ||
           store_resume(backlog->store, backlog->timeline, backlog->archived, 0, err);
}

void backlog_end(struct backlog *backlog)
{
    archive_discard(&backlog->waiting);
}
