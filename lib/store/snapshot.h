/* The store at one moment: its control file, its ring's positions and its archive's listing.
 * Every reader decides from one of these. A snapshot holds nothing back, so what it names may be
 * gone when it is read. That is ERROR_MOVED, and ON_SNAPSHOT then starts over with a new one. */
#pragma once

#include "store/store.h"

struct snapshot {
    struct store *store;
    struct control control;
    struct cluster_identity cluster;
    struct ring_view ring; /* until a ring has held WAL, empty at the end of the ring before */
    const struct listing *listing;
    bool flushed_only; /* set by a reader, which then finds nothing of the unflushed tail */
    int tries;
};

/* Where the ring's WAL ends for this reader. Without the tail, that may be inside a record. */
static inline lsn_t snapshot_ring_end(const struct snapshot *snapshot)
{
    const struct ring_view *ring = &snapshot->ring;
    return snapshot->flushed_only ? min_u64(ring->end, flushed_limit(ring->flushed)) : ring->end;
}

static inline struct snapshot *without_tail(struct snapshot *snapshot)
{
    snapshot->flushed_only = true;
    return snapshot;
}

#define AUTO_SNAPSHOT CLEANUP(snapshot_release)

struct snapshot snapshot_take(struct store *store);
void snapshot_release(struct snapshot *snapshot);
/* Makes ring.end the true end. A read-only store scans its ring for that, the first time. It fails
 * for a ring that could not be recovered. */
bool snapshot_know_end(struct snapshot *snapshot, struct error *err);
/* After ERROR_MOVED, takes a new one and says whether to try again. */
bool snapshot_renew(struct snapshot *snapshot, struct error *err);

/* Evaluates the attempt, in which the name points to a snapshot, until nothing moves under it. */
#define ON_SNAPSHOT(store, name, attempt, err)                                                     \
    ({                                                                                             \
        AUTO_SNAPSHOT struct snapshot current = snapshot_take(store);                              \
        struct snapshot *const(name) = &current;                                                   \
        bool done;                                                                                 \
        while (!(done = (attempt)) && snapshot_renew(name, err))                                   \
            continue;                                                                              \
        done;                                                                                      \
    })

/* ---- find.c ---- */

/* Where a file's content lies. */
struct stored_copy {
    bool exists;
    bool streamed; /* its bytes are the ring's, there or in a provisional file */
    bool in_ring;
    struct wal_name name;
    struct store_file_info info;
    struct ring_view view;    /* if it is streamed */
    struct archive_file file; /* unless it is in the ring */
};

static inline uint64_t copy_archived_digest(const struct stored_copy *copy)
{
    return copy->info.finished && !copy->streamed ? copy->file.entry.stored_digest : 0;
}

struct stored_copy copy_of_file(const struct cluster_identity *cluster,
                                const struct archive_file *file);
/* The segment's checked bytes that have yet to be installed in the archive. */
struct stored_copy find_streamed(const struct snapshot *snapshot, struct wal_name name);
/* Whether there may be any, however far the ring's end is. */
bool may_be_streamed(const struct snapshot *snapshot, struct wal_name name);
/* The best copy under this name, if there is one. */
bool find_copy(struct snapshot *snapshot, struct wal_name name, struct stored_copy *copy,
               struct error *err);
/* The copy, under any timeline's name, with a history's WAL from a segment's start up to this end.
 * Failing that, the one with the most of it. */
bool find_wal(struct snapshot *snapshot, const struct wal_history *history, lsn_t end,
              struct stored_copy *copy, struct error *err);

/* ---- read.c ---- */

/* Checks the copy. ERROR_ABSENT if it does not exist. */
bool open_copy(struct store *store, const struct stored_copy *copy, struct store_file **file,
               struct error *err);
/* Whether the shorter of two copies of a segment is a prefix of the other. */
bool copies_agree(struct store *store, const struct stored_copy *a, const struct stored_copy *b,
                  bool *agree, struct error *err);

/* ---- history.c ---- */

bool read_history(struct store *store, const struct stored_copy *copy, struct wal_history *history,
                  struct error *err);
/* As store_history. */
bool snapshot_history(struct snapshot *snapshot, uint32_t timeline, struct wal_history *history,
                      struct error *err);
