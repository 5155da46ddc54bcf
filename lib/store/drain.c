/* Moves segments from the ring to the archive.
 *
 * 1. stage, checking every record again   a crash leaves a temporary file
 * 2. install                              a crash leaves the segment in both places
 * 3. release it in the ring               from here on the archive has the only copy
 *
 * A record may be longer than the ring. Its segments leave as provisional files, which count only
 * up to the ring's end, and are installed once that end has passed them.
 * No segment leaves in either way before the primary has flushed all of it. */
#include "store/internal.h"

static bool stage(struct store *store, struct wal_name name, const struct byte_source *source,
                  struct decoder_state decoder, uint64_t length, struct wal_scan *scan,
                  struct archive_file *staged, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    struct compression compression = {.codec = CODEC_NONE};
    if (name.kind != WAL_PROVISIONAL)
        compression = store_compression(store);
    wal_scan_begin(scan, &cluster, name.timeline, decoder);
    if (!archive_stage(store->archive, name, compression, source, scan, staged, err))
        return false;
    staged->entry.flags = ENTRY_STREAMED;
    if (name.kind == WAL_PARTIAL ? staged->entry.length == length : wal_scan_is_whole(scan))
        return true;
    return fail_as(err, ERROR_DAMAGE, "the ring's copy of \"%s\" is damaged: %s",
                   wal_name_format(name).text, scan->stop.message);
}

/* Stages the ring's first segment, with zeros after this length. */
static bool stage_from_ring(struct store *store, const struct ring_view *view, enum wal_kind kind,
                            uint64_t length, struct wal_scan *scan, struct archive_file *staged,
                            struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    lsn_t start = view->base.position;
    struct ring_range range = {store->ring, view, start, start + length};
    struct byte_source source = {ring_range_read, &range, cluster.segment_size};
    return stage(store, wal_name_at(&cluster, view->timeline, start, kind), &source, view->base,
                 length, scan, staged, err) ||
           store_blame_ring(store, err);
}

/* A record that runs on into later segments proves its first bytes only where it ends. */
static bool verify_up_to(struct store *store, const struct ring_view *view,
                         struct decoder_state decoder, lsn_t lsn, struct error *err)
{
    if (decoder.last.end >= lsn || store->verified >= lsn)
        return true;
    if (!ring_check(store->ring, view, &decoder, lsn, err))
        return store_blame_ring(store, err);
    store->verified = decoder.last.end;
    return true;
}

static bool drain_final(struct store *store, const struct ring_view *view, struct error *err)
{
    uint64_t size = store_cluster(store).segment_size;
    AUTO_STAGED struct archive_file staged = {0};
    struct wal_scan scan;
    if (!stage_from_ring(store, view, WAL_SEGMENT, size, &scan, &staged, err))
        return false;
    /* No CRC covers a switch's padding, so a power cut can leave an earlier lap's bytes there. */
    if (scan.used > staged.entry.length) {
        archive_discard(&staged);
        if (!stage_from_ring(store, view, WAL_SEGMENT, staged.entry.length, &scan, &staged, err))
            return false;
    }
    if (!verify_up_to(store, view, scan.checker.decoder, view->base.position + size, err) ||
        !store_install(store, &staged, err) ||
        !archive_remove_provisional(store->archive, staged.entry.name, err))
        return false;
    ring_release(store->ring, scan.checker.decoder);
    return true;
}

static bool drain_provisional(struct store *store, const struct ring_view *view, struct error *err)
{
    AUTO_STAGED struct archive_file staged = {0};
    struct wal_scan scan;
    if (!stage_from_ring(store, view, WAL_PROVISIONAL, store_cluster(store).segment_size, &scan,
                         &staged, err))
        return false;
    /* One that a crash has left may differ beyond the ring's end. */
    if (!archive_remove_provisional(store->archive, staged.entry.name, err) ||
        !archive_add(store->archive, &staged, err))
        return false;
    ring_release(store->ring, scan.checker.decoder);
    return true;
}

/* Installs a provisional file's checked part, as a whole segment or as a partial one. */
static bool install_provisional(struct store *store, const struct stored_copy *copy,
                                struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    AUTO_STORE_FILE struct store_file *file = NULL;
    AUTO_STAGED struct archive_file staged = {0};
    struct archive_file pushed;
    struct wal_scan scan;
    if (!open_copy(store, copy, &file, err))
        return err->kind == ERROR_DAMAGE && store_find_listed(store, copy->name, &pushed);
    struct byte_source source = store_file_source(file, cluster.segment_size);
    return stage(store, wal_name_as(copy->name, copy->info.finished ? WAL_SEGMENT : WAL_PARTIAL),
                 &source, decoder_at_segment(wal_name_start(&cluster, copy->name)),
                 copy->info.length, &scan, &staged, err) &&
           store_install(store, &staged, err);
}

/* The first of the provisional files that lead up to the ring's base, if it has checked bytes. */
static bool first_provisional(struct store *store, struct stored_copy *copy)
{
    AUTO_SNAPSHOT struct snapshot snapshot = snapshot_take(store);
    const struct cluster_identity *cluster = &snapshot.cluster;
    const struct ring_view *ring = &snapshot.ring;
    lsn_t start = ring->base.position;
    while (start > 0 &&
           may_be_streamed(&snapshot, wal_name_at(cluster, ring->timeline, start - 1, WAL_SEGMENT)))
        start -= cluster->segment_size;
    *copy = find_streamed(&snapshot, wal_name_at(cluster, ring->timeline, start, WAL_SEGMENT));
    return copy->exists && !copy->in_ring;
}

static bool first_is_flushed(struct store *store, const struct ring_view *view)
{
    return flushed_limit(view->flushed) >= view->base.position + store_cluster(store).segment_size;
}

static bool drain_finished(struct store *store, const struct ring_view *view, bool *progress,
                           struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    struct stored_copy copy;
    *progress = true;
    if (first_provisional(store, &copy) && copy.info.finished) {
        lsn_t end = wal_name_start(&cluster, copy.name) + cluster.segment_size;
        return verify_up_to(store, &copy.view, view->base, end, err) &&
               install_provisional(store, &copy, err) &&
               archive_remove_provisional(store->archive, copy.name, err);
    }
    if (view->end >= view->base.position + cluster.segment_size && first_is_flushed(store, view))
        return drain_final(store, view, err);
    *progress = false;
    return true;
}

/* Nothing will go on from a ring that stream = off has left, and it would hold back pruning. But
 * only a push can then show that its tail was flushed. */
static bool archive_left_ring(struct store *store, bool *progress, struct error *err)
{
    if (!release_pushed(store, err))
        return false;
    struct ring_view view = ring_view(store->ring);
    if (ring_has_tail(&view))
        return drain_finished(store, &view, progress, err);
    return *progress = store_archive_all(store, err);
}

bool store_drain(struct store *store, bool *progress, struct error *err)
{
    HOLD(&store->draining);
    struct ring *ring = store->ring;
    *progress = false;
    if (!ring || ring_phase(ring) == RING_OPENED)
        return true;
    struct ring_view view = ring_view(ring);
    if (ring_is_empty(view.phase))
        return true;
    if (!drain_finished(store, &view, progress, err))
        return false;
    if (!*progress && !store->options.stream)
        return archive_left_ring(store, progress, err);
    if (*progress || view.stored - view.base.position < ring_capacity(ring) / 2 ||
        !first_is_flushed(store, &view))
        return true;
    *progress = true;
    return drain_provisional(store, &view, err);
}

bool store_drain_all(struct store *store, struct error *err)
{
    for (bool progress = true; progress;) {
        if (!store_drain(store, &progress, err))
            return false;
    }
    return true;
}

static bool archive_unfinished(struct store *store, const struct ring_view *view, struct error *err)
{
    AUTO_STAGED struct archive_file staged = {0};
    struct stored_copy copy;
    struct wal_scan scan;
    if (view->end <= view->base.position)
        return !first_provisional(store, &copy) || install_provisional(store, &copy, err);
    return stage_from_ring(store, view, WAL_PARTIAL, view->end - view->base.position, &scan,
                           &staged, err) &&
           store_install(store, &staged, err);
}

bool drain_finished_all(struct store *store, struct error *err)
{
    struct ring_view view = ring_view(store->ring);
    for (bool progress = !ring_is_empty(view.phase); progress; view = ring_view(store->ring)) {
        if (!drain_finished(store, &view, &progress, err))
            return false;
    }
    return true;
}

bool store_archive_all(struct store *store, struct error *err)
{
    if (!release_tail(store, UINT64_MAX, err) || !drain_finished_all(store, err))
        return false;
    struct ring_view view = ring_view(store->ring);
    if (!ring_is_empty(view.phase) &&
        (!archive_unfinished(store, &view, err) || !ring_set_empty(store->ring, err)))
        return false;
    store->verified = 0;
    AUTO_LISTING const struct listing *listing = archive_listing(store->archive);
    for (size_t i = 0; listing->totals.provisional > 0 && i < listing->count; i++) {
        if (listing->items[i].name.kind == WAL_PROVISIONAL &&
            !archive_remove_provisional(store->archive, listing->items[i].name, err))
            return false;
    }
    return true;
}
