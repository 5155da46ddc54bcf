/* Makes a ring sound again, after a crash, a failed write or a bad block. */
#include "store/health.h"
#include "store/internal.h"

/* A scan may meet poison that nothing had touched before. */
#define SCANS_MAX 3

bool set_aside_range(struct store *store, struct ring_range range, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    uint32_t timeline = ring_view(store->ring).timeline;
    struct byte_source source = {ring_range_read, &range, cluster.segment_size};
    while (range.next < range.end) {
        struct wal_name name = wal_name_at(&cluster, timeline, range.next, WAL_SEGMENT);
        AUTO_STAGED struct archive_file staged = {0};
        if (!archive_stage(store->archive, name, (struct compression){0}, &source, NULL, &staged,
                           err) ||
            !archive_set_aside(store->archive, &staged, err))
            return false;
    }
    return true;
}

/* Good records may follow the damage, and may be the only copy. Recovery is about to erase them. */
static bool salvage_segments(struct store *store, lsn_t from, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    lsn_t start = max_u64(segment_start(&cluster, from), ring_view(store->ring).base.position);
    return set_aside_range(
        store, (struct ring_range){store->ring, NULL, start, ring_limit(store->ring)}, err);
}

/* A block that cannot be read holds nothing to lose, and as zeros it can be repaired. */
static bool scan_without_poison(struct ring *ring, struct ring_scan *scan, struct error *err)
{
    for (int scans = 1;; scans++) {
        if (!ring_clear_unreadable(ring, err))
            return false;
        bool scanned = ring_scan(ring, scan, err);
        if (!ring_is_poisoned(ring) || scans == SCANS_MAX)
            return scanned;
    }
}

static bool repair(struct store *store, struct error *err)
{
    struct ring_scan scan;
    if (!scan_without_poison(store->ring, &scan, err) ||
        (scan.damaged && !salvage_segments(store, scan.last.end, err)) ||
        !ring_recover(store->ring, &scan, err))
        return false;

    if (scan.damaged) {
        store->cut_short = true;
        error_set_hint(&scan.cause, "What followed is in pmwal/set-aside. pmwal fetches it again "
                                    "if the primary still has it, or one of its peers.");
        store_notify(store, &scan.cause);
    }
    if (scan.repaired > 0) {
        store->repaired = true;
        error_set(&scan.cause, ERROR_DAMAGE,
                  "the ring's copies differed within %" PRIu64 " bytes, and were repaired",
                  scan.repaired);
        store_notify(store, &scan.cause);
    }
    return true;
}

static bool clear_listed(struct store *store, struct error *err)
{
    struct ring_view view = ring_view(store->ring);
    return ring_has_tail(&view) || !ring_has_listed_blocks(store->ring) ||
           (store_archive_all(store, err) && ring_clear_listed(store->ring, err));
}

static bool conclude(struct store *store, bool sound, uint64_t cleared_before)
{
    uint64_t cleared = store_cleared_blocks(store) - cleared_before;
    struct error notice;
    if (!sound)
        store_suspect_ring(store);
    if (sound && cleared > 0) {
        error_set(&notice, ERROR_DAMAGE, "cleared %" PRIu64 " bad block%s in the ring", cleared,
                  cleared == 1 ? "" : "s");
        error_set_hint(&notice, "If this recurs, replace the DIMM: see \"ndctl list -DH\".");
        store_notify(store, &notice);
    }
    return sound;
}

bool store_clear_listed_blocks(struct store *store, struct error *err)
{
    uint64_t cleared_before = store_cleared_blocks(store);
    return conclude(store, clear_listed(store, err), cleared_before);
}

/* 1. clear what cannot be read       a crash leaves zeros, which are damage just as well
 * 2. repair, or salvage and record a lost range
 * 3. archive all, if any are listed  they can still be read, and may hold the only copy
 * 4. clear those                     a crash zeroes only what the archive has */
bool store_recover_ring(struct store *store, struct error *err)
{
    uint64_t cleared_before = store_cleared_blocks(store);
    store->verified = 0;
    return conclude(store, repair(store, err) && clear_listed(store, err), cleared_before);
}
