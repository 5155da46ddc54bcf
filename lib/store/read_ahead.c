#include "store/read_ahead.h"

static void *open_next(void *context)
{
    struct read_ahead *ahead = context;
    struct error ignored;
    store_open_place(ahead->store, &ahead->place, &ahead->file, &ignored);
    return NULL;
}

static bool is_listed_and_whole(const struct store_place *place)
{
    return !place->in_ring && place->file.listed && place->file.entry.name.kind == WAL_SEGMENT;
}

void read_ahead_start(struct read_ahead *ahead, struct store *store, struct wal_name name)
{
    struct catalog_entry entry;
    struct cluster_identity cluster = store_cluster(store);
    read_ahead_close(ahead);
    if (!catalog_find(store->archive.catalog, name, &entry))
        return;
    struct archive_file file = archive_listed(&store->archive, entry);
    ahead->place = store_place_of(&cluster, &file);
    ahead->store = store;
    if (pthread_create(&ahead->thread, NULL, open_next, ahead) != 0)
        ahead->store = NULL;
}

static void join(struct read_ahead *ahead)
{
    if (ahead->store)
        pthread_join(ahead->thread, NULL);
    ahead->store = NULL;
}

bool read_ahead_open(struct read_ahead *ahead, struct store *store, const struct store_place *place,
                     struct store_file **file, struct error *err)
{
    join(ahead);
    if (ahead->file && is_listed_and_whole(place) &&
        strcmp(place->file.path.text, ahead->place.file.path.text) == 0 &&
        place->file.entry.stored_digest == ahead->place.file.entry.stored_digest) {
        *file = TAKE(ahead->file);
        return true;
    }
    store_file_close(&ahead->file);
    return store_open_place(store, place, file, err);
}

void read_ahead_close(struct read_ahead *ahead)
{
    join(ahead);
    store_file_close(&ahead->file);
}
