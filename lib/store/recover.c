/* Makes a ring sound again, after a crash, a failed write or a bad block. */
#include "store/health.h"
#include "store/internal.h"

/* A survey may meet poison that nothing had touched before. */
#define SURVEYS_MAX 3

/* Good records may follow the damage, and may be the only copy. Recovery is about to erase them. */
static bool salvage_segments(struct store *store, lsn_t from, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    struct ring_view view = ring_view(store->ring);
    struct ring_range salvage = {.ring = store->ring,
                                 .next = max_u64(segment_start(&cluster, from), view.base.position),
                                 .end = ring_limit(store->ring)};
    struct byte_source source = {ring_range_read, &salvage, cluster.segment_size};
    while (salvage.next < salvage.end) {
        struct wal_name name = wal_name_at(&cluster, view.timeline, salvage.next, WAL_SEGMENT);
        AUTO_STAGED struct archive_file staged = {0};
        if (!archive_stage(&store->archive, name, (struct compression){0}, &source, NULL, &staged,
                           err))
            return false;
        HOLD(&store->archive.changing);
        if (!archive_set_aside(&store->archive, &staged, err))
            return false;
    }
    return true;
}

/* A block that cannot be read holds nothing to lose, and as zeros it can be repaired. */
static bool survey_without_poison(struct ring *ring, struct ring_scan *survey, struct error *err)
{
    for (int surveys = 1;; surveys++) {
        if (!ring_clear_unreadable(ring, err))
            return false;
        bool surveyed = ring_scan(ring, survey, err);
        if (!ring_is_poisoned(ring) || surveys == SURVEYS_MAX)
            return surveyed;
    }
}

static bool repair(struct store *store, struct error *err)
{
    struct ring_scan survey;
    if (!survey_without_poison(store->ring, &survey, err) ||
        (survey.damaged && !salvage_segments(store, survey.last.end, err)) ||
        !ring_recover(store->ring, &survey, err))
        return false;

    if (survey.damaged) {
        store->cut_short = true;
        error_set_hint(&survey.cause, "What followed is in pmwal/set-aside. pmwal fetches it again "
                                      "if the primary still has it.");
        store_notify(store, &survey.cause);
    }
    if (survey.repaired > 0) {
        error_set(&survey.cause, ERROR_DAMAGE,
                  "the ring's copies differed within %" PRIu64 " bytes, and were repaired",
                  survey.repaired);
        store_notify(store, &survey.cause);
    }
    return true;
}

/* 1. clear what cannot be read       a crash leaves zeros, which are damage just as well
 * 2. repair, or salvage and owe
 * 3. evict, if blocks are listed     they can still be read, and may hold the only copy
 * 4. clear those                     a crash zeroes only what the archive has */
bool store_recover_ring(struct store *store, struct error *err)
{
    struct ring *ring = store->ring;
    uint64_t cleared_before = store_cleared_blocks(store);
    struct error notice;

    store->verified = 0;
    bool sound =
        repair(store, err) && (!ring_has_listed_blocks(ring) ||
                               (store_archive_all(store, err) && ring_clear_listed(ring, err)));
    uint64_t cleared = store_cleared_blocks(store) - cleared_before;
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
