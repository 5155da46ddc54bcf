/* Finds the best copy of a file. WAL moves one way: from the ring to a provisional file, a partial
 * one and a whole one. Unlisted files are looked for in that order too, so none is missed. */
#include "store/internal.h"

struct stored_copy copy_of_file(const struct cluster_identity *cluster,
                                const struct archive_file *file)
{
    struct wal_name name = file->entry.name;
    bool wal = wal_name_holds_wal(name);
    return (struct stored_copy){.exists = true,
                                .name = wal ? wal_name_as(name, WAL_SEGMENT) : name,
                                .info = {.size = wal ? cluster->segment_size : file->entry.length,
                                         .length = file->entry.length,
                                         .finished = !wal || name.kind == WAL_SEGMENT},
                                .file = *file};
}

bool may_be_streamed(const struct snapshot *snapshot, struct wal_name name)
{
    const struct ring_view *ring = &snapshot->ring;
    return !ring_is_empty(ring->phase) && ring->timeline == name.timeline &&
           (wal_name_start(&snapshot->cluster, name) >= ring->base.position ||
            listing_find(snapshot->listing, wal_name_as(name, WAL_PROVISIONAL)));
}

struct stored_copy find_streamed(const struct snapshot *snapshot, struct wal_name name)
{
    uint64_t size = snapshot->cluster.segment_size;
    lsn_t start = wal_name_start(&snapshot->cluster, name);
    struct stored_copy copy = {.name = wal_name_as(name, WAL_SEGMENT), .view = snapshot->ring};
    if (!may_be_streamed(snapshot, name) || start >= snapshot_ring_end(snapshot))
        return copy;
    uint64_t length = min_u64(snapshot_ring_end(snapshot) - start, size);
    copy.exists = copy.streamed = true;
    copy.info = (struct store_file_info){size, length, length == size};
    copy.in_ring = start >= snapshot->ring.base.position;
    if (!copy.in_ring)
        copy.file =
            archive_listed(snapshot->store->archive,
                           *listing_find(snapshot->listing, wal_name_as(name, WAL_PROVISIONAL)));
    return copy;
}

static bool find_archived(const struct snapshot *snapshot, struct wal_name name,
                          struct stored_copy *copy, struct error *err)
{
    struct archive_file file;
    *copy = (struct stored_copy){.name = name};
    if (!archive_find(snapshot->store->archive, snapshot->listing, &snapshot->cluster, name, &file,
                      err))
        return err->kind == ERROR_ABSENT;
    *copy = copy_of_file(&snapshot->cluster, &file);
    return true;
}

/* The first copy stays, unless the second has the same bytes and more. */
static bool prefer_longer(struct store *store, struct stored_copy *first,
                          const struct stored_copy *second, struct error *err)
{
    bool better = second->exists && !first->exists;
    if (first->exists && store_file_held(&second->info) > store_file_held(&first->info) &&
        !copies_agree(store, first, second, &better, err))
        return false;
    if (better)
        *first = *second;
    return true;
}

static bool find_segment(struct snapshot *snapshot, struct wal_name name, struct stored_copy *copy,
                         struct error *err)
{
    struct stored_copy partial;
    struct stored_copy archived;
    struct error partial_error;
    /* A listed segment that the ring has left behind is served whatever the ring's end. */
    if (listing_find(snapshot->listing, name) && !may_be_streamed(snapshot, name))
        return find_archived(snapshot, name, copy, err);
    if (!snapshot_know_end(snapshot, err))
        return false;
    bool readable =
        find_archived(snapshot, wal_name_as(name, WAL_PARTIAL), &partial, &partial_error);
    if (!find_archived(snapshot, name, &archived, err))
        return false;
    if (!archived.exists && !readable) {
        *err = partial_error;
        return false;
    }
    if (!archived.exists && partial.info.length > 0)
        archived = partial;
    /* Streamed bytes come first, since they may have been acknowledged. */
    *copy = find_streamed(snapshot, name);
    return prefer_longer(snapshot->store, copy, &archived, err);
}

bool find_copy(struct snapshot *snapshot, struct wal_name name, struct stored_copy *copy,
               struct error *err)
{
    *copy = (struct stored_copy){.name = name};
    if (name.kind != WAL_HISTORY && !wal_name_fits(&snapshot->cluster, name))
        return true;
    if (name.kind == WAL_SEGMENT)
        return find_segment(snapshot, name, copy, err);
    if (!find_archived(snapshot, name, copy, err))
        return false;
    /* Asked for by its own name, a partial file is given as it was stored. */
    copy->info.finished = copy->exists;
    return true;
}

/* A timeline's first segment begins with its parent's bytes. So a later timeline's file may stand
 * in for the one that wrote the end, and an earlier one's for the part before its switchpoint. */
bool find_wal(struct snapshot *snapshot, const struct wal_history *history, lsn_t end,
              struct stored_copy *copy, struct error *err)
{
    const struct cluster_identity *cluster = &snapshot->cluster;
    const struct wal_branch *writer = wal_history_at(history, end - 1);
    const struct wal_branch *newest = wal_history_at(history, segment_end(cluster, end - 1) - 1);
    lsn_t start = segment_start(cluster, end - 1);
    struct stored_copy other;
    for (const struct wal_branch *branch = writer; branch <= newest; branch++) {
        if (!find_copy(snapshot, wal_name_at(cluster, branch->timeline, start, WAL_SEGMENT), &other,
                       err))
            return false;
        bool enough = start + store_file_held(&other.info) >= end;
        if (enough || branch == writer)
            *copy = other;
        if (enough)
            return true;
    }
    for (const struct wal_branch *child = writer;
         child > history->branches && child->begin >= start &&
         (!copy->exists || start + copy->info.length < child->begin);
         child--) {
        if (!find_copy(snapshot, wal_name_at(cluster, child[-1].timeline, start, WAL_SEGMENT),
                       &other, err))
            return false;
        other.info.length = min_u64(other.info.length, child->begin - start);
        other.info.finished = false;
        if (!prefer_longer(snapshot->store, copy, &other, err))
            return false;
    }
    return true;
}
