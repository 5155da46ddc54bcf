/* The unflushed tail: stored WAL that the primary had not flushed when it last said how far it has.
 * A crash may cost the primary that WAL, and its next run then writes other WAL there.
 *
 * So the tail stays in the ring, and only restores are given it. It stops being a tail when the
 * primary has flushed it, when a later run takes it back, or when it is released.
 * These functions are for the ring's writer. */
#pragma once

#include "store/store.h"

/* As recorded. Zeros without a ring. */
struct flush_point store_flushed(const struct store *store);
/* Must come before the first WAL that this run has not flushed. store_resume ends the run. */
bool store_begin_run(struct store *store, struct flush_point flushed, struct error *err);
/* The run has flushed this far. That counts once a commit or store_record_end has recorded it. */
void store_note_flushed(struct store *store, lsn_t lsn);

/* Makes the stored WAL before a position final. The run stays, since a primary that has crashed may
 * yet ask for what it sent. */
bool store_release_tail(struct store *store, lsn_t lsn, struct error *err);
/* Releases what pushed segments repeat: a primary archives only what it has flushed. */
bool store_release_pushed(struct store *store, struct error *err);

/* Where the padding after a switch record begins in this segment, or else the segment's end. No
 * check covers that padding, so two true copies may differ in it. */
bool store_find_padding(struct store *store, const struct wal_history *history, lsn_t start,
                        lsn_t *padding, struct error *err);
/* A server has shown the stored WAL before a position, and no more. Sets the rest aside, if there
 * is any, and goes back to the last whole record. The lost range then has this end. */
bool store_take_back(struct store *store, lsn_t lsn, lsn_t lost_end, struct error *err);
