/* The archived files that were found damaged or missing since the store was opened, and what is
 * left of WAL that was damaged in the ring. Any thread may call these. */
#pragma once

#include "store/store.h"

struct damaged_files {
    ARRAY_MEMBERS(struct catalog_entry);
};

void store_note_damage(struct store *store, struct wal_name name);
/* Notes each listed file that is not there. It reads none of them. */
void store_note_missing(struct store *store);
/* Rises with each file that is noted. It takes no lock. */
uint64_t store_damage_count(const struct store *store);
/* In the catalog's order. It forgets those that have been pruned or replaced since. */
bool store_damaged_files(struct store *store, struct damaged_files *files, struct error *err);

/* Reads, within one segment, the unchecked bytes that recovery took out of a damaged ring.
 * ERROR_ABSENT if there are none. */
bool store_read_salvage(struct store *store, uint32_t timeline, lsn_t lsn, void *data, size_t size,
                        struct error *err);
