#include "store/rescan.h"

#include "archive/takeover.h"
#include "archive/unlisted.h"
#include "store/internal.h"

/* Bounds the time for which the drain waits, and the work that an interruption loses. */
#define BATCH_FILES 1024

struct sweeper {
    struct store *store;
    struct cluster_identity cluster;
    struct unlisted_files files;
    size_t first; /* of the batch in hand */
    const struct progress *progress;
    pthread_mutex_t mutex; /* guards the result's rejections */
    struct rescan_result *result;
};

static void sweeper_free(struct sweeper *sweeper)
{
    free(sweeper->files.items);
}

static bool examine_one(void *context, size_t index, struct error *err)
{
    struct sweeper *sweeper = context;
    struct unlisted_file *file = &sweeper->files.items[sweeper->first + index];
    if (unlisted_examine(&sweeper->store->archive, &sweeper->cluster, file, err) ||
        err->kind == ERROR_ABSENT)
        return true;
    HOLD(&sweeper->mutex);
    if (sweeper->result->rejected++ == 0)
        sweeper->result->cause = *err;
    return true;
}

static bool report_overall(void *context, uint64_t done, uint64_t total, struct error *err)
{
    const struct sweeper *sweeper = context;
    const struct progress *progress = sweeper->progress;
    (void)total;
    return !progress ||
           progress->report(progress->context, sweeper->first + done, sweeper->files.count, err);
}

static bool examine(struct sweeper *sweeper, size_t count, struct error *err)
{
    return parallel_each(count, examine_one, sweeper, &(struct progress){report_overall, sweeper},
                         err);
}

static bool heal(struct store *store, struct rescan_result *result, struct error *err)
{
    HOLD(&store->archive.changing);
    result->healed = catalog_totals(store->archive.catalog).damaged;
    return !result->healed || catalog_heal(store->archive.catalog, err);
}

bool store_rescan(struct store *store, const struct progress *progress,
                  struct rescan_result *result, struct error *err)
{
    CLEANUP(sweeper_free)
    struct sweeper sweeper = {
        .store = store, .progress = progress, .mutex = PTHREAD_MUTEX_INITIALIZER, .result = result};
    *result = (struct rescan_result){0};
    if (!archive_unlisted(&store->archive, &sweeper.files, err))
        return false;
    /* After the listing: a new store may have met its cluster, and named a file, just before. */
    sweeper.cluster = store_cluster(store);
    for (; sweeper.first < sweeper.files.count; sweeper.first += BATCH_FILES) {
        size_t count = min_u64(BATCH_FILES, sweeper.files.count - sweeper.first);
        if (!examine(&sweeper, count, err) ||
            !archive_adopt(&store->archive, sweeper.files.items + sweeper.first, count,
                           &result->adopted, err))
            return false;
    }
    /* A rejected file is still found and refused when it is asked for, so it hides nothing. */
    return heal(store, result, err);
}

/* Provisional files have no PostgreSQL name, and count only where they lead up to the ring. */
static bool relist_provisional(struct store *store, const struct ring_view *view,
                               struct rescan_result *result, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    for (lsn_t end = view->base.position; !ring_is_empty(view->phase) && end > 0;
         end -= cluster.segment_size) {
        struct unlisted_file file = {
            .entry = {.name = wal_name_at(&cluster, view->timeline, end - 1, WAL_PROVISIONAL),
                      .flags = ENTRY_STREAMED}};
        if (!unlisted_examine(&store->archive, &cluster, &file, err))
            break;
        if (!archive_adopt(&store->archive, &file, 1, &result->adopted, err))
            return false;
    }
    return true;
}

static bool twins_agree(const struct sweeper *sweeper, struct error *err)
{
    const struct archive *archive = &sweeper->store->archive;
    for (size_t i = 1; i < sweeper->files.count; i++) {
        struct catalog_entry a = sweeper->files.items[i - 1].entry;
        struct catalog_entry b = sweeper->files.items[i].entry;
        if (wal_name_compare(&a.name, &b.name) == 0 && a.content_digest != b.content_digest)
            return fail_as(err, ERROR_CONFLICT, "\"%s\" and \"%s\" differ",
                           archive_listed(archive, a).path.text,
                           archive_listed(archive, b).path.text);
    }
    return true;
}

/* 1. complete the partial files   a crash leaves each as it was, or as a full-size .partial
 * 2. check every file             a refusal leaves a store that still has no cluster
 * 3. bind, and list               a crash leaves checked files for the next start's sweep */
static bool take_over(struct store *store, const struct progress *progress,
                      struct rescan_result *result, struct error *err)
{
    struct archive *archive = &store->archive;
    CLEANUP(sweeper_free)
    struct sweeper sweeper = {
        .store = store, .progress = progress, .mutex = PTHREAD_MUTEX_INITIALIZER, .result = result};
    if (!archive_learn_cluster(archive, &sweeper.cluster, err))
        return false;
    if (sweeper.cluster.segment_size == 0)
        return true;
    if (!archive_complete_partials(archive, &sweeper.cluster, err) ||
        !archive_unlisted(archive, &sweeper.files, err) ||
        !examine(&sweeper, sweeper.files.count, err))
        return false;
    if (result->rejected > 0) {
        *err = result->cause;
        if (result->rejected > 1)
            error_add_context(err, "%" PRIu64 " files fail their check, such as", result->rejected);
        return with_hint(err, "Move the file out of the directory, or put a good copy there.");
    }
    return twins_agree(&sweeper, err) && store_bind(store, &sweeper.cluster, err) &&
           archive_adopt(archive, sweeper.files.items, sweeper.files.count, &result->adopted, err);
}

bool store_import(struct store *store, const struct progress *progress,
                  struct rescan_result *result, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    struct ring_view view;
    *result = (struct rescan_result){0};
    if (cluster.segment_size == 0)
        return take_over(store, progress, result, err) ||
               with_context(err, "could not take over \"%s\"", store->directory.text);
    if (ring_phase(store->ring) == RING_OPENED && !catalog_totals(store->archive.catalog).damaged)
        return true;
    if (!store_view(store, &view, err))
        return false;
    if (view.timeline == 0)
        return !store->options.stream || store_rescan(store, progress, result, err);
    return !catalog_totals(store->archive.catalog).damaged ||
           relist_provisional(store, &view, result, err);
}
