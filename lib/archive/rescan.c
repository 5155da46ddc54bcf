#include "archive/rescan.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "archive/internal.h"

/* Bounds the time for which the drain waits, and the work that an interruption loses. */
#define BATCH_FILES 1024

struct search {
    struct archive *archive;
    struct unlisted_files *files;
};

static bool note_name(void *context, const char *text, struct error *err)
{
    struct search *search = context;
    struct catalog_entry listed;
    struct wal_name name;
    enum codec codec;
    if (!archive_parse_name(text, &name, &codec) ||
        catalog_find(search->archive->catalog, name, &listed))
        return true;
    struct unlisted_file file = {.entry = {.name = name, .codec = codec}};
    return array_add(search->files, file, err);
}

static int by_name_and_codec(const void *left, const void *right)
{
    const struct catalog_entry *a = &((const struct unlisted_file *)left)->entry;
    const struct catalog_entry *b = &((const struct unlisted_file *)right)->entry;
    int order = wal_name_compare(&a->name, &b->name);
    return order != 0 ? order : a->codec - b->codec;
}

bool archive_unlisted(struct archive *archive, struct unlisted_files *files, struct error *err)
{
    struct search search = {archive, files};
    if (!directory_each(archive->directory.text, note_name, &search, err))
        return false;
    array_sort(files, by_name_and_codec);
    return true;
}

static uint64_t inode_of(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

struct batch {
    struct archive *archive;
    const struct cluster_identity *cluster;
    struct unlisted_files *files;
    size_t first;
    const struct progress *progress;
    pthread_mutex_t mutex; /* guards the result */
    struct rescan_result *result;
};

/* Checks a file by its content, and syncs it. One that has gone is not rejected. */
static bool examine_one(void *context, size_t index, struct error *err)
{
    struct batch *batch = context;
    struct unlisted_file *unlisted = &batch->files->items[batch->first + index];
    struct archive_file file = archive_listed(batch->archive, unlisted->entry);
    unlisted->inode = inode_of(file.path.text);
    AUTO_CLOSE int fd = file_open(file.path.text, O_RDONLY | O_NONBLOCK, err);
    unlisted->sound = fd >= 0 && archive_examine(batch->cluster, &file, err) &&
                      file_sync(fd, file.path.text, err);
    unlisted->entry = file.entry;
    HOLD(&batch->mutex);
    if (!unlisted->sound && err->kind != ERROR_ABSENT && batch->result->rejected++ == 0)
        batch->result->cause = *err;
    return true;
}

static bool report_overall(void *context, uint64_t done, uint64_t total, struct error *err)
{
    const struct batch *batch = context;
    const struct progress *progress = batch->progress;
    (void)total;
    return !progress ||
           progress->report(progress->context, batch->first + done, batch->files->count, err);
}

bool examine_files(struct archive *archive, const struct cluster_identity *cluster,
                   struct unlisted_files *files, size_t first, size_t count,
                   const struct progress *progress, struct rescan_result *result, struct error *err)
{
    struct batch batch = {archive, cluster, files, first, progress, PTHREAD_MUTEX_INITIALIZER,
                          result};
    return parallel_each(count, examine_one, &batch, &(struct progress){report_overall, &batch},
                         err);
}

bool archive_adopt(struct archive *archive, const struct unlisted_file *files, size_t count,
                   uint64_t *adopted, struct error *err)
{
    AUTO_ARRAY ARRAY_OF(struct catalog_entry) entries = {0};
    struct catalog_entry listed;
    HOLD(&archive->lock);
    for (const struct unlisted_file *file = files; file < files + count; file++) {
        const struct wal_name *name = &file->entry.name;
        if (!file->sound || catalog_find(archive->catalog, *name, &listed) ||
            (entries.count && !wal_name_compare(&entries.items[entries.count - 1].name, name)) ||
            inode_of(archive_listed(archive, file->entry).path.text) != file->inode)
            continue;
        if (!array_add(&entries, file->entry, err))
            return false;
    }
    if (entries.count > 0 && (!directory_sync(archive->directory.text, err) ||
                              !catalog_put(archive->catalog, entries.items, entries.count, err)))
        return false;
    *adopted += entries.count;
    return true;
}

/* A crash, or damage to the catalog, may have left a partial file under its predecessor's entry. */
static bool relist_grown(struct archive *archive, const struct listing *listing, struct error *err)
{
    FOR_EACH (entry, listing) {
        if (entry->name.kind != WAL_PARTIAL)
            continue;
        struct archive_file file = archive_listed(archive, *entry);
        if (notice_growth(&file) && !place_file(archive, &file, NULL, err))
            return false;
    }
    return true;
}

bool archive_rescan(struct archive *archive, const struct cluster_identity *cluster,
                    struct unlisted_files *files, const struct progress *progress,
                    struct rescan_result *result, struct error *err)
{
    for (size_t first = 0; first < files->count; first += BATCH_FILES) {
        size_t count = min_u64(BATCH_FILES, files->count - first);
        if (!examine_files(archive, cluster, files, first, count, progress, result, err) ||
            !archive_adopt(archive, files->items + first, count, &result->adopted, err))
            return false;
    }
    /* A rejected file is still found and refused when it is asked for, so it hides nothing. */
    HOLD(&archive->lock);
    AUTO_LISTING const struct listing *listing = archive_listing(archive);
    result->healed = listing->totals.damaged;
    return relist_grown(archive, listing, err) &&
           (!result->healed || catalog_repair(archive->catalog, err));
}
