/* A real store in a test's directory, fed with synthetic WAL. */
#pragma once

#include "store/writer.h"
#include "unit/support.h"
#include "unit/wal_writer.h"

#define RIG_START (5 * MIB)

struct rig {
    struct path directory;
    struct path ring_path[RING_COPIES_MAX];
    struct store_options options;
    struct wal_writer wal;
    struct store *store;
    struct error notice; /* the store's last */
};

#define AUTO_RIG CLEANUP(rig_free)

/* Opens a new store with a ring of four segments, and attaches it. */
struct rig *rig_new(const char *directory, enum persist persist, bool mirrored);
void rig_free(struct rig **rig);
/* Stops cleanly. */
void rig_close(struct rig *rig);
/* Opens the store, and resumes the stream where the store ends. */
void rig_open(struct rig *rig);
/* Appends and commits the WAL up to this position. */
void rig_stream(struct rig *rig, lsn_t end);
void rig_drain(struct rig *rig);
/* Streams this many segments, and drains them. */
void rig_fill_segments(struct rig *rig, int count);
/* Pushes the segment of timeline 1 that starts here. */
bool rig_push(struct rig *rig, lsn_t start, struct error *err);
/* The path in the archive of the segment of timeline 1 with this position. */
struct path rig_archived(const struct rig *rig, lsn_t lsn);
/* The offset in a ring's file of the byte at this position. */
uint64_t rig_offset(lsn_t lsn);
void flip_byte(const char *path, uint64_t offset);

struct wal_name rig_name(const struct rig *rig, uint32_t timeline, lsn_t lsn);
/* The store gives the segment that ends at or after this position, true up to it and no longer. */
void assert_serves(const struct rig *rig, struct store *store, uint32_t timeline, lsn_t end);
/* A second, read-only store, which the caller closes. */
struct store *rig_reader(const struct rig *rig);
