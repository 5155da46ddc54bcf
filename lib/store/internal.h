/* What the files of lib/store share. Locks are taken in this order: draining, archive.changing,
 * amending, mutex. Only the last is never held across I/O. */
#pragma once

#include <stdatomic.h>

#include "store/store.h"

/* How often a reader starts over when WAL moves under it. */
#define STORE_TRIES 8
/* A busy daemon can move a small ring on during several surveys in a row. */
#define SURVEY_TRIES 100

struct store {
    struct path directory;
    struct store_options options; /* its strings are not kept */
    int lock_fd;
    struct archive archive;
    bool archive_is_volatile;

    struct ring *_Atomic ring; /* set once, when the cluster becomes known */
    struct ring_paths wanted_paths;
    enum persist probed_persist;
    const char *probed_warning;
    atomic_bool cut_short;
    struct error unrecovered; /* why a writable ring is still RING_OPENED */

    pthread_mutex_t draining; /* one drain, move or recovery at a time */
    lsn_t verified;           /* under draining: the ring's records were re-read up to here */

    pthread_mutex_t amending;
    bool control_unsure; /* under amending: a write failed, so the file may be old or new */
    pthread_mutex_t mutex;
    struct control control;
    struct compression compression;
    uint64_t pushed_set_aside;           /* while the archive's count is still this... */
    uint32_t pushed_timeline;            /* ...the last pushed segment... */
    struct decoder_state pushed_decoder; /* ...and the record that it left open */
};

/* Where a file's content lies. */
struct store_place {
    struct wal_name name;
    struct store_file_info info;
    bool in_ring;
    struct ring_view view;
    struct archive_file file; /* unless it is in the ring, or has no length */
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
/* The ring's view. Until a ring has held WAL, it is vacant at the end of the ring before. Take it
 * before looking in the catalog, because WAL moves from the ring to the archive. */
bool store_view(struct store *store, struct ring_view *view, struct error *err);
/* Catches a read-only store up with the daemon, after ERROR_MOVED. */
bool store_refresh(struct store *store, struct error *err);

/* ring_setup.c */
/* Tries the configured paths that the store does not use yet. */
bool store_check_ring_paths(struct store *store, struct error *err);
bool store_open_ring(struct store *store, struct error *err);
/* Recovers the opened ring, and brings it in line with the settings. */
bool store_prepare_ring(struct store *store, struct error *err);
bool store_create_ring(struct store *store, struct error *err);

/* recover.c: the caller holds draining, or is opening the store. */
bool store_recover_ring(struct store *store, struct error *err);

/* health.c: takes note of unsafe shutdowns since this ring was last opened. */
bool store_compare_shutdowns(struct store *store, struct ring *ring, struct error *err);

/* locate.c */
struct store_place store_place_of(const struct cluster_identity *cluster,
                                  const struct archive_file *file);
/* The segment's checked bytes in the ring or in a provisional file, if it has any. */
bool store_locate_streamed(struct store *store, const struct ring_view *view, struct wal_name name,
                           struct store_place *place);
/* Whether the ring or a provisional file may have part of the segment. It reads nothing. */
bool store_may_be_streamed(struct store *store, struct wal_name name);
/* The best copy, without regard to gaps. */
bool store_locate(struct store *store, struct wal_name name, struct store_place *place,
                  struct error *err);
/* The archive's last file of WAL on the highest timeline up to this one. */
bool store_last_archived(struct store *store, uint32_t timeline, struct catalog_entry *entry);

/* read.c */
bool store_open_place(struct store *store, const struct store_place *place,
                      struct store_file **file, struct error *err);
/* Opens the best copy, without regard to gaps. */
bool store_open_file(struct store *store, struct wal_name name, struct store_file **file,
                     struct error *err);
bool store_file_skip(struct store_file *file, uint64_t size, struct error *err);
/* Whether the shorter of the two is a prefix of the other. */
bool store_places_agree(struct store *store, const struct store_place *a,
                        const struct store_place *b, bool *agree, struct error *err);
/* After ERROR_MOVED, counts a try and says whether to make another. */
bool store_should_retry(struct store *store, int *tries, struct error *err);

/* lineage.c */
bool store_read_history(struct store_file *file, uint32_t timeline, struct wal_history *history,
                        struct error *err);
/* Opens a segment that has this lineage's WAL from its start up to the end given. */
bool store_open_lineage(struct store *store, const struct wal_history *history, lsn_t end,
                        struct store_file **file, struct error *err);
/* Checks a segment from a cursor at its start, and leaves the cursor where its WAL ends. */
bool store_check_file(struct store *store, struct store_file *file, uint32_t timeline,
                      struct decoder_state *decoder, struct error *err);
/* What a checker knows at a segment's start, from the whole segment before it if that is stored. */
bool store_decoder_before(struct store *store, const struct wal_history *history, lsn_t start,
                          struct decoder_state *decoder, struct error *err);

/* push.c: checks and stages a history file or a backup history file. */
bool store_stage_text(struct store *store, struct wal_name name, const char *text, size_t size,
                      struct archive_file *staged, struct error *err);

/* strays.c: fails for a pushed file that would lead restores away from the primary's WAL. */
bool store_admit(struct store *store, struct archive_file *staged, uint32_t live_timeline,
                 struct error *err);

/* install.c: decides between rival copies, for drain, backlog and push alike. */
bool store_install(struct store *store, struct archive_file *staged, struct error *err);

/* drain.c: moves all that is checked to the archive, and leaves the ring vacant. The caller is the
 * ring's writer, and holds draining. */
bool store_archive_all(struct store *store, struct error *err);
