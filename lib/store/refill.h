/* A file that comes from another store, to fill in or repair this one. Several may be received at
 * once, each on its own thread. A segment's records are checked as it arrives; those that cross
 * into its neighbours are checked afterwards, in order.
 *
 * Valid WAL that links up may still be of another history. The caller rules that out. */
#pragma once

#include "store/store.h"

struct refill;
#define AUTO_REFILL CLEANUP(refill_close)

/* It takes the file's first `limit` bytes. The rest of a segment becomes zeros. */
bool refill_open(struct store *store, struct wal_name name, uint64_t limit, struct refill **refill,
                 struct error *err);
bool refill_add(struct refill *refill, const void *data, size_t size, struct error *err);
/* Fails if bytes are missing. The time is when the file was first stored, or 0 for now. */
bool refill_finish(struct refill *refill, int64_t time, struct error *err);
/* Removes the file, unless it was installed. */
void refill_close(struct refill **refill);

/* ---- The rest need refill_finish ---- */

const struct catalog_entry *refill_entry(const struct refill *refill);
struct last_record refill_last_record(const struct refill *refill);

/* Checks that a segment goes on from the one before it. With NULL, that is the stored one, if the
 * store has it. */
bool refill_check_start(struct refill *refill, const struct refill *previous,
                        const struct wal_history *history, struct error *err);
/* Checks that the WAL after a segment goes on from it: the later segments that wait to be
 * installed, newest first, and then the stored ones. */
bool refill_check_end(const struct refill *refill, struct refill *const *later, size_t count,
                      const struct wal_history *history, struct error *err);
/* Whether no record ends in it, so that it leaves its neighbours' record unchecked. */
bool refill_is_inside_record(const struct refill *refill);

/* Installs a segment as if it was pushed, so it replaces no stored byte. */
bool refill_install(struct refill *refill, const struct wal_history *history, struct error *err);
/* The same, unless the segment after it has been pruned. That would leave a gap, and is
 * ERROR_ABSENT. */
bool refill_prepend(struct refill *refill, const struct wal_history *history, struct error *err);
/* Replaces a damaged file. ERROR_CONFLICT unless this is the very content that was stored. */
bool refill_repair(struct refill *refill, const struct catalog_entry *damaged, struct error *err);
