#include "store/tail.h"

#include "store/internal.h"

struct flush_point store_flushed(const struct store *store)
{
    return store->ring ? ring_flushed(store->ring) : (struct flush_point){0};
}

bool store_begin_run(struct store *store, struct flush_point flushed, struct error *err)
{
    return ring_set_flushed(store->ring, flushed, err);
}

void store_note_flushed(struct store *store, lsn_t lsn)
{
    ring_note_flushed(store->ring, lsn);
}

static bool has_tail_before(struct store *store, lsn_t lsn)
{
    struct ring_view view = store->ring ? ring_view(store->ring) : (struct ring_view){0};
    return flushed_limit(view.flushed) < min_u64(lsn, view.end);
}

bool release_tail(struct store *store, lsn_t lsn, struct error *err)
{
    if (!has_tail_before(store, lsn))
        return true;
    struct ring_view view = ring_view(store->ring);
    struct flush_point raised = {view.flushed.run, min_u64(lsn, view.end)};
    return ring_set_flushed(store->ring, raised, err);
}

/* With nothing to do, it does not wait for a slow archive. */
bool store_release_tail(struct store *store, lsn_t lsn, struct error *err)
{
    if (!has_tail_before(store, lsn))
        return true;
    HOLD(&store->draining);
    return release_tail(store, lsn, err);
}

static bool find_pushed_end(struct snapshot *snapshot, lsn_t *end, struct error *err)
{
    const struct cluster_identity *cluster = &snapshot->cluster;
    const struct ring_view *ring = &snapshot->ring;
    for (*end = flushed_limit(ring->flushed); *end < ring->end; *end = segment_end(cluster, *end)) {
        struct wal_name name = wal_name_at(cluster, ring->timeline, *end, WAL_SEGMENT);
        const struct catalog_entry *entry = listing_find(snapshot->listing, name);
        if (!entry)
            break;
        struct archive_file file = archive_listed(snapshot->store->archive, *entry);
        struct stored_copy pushed = copy_of_file(cluster, &file);
        struct stored_copy streamed = find_streamed(snapshot, name);
        bool agree = false;
        if (!copies_agree(snapshot->store, &streamed, &pushed, &agree, err))
            return err->kind == ERROR_DAMAGE;
        if (!agree)
            break;
    }
    return true;
}

bool release_pushed(struct store *store, struct error *err)
{
    lsn_t end;
    return ON_SNAPSHOT(store, snapshot, find_pushed_end(snapshot, &end, err), err) &&
           release_tail(store, end, err);
}

bool store_release_pushed(struct store *store, struct error *err)
{
    lsn_t end;
    return ON_SNAPSHOT(store, snapshot, find_pushed_end(snapshot, &end, err), err) &&
           store_release_tail(store, end, err);
}
