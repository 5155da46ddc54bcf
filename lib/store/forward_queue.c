#include "store/forward_queue.h"

#include <fcntl.h>

#include "archive/reserve.h"
#include "store/internal.h"

/* A .partial file is finished once nothing will go on from it. */
static bool may_grow(const struct snapshot *snapshot, const struct catalog_entry *entry)
{
    const struct ring_view *ring = &snapshot->ring;
    if (snapshot->control.retired || !snapshot->store->options.stream ||
        entry->name.timeline < ring->timeline)
        return false;
    if (entry->name.timeline == ring->timeline)
        return wal_name_start(&snapshot->cluster, entry->name) >= ring->base.position;
    /* The ring is yet to come this far. */
    return entry == listing_last_wal(snapshot->listing, UINT32_MAX);
}

static bool is_waiting(const struct snapshot *snapshot, const struct catalog_entry *entry)
{
    if ((entry->flags & ENTRY_FORWARDED) || entry->name.kind == WAL_PROVISIONAL ||
        entry->name.kind == WAL_SKIPPED)
        return false;
    return entry->name.kind != WAL_PARTIAL || !may_grow(snapshot, entry);
}

static bool count_waiting(struct snapshot *snapshot, uint64_t limit, struct forward_queue *queue,
                          struct error *err)
{
    const struct listing *listing = snapshot->listing;
    *queue = (struct forward_queue){0};
    if (!snapshot_know_end(snapshot, err))
        return false;
    for (const struct catalog_entry *entry = listing->items + listing->forwarded;
         entry < listing_end(listing) && queue->files < limit; entry++) {
        if (!is_waiting(snapshot, entry))
            continue;
        if (queue->files++ == 0)
            queue->next = *entry;
        if (queue->files == 1 || entry->time < queue->oldest_time)
            queue->oldest_time = entry->time;
        queue->bytes += entry->stored_size;
        if (wal_name_holds_wal(entry->name))
            queue->wal_bytes +=
                entry->name.kind == WAL_SEGMENT ? snapshot->cluster.segment_size : entry->length;
    }
    const struct ring_view *ring = &snapshot->ring;
    const struct catalog_entry *last = listing_last_wal(listing, UINT32_MAX);
    if (!ring_is_empty(ring->phase) && ring->end > ring->base.position)
        queue->wal_bytes += ring->end - ring->base.position;
    if (queue->files == 0 && last)
        queue->oldest_time = last->time;
    return true;
}

bool store_forward_queue(struct store *store, uint64_t limit, struct forward_queue *queue,
                         struct error *err)
{
    return ON_SNAPSHOT(store, snapshot, count_waiting(snapshot, limit, queue, err), err);
}

static struct path export_directory(const struct store *store)
{
    return path_format("%s/pmwal/forward", store->directory.text);
}

bool store_clear_export(struct store *store, struct error *err)
{
    struct path directory = export_directory(store);
    struct error ignored;
    if (!path_is_missing(directory.text) && !directory_clear(directory.text, err))
        return false;
    /* At once, before another program takes the space that the copy had. */
    archive_fill_reserve(store->archive, store_cluster(store).segment_size, &ignored);
    return true;
}

struct export_task {
    struct store *store;
    struct archive_file file;
    const char *path;
};

static bool write_copy(void *context, struct error *err)
{
    const struct export_task *export = context;
    const struct catalog_entry *entry = &export->file.entry;
    struct path directory = export_directory(export->store);
    AUTO_ARCHIVE_READER struct archive_reader *reader = NULL;
    AUTO_FREE void *chunk = malloc(CHUNK_SIZE);
    uint64_t size =
        wal_name_holds_wal(entry->name) ? store_cluster(export->store).segment_size : entry->length;
    if (!chunk)
        return fail_memory(err);
    if ((access(directory.text, F_OK) != 0 && !directory_create(directory.text, err)) ||
        !directory_clear(directory.text, err))
        return false;
    if (!archive_reader_open(&export->file, &reader, err))
        return store_blame_file(export->store, &export->file, err);
    AUTO_CLOSE int fd = file_open(export->path, O_WRONLY | O_CREAT | O_EXCL, err);
    for (uint64_t done = 0; fd >= 0 && done < size; done += CHUNK_SIZE) {
        size_t n = min_u64(CHUNK_SIZE, size - done);
        if (!archive_reader_read(reader, chunk, n, err) ||
            !file_write(fd, export->path, done, chunk, n, err))
            return false;
    }
    return fd >= 0;
}

bool store_export(struct store *store, const struct catalog_entry *entry, struct path *path,
                  struct error *err)
{
    struct export_task export = {store, archive_listed(store->archive, *entry), path->text};
    *path = path_format("%s/%s", export_directory(store).text, wal_name_format(entry->name).text);
    /* A copy keeps the command away from the archive's own file. But pruning waits for forwarding,
     * so where even the reserve is gone, a link must do. */
    return archive_with_reserve(store->archive, write_copy, &export, err) ||
           (err->kind == ERROR_FULL && entry->codec == CODEC_NONE && file_remove(path->text, err) &&
            link(export.file.path.text, path->text) == 0);
}

bool store_mark_forwarded(struct store *store, const struct catalog_entry *entry, struct error *err)
{
    return archive_mark_forwarded(store->archive, entry, err);
}
