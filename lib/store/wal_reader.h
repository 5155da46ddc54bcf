/* Reads one timeline as a standby does: through the archive and the ring, up to what is durable,
 * checked and flushed by the primary, and no further than where a later timeline leaves it. It
 * holds nothing back. */
#pragma once

#include "store/store.h"

struct wal_reader_state {
    lsn_t position;
    lsn_t available;        /* the end of the timeline's WAL at the latest look */
    uint32_t next_timeline; /* 0 while the timeline is the newest */
    lsn_t switch_point;     /* where the next one begins, else UINT64_MAX; may be behind position */
};

/* It belongs to one thread. */
struct wal_reader;
#define AUTO_WAL_READER CLEANUP(wal_reader_close)

/* ERROR_CONFLICT unless the timeline is the newest or one of its ancestors. */
bool wal_reader_open(struct store *store, uint32_t timeline, lsn_t position,
                     struct wal_reader **reader, struct error *err);
/* Gets nothing if the WAL has yet to arrive, and is ERROR_GAP if it never will. A read ends at a
 * record's end or a page's, so the size must be at least a page. */
bool wal_reader_read(struct wal_reader *reader, void *data, size_t size, size_t *got,
                     struct error *err);
struct wal_reader_state wal_reader_state(const struct wal_reader *reader);
void wal_reader_close(struct wal_reader **reader);
