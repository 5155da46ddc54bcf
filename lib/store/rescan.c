#include "store/rescan.h"

#include "store/internal.h"

bool store_rescan(struct store *store, const struct progress *progress,
                  struct rescan_result *result, struct error *err)
{
    AUTO_ARRAY struct unlisted_files files = {0};
    *result = (struct rescan_result){0};
    if (!archive_unlisted(store->archive, &files, err))
        return false;
    /* Only now: a new store may have met its cluster, and named a file, just before. */
    struct cluster_identity cluster = store_cluster(store);
    if (!archive_rescan(store->archive, &cluster, &files, progress, result, err))
        return false;
    store->rescanned = true;
    return true;
}

/* Provisional files have no PostgreSQL name, and count only where they lead up to the ring. */
static bool relist_provisional(const struct snapshot *snapshot, struct rescan_result *result,
                               struct error *err)
{
    struct archive *archive = snapshot->store->archive;
    const struct cluster_identity *cluster = &snapshot->cluster;
    const struct ring_view *ring = &snapshot->ring;
    for (lsn_t end = ring->base.position; !ring_is_empty(ring->phase) && end > 0;
         end -= cluster->segment_size) {
        struct archive_file file;
        if (!archive_find(archive, snapshot->listing, cluster,
                          wal_name_at(cluster, ring->timeline, end - 1, WAL_PROVISIONAL), &file,
                          err))
            break;
        file.entry.flags = ENTRY_STREAMED;
        result->adopted += !file.listed;
        if (!archive_add(archive, &file, err))
            return false;
    }
    return true;
}

/* 1. check every file   a refusal leaves a store that still has no cluster
 * 2. bind, and list     a crash leaves checked files for the next start's rescan */
static bool import(struct store *store, const struct progress *progress,
                   struct rescan_result *result, struct error *err)
{
    AUTO_ARRAY struct unlisted_files files = {0};
    struct cluster_identity cluster;
    return archive_check_import(store->archive, progress, &cluster, &files, err) &&
           (cluster.segment_size == 0 ||
            (store_bind(store, &cluster, err) &&
             archive_adopt(store->archive, files.items, files.count, &result->adopted, err)));
}

bool store_import(struct store *store, const struct progress *progress,
                  struct rescan_result *result, struct error *err)
{
    AUTO_SNAPSHOT struct snapshot snapshot = snapshot_take(store);
    *result = (struct rescan_result){0};
    if (snapshot.cluster.segment_size == 0)
        return import(store, progress, result, err) ||
               with_context(err, "could not take over \"%s\"", store->directory.text);
    if (snapshot.ring.timeline == 0)
        return !store->options.stream || store_rescan(store, progress, result, err);
    return !snapshot.listing->totals.damaged ||
           (snapshot_know_end(&snapshot, err) && relist_provisional(&snapshot, result, err));
}
