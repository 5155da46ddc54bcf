/* Finds where a file's best copy lies. WAL moves one way, from the ring to a provisional file, a
 * partial one and a whole one. Looking in that order, a reader cannot miss it as it moves. */
#include "store/internal.h"

struct store_place store_place_of(const struct cluster_identity *cluster,
                                  const struct archive_file *file)
{
    struct wal_name name = file->entry.name;
    bool wal = wal_name_holds_wal(name);
    return (struct store_place){.name = wal ? wal_name_as(name, WAL_SEGMENT) : name,
                                .info = {.size = wal ? cluster->segment_size : file->entry.length,
                                         .length = file->entry.length,
                                         .finished = !wal || name.kind == WAL_SEGMENT},
                                .file = *file};
}

bool store_locate_streamed(struct store *store, const struct ring_view *view, struct wal_name name,
                           struct store_place *place)
{
    struct cluster_identity cluster = store_cluster(store);
    lsn_t start = wal_name_start(&cluster, name);
    struct catalog_entry entry;
    if (ring_is_empty(view->phase) || view->timeline != name.timeline || start >= view->end)
        return false;
    uint64_t length = min_u64(view->end - start, cluster.segment_size);
    *place =
        (struct store_place){.name = wal_name_as(name, WAL_SEGMENT),
                             .info = {cluster.segment_size, length, length == cluster.segment_size},
                             .in_ring = start >= view->base.position,
                             .view = *view};
    if (place->in_ring)
        return true;
    if (!catalog_find(store->archive.catalog, wal_name_as(name, WAL_PROVISIONAL), &entry))
        return false;
    place->file = archive_listed(&store->archive, entry);
    return true;
}

static bool locate_archived(struct store *store, struct wal_name name, struct store_place *place,
                            struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    struct archive_file file;
    if (!archive_find(&store->archive, &cluster, name, &file, err))
        return false;
    *place = store_place_of(&cluster, &file);
    return true;
}

bool store_may_be_streamed(struct store *store, struct wal_name name)
{
    struct cluster_identity cluster = store_cluster(store);
    struct ring *ring = store->ring;
    struct ring_view view = ring ? ring_view(ring) : (struct ring_view){0};
    struct catalog_entry entry;
    return (!ring_is_empty(view.phase) && view.timeline == name.timeline &&
            wal_name_start(&cluster, name) >= view.base.position) ||
           catalog_find(store->archive.catalog, wal_name_as(name, WAL_PROVISIONAL), &entry);
}

/* A listed segment that the ring has left behind needs no look at the ring's end. */
static bool locate_settled(struct store *store, struct wal_name name, struct store_place *place)
{
    struct cluster_identity cluster = store_cluster(store);
    struct catalog_entry entry;
    if (store_may_be_streamed(store, name) || !catalog_find(store->archive.catalog, name, &entry))
        return false;
    struct archive_file file = archive_listed(&store->archive, entry);
    *place = store_place_of(&cluster, &file);
    return true;
}

static bool locate_segment(struct store *store, struct wal_name name, struct store_place *place,
                           struct error *err)
{
    struct ring_view view;
    struct store_place streamed;
    struct store_place partial;
    struct error partial_error;
    if (locate_settled(store, name, place))
        return true;
    if (!store_view(store, &view, err))
        return false;
    bool has_streamed = store_locate_streamed(store, &view, name, &streamed);
    bool has_partial =
        locate_archived(store, wal_name_as(name, WAL_PARTIAL), &partial, &partial_error);

    if (!locate_archived(store, name, place, err)) {
        if (err->kind != ERROR_ABSENT)
            return false;
        if (!has_partial && partial_error.kind != ERROR_ABSENT) {
            *err = partial_error;
            return false;
        }
        if (!has_partial || partial.info.length == 0) {
            if (has_streamed)
                *place = streamed;
            return has_streamed;
        }
        *place = partial;
    }
    if (!has_streamed)
        return true;
    /* Acknowledged bytes win, unless the archive has the same and more. */
    bool longer = !streamed.info.finished &&
                  (place->info.finished || place->info.length > streamed.info.length);
    bool agree = false;
    if (longer && !store_places_agree(store, &streamed, place, &agree, err))
        return false;
    if (!agree)
        *place = streamed;
    return true;
}

bool store_locate(struct store *store, struct wal_name name, struct store_place *place,
                  struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    if (name.kind != WAL_HISTORY && !wal_name_fits(&cluster, name))
        return fail_as(err, ERROR_ABSENT, "\"%s\" is not a name that this cluster uses",
                       wal_name_format(name).text);
    if (name.kind == WAL_SEGMENT)
        return locate_segment(store, name, place, err);
    if (!locate_archived(store, name, place, err))
        return false;
    /* Asked for by its own name, a partial file is given as it was stored. */
    place->info.finished = true;
    return true;
}

bool store_last_archived(struct store *store, uint32_t timeline, struct catalog_entry *entry)
{
    struct wal_name name = CATALOG_END;
    name.timeline = timeline;
    for (; catalog_before(store->archive.catalog, name, entry); name = entry->name) {
        if (entry->name.kind == WAL_HISTORY)
            return false;
        if (entry->name.kind == WAL_SEGMENT ||
            (entry->name.kind == WAL_PARTIAL && entry->length > 0))
            return true;
    }
    return false;
}
