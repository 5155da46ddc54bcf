/* What the files of lib/archive share. */
#pragma once

#include "archive/catalog.h"
#include "archive/rescan.h"

/* See reserve.h. */
struct reserve {
    atomic_bool kept;
    pthread_mutex_t mutex; /* held across I/O; it comes after the archive's lock */
    uint32_t segment_size; /* 0 until there is one to keep */
    uint64_t largest;      /* that the file has been */
};

struct archive {
    struct path directory;
    struct catalog *catalog;
    void (*notice)(const struct error *what);
    pthread_mutex_t lock; /* held, across I/O, by whoever names, lists or removes files */
    _Atomic uint64_t temporaries;
    _Atomic uint64_t set_aside;
    struct reserve reserve;
};

/* archive.c, for the holder of the lock. */

/* Makes a staged or unlisted file the durable holder of its name, with one write to the catalog.
 * That write also unlists the file that it outdates under another name, which may be NULL. */
bool place_file(struct archive *archive, struct archive_file *file,
                const struct archive_file *outdated, struct error *err);
/* catalog_put, for changes that lead to free space. */
bool put_with_reserve(struct archive *archive, const struct catalog_entry *entries, size_t count,
                      struct error *err);
bool unlist_file(struct archive *archive, struct catalog_entry entry, struct error *err);

/* set_aside.c, for the holder of the lock: unlists a file, moves it, and sets its path. */
bool move_aside(struct archive *archive, struct archive_file *file, struct error *err);

/* reader.c: whether a longer partial file has taken a listed one's path. It then describes that. */
bool notice_growth(struct archive_file *file);

/* rescan.c: examines some of the files, on several threads, and counts the rejected ones. */
bool examine_files(struct archive *archive, const struct cluster_identity *cluster,
                   struct unlisted_files *files, size_t first, size_t count,
                   const struct progress *progress, struct rescan_result *result,
                   struct error *err);
