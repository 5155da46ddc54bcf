#include "store/writer.h"

#include "store/internal.h"
#include "store/rescan.h"

/* The caller holds draining. */
static bool make_ring_sound(struct store *store, struct error *err)
{
    return !ring_needs_recovery(ring_phase(store->ring)) || store_recover_ring(store, err);
}

bool store_attach(struct store *store, const struct cluster_identity *cluster, struct error *err)
{
    if (!store_is_open_to_wal(store, err) || !store_bind(store, cluster, err) ||
        (!store->ring && !store_create_ring(store, err)))
        return false;
    if (!ring_needs_recovery(ring_phase(store->ring)))
        return true;
    HOLD(&store->draining);
    return store_recover_ring(store, err);
}

struct last_record store_last_record(const struct store *store)
{
    return store->ring ? ring_last_record(store->ring) : (struct last_record){0};
}

lsn_t store_insert_position(const struct store *store)
{
    return ring_decoder(store->ring).position;
}

uint64_t store_ring_room(const struct store *store)
{
    return ring_room(store->ring);
}

uint64_t store_ring_capacity(const struct store *store)
{
    return ring_capacity(store->ring);
}

bool store_ring_is_mapped(const struct store *store)
{
    return ring_is_mapped(store->ring);
}

bool store_append(struct store *store, const void *data, size_t size, struct error *err)
{
    return ring_append(store->ring, data, size, err);
}

bool store_commit(struct store *store, struct error *err)
{
    return ring_commit(store->ring, err);
}

bool store_record_end(struct store *store, struct error *err)
{
    return !store->ring || ring_record(store->ring, err);
}

static bool end_of_archive(struct snapshot *snapshot, struct store_end *end, struct error *err)
{
    struct store *store = snapshot->store;
    AUTO_HISTORY struct wal_history history = {0};
    AUTO_STORE_FILE struct store_file *file = NULL;
    struct rescan_result result;
    struct decoder_state decoder;
    struct stored_copy copy;
    *end = (struct store_end){0};
    /* A crash may have left the last file unlisted. */
    if (snapshot->cluster.segment_size != 0 && store->options.mode != STORE_READ_ONLY &&
        !store->rescanned)
        return store_rescan(store, NULL, &result, err) &&
               fail_as(err, ERROR_MOVED, "the archive was rescanned");
    const struct catalog_entry *last = listing_last_wal(snapshot->listing, UINT32_MAX);
    if (!last)
        return true;
    struct wal_name name = wal_name_as(last->name, WAL_SEGMENT);
    if (!snapshot_history(snapshot, name.timeline, &history, err) ||
        !find_copy(snapshot, name, &copy, err) || !open_copy(store, &copy, &file, err) ||
        !store_decoder_before(store, &history, wal_name_start(&snapshot->cluster, name), &decoder,
                              err) ||
        !store_check_file(store, file, name.timeline, &decoder, err))
        return false;
    *end = (struct store_end){name.timeline, decoder.last, decoder.position, 0, {0}};
    return true;
}

/* Whether pushes went on without the stream, and all up to the ring's end has been pruned. */
static bool is_left_behind(const struct snapshot *snapshot)
{
    if (!ring_is_empty(snapshot->ring.phase) || snapshot->ring.lost_end != 0)
        return false;
    FOR_EACH (entry, snapshot->listing) {
        if (wal_name_holds_wal(entry->name) &&
            wal_name_start(&snapshot->cluster, entry->name) <= snapshot->ring.end)
            return false;
    }
    return listing_last_wal(snapshot->listing, UINT32_MAX);
}

static bool find_end(struct snapshot *snapshot, struct store_end *end, struct error *err)
{
    const struct ring_view *ring = &snapshot->ring;
    if (!snapshot_know_end(snapshot, err))
        return false;
    /* A ring that was placed but never filled ties the store to nothing. */
    bool unfilled = ring->base.last.record_start == 0 && ring->lost_end == 0 &&
                    ring->end == ring->base.position &&
                    !listing_last_wal(snapshot->listing, UINT32_MAX);
    if (ring->timeline == 0 || unfilled || is_left_behind(snapshot))
        return end_of_archive(snapshot, end, err);
    *end = (struct store_end){ring->timeline, store_last_record(snapshot->store), ring->end,
                              ring->lost_end, ring->flushed};
    if (end->last.end == 0)
        end->last = snapshot->control.former_end.last;
    /* An open record goes on from a whole segment, but is fetched anew from a provisional one. */
    if (!ring_is_empty(ring->phase) && ring->end < ring->base.position &&
        snapshot->listing->totals.provisional == 0)
        end->resume = ring->base.position;
    return true;
}

bool store_end(struct store *store, struct store_end *end, struct error *err)
{
    return ON_SNAPSHOT(store, snapshot, find_end(snapshot, end, err), err);
}

/* The ring records the lost range of its own timeline only, but a restore may still ask for a
 * timeline that the ring has left. */
static bool remember_lost_range(struct store *store, uint32_t next_timeline, struct error *err)
{
    struct ring_view view = ring_view(store->ring);
    if (view.lost_end == 0 || view.timeline == next_timeline)
        return true;
    HOLD(&store->amending);
    struct control control = store_control(store);
    struct lost_range *range = control_lost_range(&control, view.timeline);
    if (!range && !(range = control_lost_range(&control, 0))) {
        fail(err, "%d earlier timelines already lack damaged WAL", LOST_RANGES_MAX);
        return with_hint(err,
                         "Give those up with \"pmwal skip-gap\", and replace the ring's device.");
    }
    *range = (struct lost_range){.timeline = view.timeline, .from = view.end, .to = view.lost_end};
    return store_replace_control(store, &control, err);
}

/* The history is that of the files which hold the WAL before the position. */
static bool move_ring(struct store *store, const struct wal_history *history, uint32_t timeline,
                      lsn_t lsn, lsn_t lost_end, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    lsn_t start = segment_start(&cluster, lsn);
    AUTO_STORE_FILE struct store_file *file = NULL;
    struct byte_source prefix = {0};
    struct decoder_state base;
    if (!remember_lost_range(store, timeline, err) || !store_archive_all(store, err) ||
        !store_decoder_before(store, history, start, &base, err))
        return false;
    if (lsn > start && store_open_wal(store, history, lsn, &file, err)) {
        prefix = store_file_source(file, lsn - start);
    } else if (lsn > start && err->kind != ERROR_ABSENT && err->kind != ERROR_DAMAGE) {
        return false;
    }
    return ring_restart(store->ring, timeline, base, &prefix, lost_end, err);
}

static bool is_at(const struct ring_view *view, uint32_t timeline, lsn_t lsn)
{
    return !ring_is_empty(view->phase) && view->timeline == timeline &&
           lsn == max_u64(view->end, view->base.position);
}

static bool place_ring(struct store *store, uint32_t timeline, lsn_t lsn, lsn_t lost_end,
                       struct error *err)
{
    AUTO_HISTORY struct wal_history history = {0};
    struct store_end end;
    /* With no fragment to drop, a slow archive need not hold up the stream. */
    struct ring_view view = ring_view(store->ring);
    if (is_at(&view, timeline, lsn) && view.stored == lsn && view.end == lsn)
        return ring_rewind(store->ring, err);

    HOLD(&store->draining);
    view = ring_view(store->ring);
    if (is_at(&view, timeline, lsn))
        return ring_rewind(store->ring, err);
    return store_end(store, &end, err) &&
           store_history(store, end.timeline ? end.timeline : timeline, &history, err) &&
           move_ring(store, &history, timeline, lsn, lost_end, err);
}

/* Under load there is a tail at every recovery, and this is the only moment without one. */
static bool clear_postponed_blocks(struct store *store, struct error *err)
{
    if (!ring_has_listed_blocks(store->ring))
        return true;
    HOLD(&store->draining);
    return release_tail(store, UINT64_MAX, err) && store_clear_listed_blocks(store, err);
}

bool store_resume(struct store *store, uint32_t timeline, lsn_t lsn, lsn_t lost_end,
                  struct error *err)
{
    if (ring_flushed(store->ring).run == 0)
        return place_ring(store, timeline, lsn, lost_end, err);
    /* The run goes last: until the ring is rewound, unflushed WAL may lie beyond its end. */
    return clear_postponed_blocks(store, err) && place_ring(store, timeline, lsn, lost_end, err) &&
           (ring_flushed(store->ring).run == 0 ||
            ring_set_flushed(store->ring, (struct flush_point){0}, err));
}

lsn_t store_first_unarchived(struct store *store, const struct wal_history *history, lsn_t start)
{
    struct cluster_identity cluster = store_cluster(store);
    struct archive_file file;
    for (;; start += cluster.segment_size) {
        uint32_t timeline = wal_history_file_timeline(history, &cluster, start);
        if (!store_find_listed(store, wal_name_at(&cluster, timeline, start, WAL_SEGMENT), &file))
            return start;
    }
}

void store_limit_skipping(struct store *store, lsn_t limit)
{
    store->skip_limit = limit;
}

static lsn_t end_of_skip(struct store *store, const struct wal_history *history, lsn_t start)
{
    lsn_t limit = store->skip_limit;
    lsn_t end = store_first_unarchived(store, history, start);
    return limit ? max_u64(start, min_u64(end, limit)) : end;
}

bool store_skip_archived(struct store *store, const struct wal_history *history, bool *moved,
                         struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    struct store_end end;
    *moved = false;
    HOLD(&store->draining);
    if (!make_ring_sound(store, err) || !store_end(store, &end, err))
        return false;
    lsn_t start = segment_start(&cluster, end.resume);
    if (end_of_skip(store, history, start) == start)
        return true;
    /* Archiving sets aside a pushed segment that contradicts the ring, so look again after it. */
    if (!store_archive_all(store, err))
        return false;
    lsn_t lsn = end_of_skip(store, history, start);
    *moved = lsn > start;
    return !*moved || move_ring(store, history, wal_history_file_timeline(history, &cluster, lsn),
                                lsn, end.lost_end, err);
}

static bool record_gap(struct store *store, uint32_t timeline, lsn_t from, lsn_t to,
                       struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    uint64_t size = segment_end(&cluster, to - 1) - segment_start(&cluster, from);
    return archive_record_gap(store->archive, wal_name_at(&cluster, timeline, from, WAL_SEGMENT),
                              (uint32_t)(size / cluster.segment_size), err);
}

bool store_give_up_lost_range(struct store *store, uint32_t timeline, struct error *err)
{
    HOLD(&store->amending);
    struct control control = store_control(store);
    struct lost_range *range = control_lost_range(&control, timeline);
    if (range)
        *range = (struct lost_range){0};
    return !range || store_replace_control(store, &control, err);
}

bool store_skip_gap(struct store *store, uint32_t timeline, lsn_t lsn, struct error *err)
{
    AUTO_HISTORY struct wal_history history = {0};
    struct store_end end;
    if (!store->ring)
        return true;
    HOLD(&store->draining);
    if (!make_ring_sound(store, err) || !store_end(store, &end, err))
        return false;
    if (timeline == 0 && end.lost_end == 0)
        return true;
    /* Moving the ring would archive its tail, and forget the run. */
    if (timeline == 0 && flushed_limit(end.flushed) < end.last.end)
        return ring_set_lost_end(store->ring, 0, err) &&
               store_give_up_lost_range(store, end.timeline, err);
    if (timeline == 0) {
        timeline = end.timeline;
        lsn = end.resume;
    }
    return store_history(store, timeline, &history, err) &&
           (lsn <= end.resume || record_gap(store, end.timeline, end.resume, lsn, err)) &&
           move_ring(store, &history, timeline, lsn, 0, err) &&
           store_give_up_lost_range(store, end.timeline, err) &&
           (store->options.stream || store_archive_all(store, err));
}

bool store_retire(struct store *store, struct error *err)
{
    uint32_t retired = true;
    HOLD(&store->draining);
    return (!store->ring || (make_ring_sound(store, err) && store_archive_all(store, err))) &&
           store_record(store, retired, retired, err);
}
