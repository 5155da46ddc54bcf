/* What the files of lib/store share. Locks are taken in this order: pruning, draining, the
 * archive's own, amending, mutex. All but the last may be held across I/O. */
#pragma once

#include "store/damage.h"
#include "store/inventory.h"
#include "store/snapshot.h"

struct store {
    struct path directory;
    struct store_options options; /* its strings are not kept */
    int lock_fd;
    struct archive *archive;
    const char *archive_warning; /* why it does not survive a power cut, or NULL */
    atomic_bool rescanned;       /* since the store was opened */

    struct ring *_Atomic ring; /* set once, when the cluster becomes known */
    struct ring_paths wanted_paths;
    enum persist probed_persist;
    const char *probed_warning;
    atomic_bool cut_short;
    atomic_bool repaired;
    bool ring_given_up;
    struct error unrecovered; /* why a writable ring is still RING_OPENED */

    pthread_mutex_t draining; /* one drain, move or recovery at a time */
    lsn_t verified;           /* under draining: the ring's records were re-read up to here */

    /* Shared by those who prune. Whoever adds WAL before the oldest has it alone. */
    pthread_rwlock_t pruning;

    _Atomic lsn_t skip_limit; /* see store_limit_skipping */

    pthread_mutex_t damage_mutex; /* no other lock is taken under it */
    struct damaged_files damaged;
    _Atomic uint64_t damage_count;

    pthread_mutex_t amending;
    bool control_unsure; /* under amending: a write failed, so the file may be old or new */
    pthread_mutex_t mutex;
    struct control control;
    struct compression compression;

    /* Where the last pushed segment ended. It holds until another file is set aside. */
    uint32_t pushed_timeline;
    struct decoder_state pushed_decoder;
    uint64_t pushed_set_aside; /* archive_set_aside_count at that time */
};

void store_notify(struct store *store, const struct error *what);
struct control store_control(struct store *store);
struct compression store_compression(struct store *store);
/* The caller holds amending. */
bool store_replace_control(struct store *store, struct control *control, struct error *err);
/* Ties an empty store to a cluster, or fails if it belongs to another. */
bool store_bind(struct store *store, const struct cluster_identity *cluster, struct error *err);
/* Fails for a retired store. */
bool store_is_open_to_wal(struct store *store, struct error *err);
/* Has the ring recovered if the error is damage. Always false. */
bool store_blame_ring(struct store *store, const struct error *err);
/* Notes the file if the error is damage. If it was only replaced or pruned meanwhile, the error
 * becomes ERROR_MOVED. Always false. */
bool store_blame_file(struct store *store, const struct archive_file *file, struct error *err);
/* False unless the catalog lists the name. */
bool store_find_listed(struct store *store, struct wal_name name, struct archive_file *file);
bool store_install(struct store *store, struct archive_file *staged, struct error *err);

/* snapshot.c: these catch a read-only store up with the daemon. */
bool store_reload_listing(struct store *store, struct error *err);
bool store_reload_control(struct store *store, struct error *err);

/* ring_open.c */
bool ring_paths_include(const struct ring_paths *paths, const char *path);
struct ring_paths store_recorded_ring_paths(const struct store *store);
bool store_record_ring_paths(struct store *store, const struct ring_paths *paths,
                             uint64_t generation, struct error *err);
/* Tries the configured paths that the store does not use yet. */
bool store_check_ring_paths(struct store *store, struct error *err);
bool store_open_ring(struct store *store, struct error *err);
bool store_create_ring(struct store *store, struct error *err);

/* ring_prepare.c: recovers the opened ring, and brings it in line with the settings. */
bool store_prepare_ring(struct store *store, struct error *err);

/* recover.c: the caller holds draining, or is opening the store. */
bool store_recover_ring(struct store *store, struct error *err);
/* The part of that which empties the ring, and so waits while there is an unflushed tail. */
bool store_clear_listed_blocks(struct store *store, struct error *err);
/* Sets aside the segments of a range, which begins with one. */
bool set_aside_range(struct store *store, struct ring_range range, struct error *err);

/* tail.c: as in store/tail.h, for a caller that holds draining. */
bool release_tail(struct store *store, lsn_t lsn, struct error *err);
bool release_pushed(struct store *store, struct error *err);

/* health.c: takes note of unsafe shutdowns since this ring was last opened. */
bool store_compare_shutdowns(struct store *store, struct ring *ring, struct error *err);

/* abandoned.c */
/* Takes back the dismissals of timelines that are no longer fenced. */
void forget_dismissals(struct control *control);
/* Where the first tail that is a loss starts, or UINT64_MAX. */
lsn_t oldest_abandoned(const struct control *control);

/* inventory.c */
bool snapshot_inventory(struct snapshot *snapshot, enum inventory_basis basis,
                        struct inventory *inventory, struct error *err);

/* losses.c: these add to the losses of an inventory that has its ranges. */
bool find_missing_end(const struct snapshot *snapshot, uint32_t timeline,
                      struct inventory *inventory, struct error *err);
bool find_recorded_losses(struct snapshot *snapshot, struct inventory *inventory,
                          struct error *err);
bool find_gaps(const struct snapshot *snapshot, const struct wal_history *history,
               struct inventory *inventory, struct error *err);

/* stored_wal.c */
/* Opens a segment that has this history's WAL from its start up to the end, or is ERROR_ABSENT. */
bool store_open_wal(struct store *store, const struct wal_history *history, lsn_t end,
                    struct store_file **file, struct error *err);
/* Checks a segment from a decoder at its start, and leaves the decoder where its WAL ends. */
bool store_check_file(struct store *store, struct store_file *file, uint32_t timeline,
                      struct decoder_state *decoder, struct error *err);
/* The decoder's state at a segment's start, from the whole segment before it if that is stored. */
bool store_decoder_before(struct store *store, const struct wal_history *history, lsn_t start,
                          struct decoder_state *decoder, struct error *err);

/* history.c: ERROR_DAMAGE unless the text is fit to be stored as this timeline's file. */
bool check_history_text(uint32_t timeline, const char *text, size_t size, struct error *err);

/* push.c: checks and stages a history file or a backup history file. */
bool store_stage_text(struct store *store, struct wal_name name, const char *text, size_t size,
                      struct archive_file *staged, struct error *err);

/* foreign_timelines.c */
/* Fails for a pushed file that would lead restores away from the primary's WAL. */
bool admit_timeline(struct snapshot *snapshot, struct archive_file *staged, uint32_t live_timeline,
                    struct error *err);
/* Sets aside a pushed timeline that has the number of the primary's, and another history. */
bool store_set_aside_namesake(struct store *store, uint32_t timeline, struct error *err);
bool snapshot_wal_end(struct snapshot *snapshot, struct store_wal_end *end, struct error *err);

/* rivals.c */
/* Records the WAL that a pushed file shows to be abandoned. Fails if its timeline was set aside. */
bool admit_without_stream(struct snapshot *snapshot, const struct archive_file *staged,
                          struct error *err);
/* The first timeline after this one, unless pmwal has streamed the newest; else 0. */
uint32_t rival_after(const struct listing *listing, uint32_t timeline);

/* drain.c: the caller is the ring's writer, and holds draining. */
/* Moves the segments that are finished and flushed to the archive. */
bool drain_finished_all(struct store *store, struct error *err);
/* Moves all that is checked, and leaves the ring empty. That releases an unflushed tail. */
bool store_archive_all(struct store *store, struct error *err);
