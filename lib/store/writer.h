/* The WAL writer: where a store ends, how it takes WAL, and how its ring moves to another place.
 * The functions that write to the ring, or move it, are for its one writer. */
#pragma once

#include "store/store.h"

struct store_end {
    uint32_t timeline;       /* 0 if the store has no WAL */
    struct last_record last; /* the last whole record */
    lsn_t resume;            /* the first byte that the store needs */
    lsn_t lost_end;
    struct flush_point flushed;
};

/* Ties the store to the cluster, and gives it a sound ring. */
bool store_attach(struct store *store, const struct cluster_identity *cluster, struct error *err);

/* The last durable, checked record. Zeros without a ring. */
struct last_record store_last_record(const struct store *store);
/* Where the next byte goes. This and the next five need store_attach and store_resume first. */
lsn_t store_insert_position(const struct store *store);
uint64_t store_ring_room(const struct store *store);
uint64_t store_ring_capacity(const struct store *store);
bool store_ring_is_mapped(const struct store *store);
/* Checks and writes the next bytes, which must fit. After a failure, attach and resume again. */
bool store_append(struct store *store, const void *data, size_t size, struct error *err);
/* Makes all that was appended durable. It takes no lock. */
bool store_commit(struct store *store, struct error *err);
/* Records the ring's end if it has moved. On a block device a commit does not. */
bool store_record_end(struct store *store, struct error *err);

/* A read-only store whose ring has never held WAL goes by the listed files alone. */
bool store_end(struct store *store, struct store_end *end, struct error *err);
/* Reads stored WAL along one history. ERROR_ABSENT if some of it is not stored. */
bool store_read_wal(struct store *store, const struct wal_history *history, lsn_t lsn, void *data,
                    size_t size, struct error *err);
/* The last whole record of a timeline before a segment's start. Its start is 0 if none is known. */
bool store_last_record_before(struct store *store, uint32_t timeline, lsn_t start,
                              struct last_record *last, struct error *err);
/* Stores a history file that the primary sent. If a pushed one differs, that timeline's files are
 * set aside. If one from an earlier primary does, this is ERROR_CONFLICT. */
bool store_put_history(struct store *store, uint32_t timeline, const char *text, size_t size,
                       struct error *err);
/* Stores a history file in place of one that nobody has. One from a primary would replace it. */
bool store_fill_history(struct store *store, uint32_t timeline, const char *text, size_t size,
                        struct error *err);
/* Replaces a damaged history file with a copy, which must be the very text that was stored. */
bool store_repair_history(struct store *store, uint32_t timeline, const char *text, size_t size,
                          struct error *err);
/* The newest timeline whose history a primary has sent, or 0. The ring may be on an ancestor. */
uint32_t store_primary_timeline(struct store *store);
/* Sets aside the pushed files of timelines above that of a live primary, and counts them.
 * ERROR_CONFLICT if the store has followed a primary onto such a timeline. */
bool store_set_aside_foreign(struct store *store, uint32_t timeline, size_t *count,
                             struct error *err);

/* Readies the ring for this timeline's WAL from a position. That may become the start of its
 * segment, if the store lacks what precedes it. Whatever the ring held beyond it stays in the
 * archive. The caller has made sure that the WAL before it is flushed, so the run is forgotten. */
bool store_resume(struct store *store, uint32_t timeline, lsn_t lsn, lsn_t lost_end,
                  struct error *err);
/* The first segment from this one on that the archive lacks. Any thread may ask. */
lsn_t store_first_unarchived(struct store *store, const struct wal_history *history, lsn_t start);
/* Any thread may keep store_skip_archived from passing a segment's start; 0 lifts that. While
 * segments keep coming, each step after them would cost a handshake and a restart of the ring. */
void store_limit_skipping(struct store *store, lsn_t limit);
/* Moves the ring past the pushed segments that continue it, and says whether there were any. */
bool store_skip_archived(struct store *store, const struct wal_history *history, bool *moved,
                         struct error *err);
/* Records that WAL is missing up to a segment's start, and goes on from there.
 * With timeline 0 it only gives up the ring's lost range, and stays where it is. */
bool store_skip_gap(struct store *store, uint32_t timeline, lsn_t lsn, struct error *err);
/* Lets restores of a timeline that the ring has left end where its WAL was damaged. */
bool store_give_up_lost_range(struct store *store, uint32_t timeline, struct error *err);
/* Moves everything to the archive, and takes no WAL from then on. */
bool store_retire(struct store *store, struct error *err);
