#include "store/read_ahead.h"

static void *open_next(void *context)
{
    struct read_ahead *ahead = context;
    struct error ignored;
    open_copy(ahead->store, &ahead->copy, &ahead->file, &ignored);
    return NULL;
}

void read_ahead_start(struct read_ahead *ahead, const struct snapshot *snapshot,
                      struct wal_name name)
{
    const struct catalog_entry *entry = listing_find(snapshot->listing, name);
    read_ahead_close(ahead);
    if (!entry)
        return;
    struct archive_file file = archive_listed(snapshot->store->archive, *entry);
    ahead->copy = copy_of_file(&snapshot->cluster, &file);
    ahead->store = snapshot->store;
    if (pthread_create(&ahead->thread, NULL, open_next, ahead) != 0)
        ahead->store = NULL;
}

static struct store_file *finish(struct read_ahead *ahead)
{
    if (ahead->store)
        pthread_join(ahead->thread, NULL);
    ahead->store = NULL;
    return TAKE(ahead->file);
}

bool read_ahead_open(struct read_ahead *ahead, struct store *store, const struct stored_copy *copy,
                     struct store_file **file, struct error *err)
{
    AUTO_STORE_FILE struct store_file *ready = finish(ahead);
    if (!ready || copy->streamed || !copy->info.finished ||
        copy->file.entry.checksum != ahead->copy.file.entry.checksum)
        return open_copy(store, copy, file, err);
    *file = TAKE(ready);
    return true;
}

void read_ahead_close(struct read_ahead *ahead)
{
    struct store_file *unused = finish(ahead);
    store_file_close(&unused);
}
