#include "store/forward_queue.h"

#include <fcntl.h>

#include "store/internal.h"

/* A .partial file is finished once nothing will go on from it. */
static bool may_grow(struct store *store, const struct ring_view *view, struct wal_name name)
{
    struct cluster_identity cluster = store_cluster(store);
    struct catalog_entry last;
    if (store_control(store).retired || name.timeline < view->timeline)
        return false;
    if (name.timeline == view->timeline)
        return wal_name_start(&cluster, name) >= view->base.position;
    /* The ring is yet to come this far, or the store takes only pushes. */
    return store->options.stream && store_last_archived(store, UINT32_MAX, &last) &&
           wal_name_compare(&last.name, &name) == 0;
}

static bool is_waiting(struct store *store, const struct ring_view *view,
                       const struct catalog_entry *entry)
{
    if ((entry->flags & ENTRY_FORWARDED) || entry->name.kind == WAL_PROVISIONAL ||
        entry->name.kind == WAL_SKIPPED)
        return false;
    return entry->name.kind != WAL_PARTIAL || !may_grow(store, view, entry->name);
}

bool store_forward_queue(struct store *store, struct forward_queue *forward_queue,
                         struct error *err)
{
    struct catalog *catalog = store->archive.catalog;
    struct catalog_entry entry = {.name = CATALOG_START};
    struct ring_view view;
    *forward_queue = (struct forward_queue){0};
    if (!store_view(store, &view, err))
        return false;
    while (catalog_after(catalog, entry.name, &entry)) {
        if (!is_waiting(store, &view, &entry))
            continue;
        if (forward_queue->files++ == 0)
            forward_queue->next = entry;
        if (forward_queue->files == 1 || entry.time < forward_queue->oldest_time)
            forward_queue->oldest_time = entry.time;
        forward_queue->bytes += entry.stored_size;
    }
    /* A timeline may have begun after the walk passed the history files. */
    if (forward_queue->files > 0 &&
        catalog_find(catalog, wal_history_name(forward_queue->next.name.timeline), &entry) &&
        is_waiting(store, &view, &entry))
        forward_queue->next = entry;
    return true;
}

bool store_forward_queue_settled(struct store *store, struct forward_queue *forward_queue,
                                 struct error *err)
{
    HOLD(&store->archive.changing);
    return store_forward_queue(store, forward_queue, err);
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
    struct archive_file file = archive_listed(&store->archive, *entry);
    struct path directory = export_directory(store);
    uint64_t size =
        wal_name_holds_wal(entry->name) ? store_cluster(store).segment_size : entry->length;
    *path = path_format("%s/%s", directory.text, wal_name_format(entry->name).text);
    if ((access(directory.text, F_OK) != 0 && !directory_create(directory.text, err)) ||
        !store_clear_export(store, err) || !archive_reader_open(&file, &reader, err))
        return false;
    /* A copy keeps the command away from the archive's own file. But pruning waits for forwarding,
     * so on a full disk a link must do. */
    return write_copy(reader, size, path->text, err) ||
           (errno == ENOSPC && entry->codec == CODEC_NONE && file_remove(path->text, err) &&
            link(file.path.text, path->text) == 0);
}

bool store_mark_forwarded(struct store *store, const struct catalog_entry *entry, struct error *err)
{
    struct catalog_entry now;
    HOLD(&store->archive.changing);
    if (!catalog_find(store->archive.catalog, entry->name, &now) || now.length != entry->length ||
        now.content_digest != entry->content_digest)
        return true;
    now.flags |= ENTRY_FORWARDED;
    return catalog_put(store->archive.catalog, &now, 1, err);
}
