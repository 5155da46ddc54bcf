/* The archive's finished files that forward_command has not taken yet. The catalog remembers. */
#pragma once

#include "store/store.h"

struct forward_queue {
    uint64_t files;
    uint64_t bytes;     /* as stored */
    uint64_t wal_bytes; /* in those, and in the ring */
    /* When the longest waiting was stored. Without one, when the last segment was, since the ring's
     * WAL came after that. Else 0. */
    int64_t oldest_time;
    struct catalog_entry next; /* the first in the order in which PostgreSQL archives */
};

/* Counts at most this many files. The time that it takes does not grow with those forwarded. */
bool store_forward_queue(struct store *store, uint64_t limit, struct forward_queue *queue,
                         struct error *err);
/* Writes a checked, uncompressed copy under the file's PostgreSQL name. The path holds only that
 * copy until store_clear_export. One thread at a time may export. */
bool store_export(struct store *store, const struct catalog_entry *entry, struct path *path,
                  struct error *err);
bool store_clear_export(struct store *store, struct error *err);
/* Does nothing if other content has taken the name meanwhile. */
bool store_mark_forwarded(struct store *store, const struct catalog_entry *entry,
                          struct error *err);
