#include "store/forward_queue.h"

#include <fcntl.h>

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
    }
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
    return path_is_missing(directory.text) || directory_clear(directory.text, err);
}

static bool write_copy(struct archive_reader *reader, uint64_t size, const char *path,
                       struct error *err)
{
    AUTO_FREE void *chunk = malloc(CHUNK_SIZE);
    if (!chunk)
        return fail_memory(err);
    AUTO_CLOSE int fd = file_open(path, O_WRONLY | O_CREAT | O_EXCL, err);
    for (uint64_t done = 0; fd >= 0 && done < size; done += CHUNK_SIZE) {
        size_t n = min_u64(CHUNK_SIZE, size - done);
        if (!archive_reader_read(reader, chunk, n, err) ||
            !file_write(fd, path, done, chunk, n, err))
            return false;
    }
    return fd >= 0;
}

bool store_export(struct store *store, const struct catalog_entry *entry, struct path *path,
                  struct error *err)
{
    AUTO_ARCHIVE_READER struct archive_reader *reader = NULL;
    struct archive_file file = archive_listed(store->archive, *entry);
    struct path directory = export_directory(store);
    uint64_t size =
        wal_name_holds_wal(entry->name) ? store_cluster(store).segment_size : entry->length;
    *path = path_format("%s/%s", directory.text, wal_name_format(entry->name).text);
    if ((access(directory.text, F_OK) != 0 && !directory_create(directory.text, err)) ||
        !store_clear_export(store, err))
        return false;
    if (!archive_reader_open(&file, &reader, err))
        return store_blame_file(store, &file, err);
    /* A copy keeps the command away from the archive's own file. But pruning waits for forwarding,
     * so on a full disk a link must do. */
    return write_copy(reader, size, path->text, err) ||
           (errno == ENOSPC && entry->codec == CODEC_NONE && file_remove(path->text, err) &&
            link(file.path.text, path->text) == 0);
}

bool store_mark_forwarded(struct store *store, const struct catalog_entry *entry, struct error *err)
{
    return archive_mark_forwarded(store->archive, entry, err);
}
