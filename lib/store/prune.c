#include "store/prune.h"

#include "store/internal.h"

/* A position at or before the start of the ring's last record. */
static lsn_t last_record_bound(struct store *store, const struct ring_view *view)
{
    struct decoder_state decoder = view->base;
    struct error ignored;
    /* One chunk is read. If that fails the decoder stays, and the bound is only lower. */
    if (view->end > decoder.position)
        ring_check(store->ring, view, &decoder, decoder.position + 1, &ignored);
    lsn_t record = decoder.last.record_start ? decoder.last.record_start : decoder.record_start;
    return record != 0 ? min_u64(record, view->base.position) : view->base.position;
}

/* The receiver compares the last record with the primary's, so its segments stay. */
static bool find_needs(struct snapshot *snapshot, struct prune_needs *needs, struct error *err)
{
    const struct catalog_entry *last = listing_last_wal(snapshot->listing, UINT32_MAX);
    if (!snapshot_know_end(snapshot, err))
        return false;
    if (!ring_is_empty(snapshot->ring.phase))
        needs->newest = last_record_bound(snapshot->store, &snapshot->ring);
    else
        needs->newest = last ? wal_name_start(&snapshot->cluster, last->name) : 0;
    /* So does the last flushed byte's, from which a tail is compared. */
    if (ring_has_tail(&snapshot->ring))
        needs->newest = min_u64(needs->newest, snapshot->ring.flushed.lsn - 1);
    needs->abandoned = oldest_abandoned(&snapshot->control);
    return true;
}

/* Afterwards, since a full disk may have no room before. Without the record, the pruned WAL is only
 * fetched from a peer once more. */
static void record_pruning(struct store *store)
{
    uint32_t pruned = true;
    struct error err;
    if (!store_record(store, pruned, pruned, &err))
        store_notify(store, &err);
}

bool store_prune(struct store *store, const struct prune_rules *rules, struct prune_result *result,
                 struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    struct prune_needs needs;
    *result = (struct prune_result){0};
    pthread_rwlock_rdlock(&store->pruning);
    bool pruned = ON_SNAPSHOT(store, snapshot, find_needs(snapshot, &needs, err), err) &&
                  archive_prune(store->archive, &cluster, needs, rules, result, err);
    if (result->files > 0 && !rules->dry_run)
        record_pruning(store);
    pthread_rwlock_unlock(&store->pruning);
    return pruned;
}
