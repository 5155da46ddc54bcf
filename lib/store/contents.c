#include "store/contents.h"

#include "store/internal.h"

static bool describe(struct snapshot *snapshot, struct store_contents *contents, struct error *err)
{
    const struct cluster_identity *cluster = &snapshot->cluster;
    const struct ring_view *ring = &snapshot->ring;
    if (!snapshot_know_end(snapshot, err))
        return false;
    *contents = (struct store_contents){.control = snapshot->control, .timeline = ring->timeline};
    if (!ring_is_empty(ring->phase)) {
        contents->from = segment_start(cluster, ring->base.position);
        contents->to = snapshot_ring_end(snapshot);
    }
    while (contents->from > 0 &&
           listing_find(snapshot->listing,
                        wal_name_at(cluster, ring->timeline, contents->from - 1, WAL_PROVISIONAL)))
        contents->from -= cluster->segment_size;
    contents->listing = TAKE(snapshot->listing);
    return true;
}

bool store_contents(struct store *store, struct store_contents *contents, struct error *err)
{
    return ON_SNAPSHOT(store, snapshot, describe(without_tail(snapshot), contents, err), err);
}

void store_contents_release(struct store_contents *contents)
{
    listing_release(&contents->listing);
}

bool store_open_held(struct store *store, struct wal_name name, struct store_file **file,
                     struct error *err)
{
    struct stored_copy copy;
    return ON_SNAPSHOT(store, snapshot,
                       find_copy(without_tail(snapshot), name, &copy, err) &&
                           open_copy(store, &copy, file, err),
                       err);
}

bool store_check_listed(struct store *store, const struct catalog_entry *entry, struct path *path,
                        struct error *err)
{
    struct archive_file file = archive_listed(store->archive, *entry);
    AUTO_ARCHIVE_READER struct archive_reader *reader = NULL;
    *path = file.path;
    return archive_reader_open(&file, &reader, err) || store_blame_file(store, &file, err);
}

bool store_has_set_aside(struct store *store, uint32_t timeline)
{
    struct path path;
    struct error ignored;
    return archive_find_set_aside(store->archive, wal_history_name(timeline), &path, &ignored);
}
