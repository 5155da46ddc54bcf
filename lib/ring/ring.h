/* The ring holds the newest WAL of one timeline, on one medium or mirrored on two.
 *
 *     base <= stored <= written <= limit <= base + capacity        end <= stored
 *
 * base     what comes before is durable in the archive; always a segment's start
 * end      the end of the last checked and durable record: the most that may be acknowledged
 * stored   durable, but perhaps inside a record
 * written  handed to the medium
 * limit    no byte in the ring has a higher position; recorded before it is relied on
 *
 * The end is below the base only inside a record that began in an archived segment.
 * The base never passes the flush point, which may lie anywhere after it.
 * One thread at a time, the writer, calls the functions so marked. Any thread may read. */
#pragma once

#include "medium/health.h"
#include "ring/phase.h"
#include "util/stream.h"
#include "wal/check.h"

#define RING_COPIES_MAX 2
#define RING_HEADER_SIZE (2 * MIB)
#define RING_SEGMENTS_MIN 4
/* How often a reader starts over. A busy writer can lap a small ring during several scans. */
#define RING_READ_TRIES 100

/* Part of stored formats. */
struct ring_owner {
    uint8_t store_id[16];
    uint64_t generation; /* rises when the store replaces its ring */
    struct cluster_identity cluster;
};

struct ring_paths {
    struct path copy[RING_COPIES_MAX];
    size_t count;
};

/* How far the primary has flushed the WAL that it sent. What the ring has beyond that is the
 * unflushed tail, which a later run of the primary may take back. Part of stored formats. */
struct flush_point {
    lsn_t run; /* where the primary's WAL ended when it started; 0 if all is flushed */
    lsn_t lsn;
};

/* No byte before this will change. */
static inline lsn_t flushed_limit(struct flush_point flushed)
{
    return flushed.run != 0 ? flushed.lsn : UINT64_MAX;
}

struct ring_view {
    enum ring_phase phase;
    uint32_t timeline;  /* 0 if the ring has never held WAL */
    uint32_t epoch;     /* rises whenever a position may come to hold other bytes */
    uint32_t clearings; /* odd while bad blocks are being zeroed */
    size_t copy;        /* the one to read, unless that fails */
    struct decoder_state base;
    lsn_t end;
    lsn_t stored;
    lsn_t lost_end; /* above the end: WAL up to here was acknowledged, and then found damaged */
    struct flush_point flushed; /* as recorded, so no crash can lower it */
};

static inline bool ring_has_tail(const struct ring_view *view)
{
    return flushed_limit(view->flushed) < view->end;
}

/* Flags. */
enum ring_access {
    RING_READ = 0,
    RING_WRITE = 1,
    RING_SALVAGE = 2, /* takes a sector that cannot be read for damage */
};

struct ring;
#define AUTO_RING CLEANUP(ring_close)

/* The room for WAL in a ring of this configured size: whole segments, as many as a device holds. */
bool ring_capacity_for(const struct ring_paths *paths, const struct cluster_identity *cluster,
                       uint64_t size, uint64_t *capacity, struct error *err);
/* Fails unless the path is unused, or holds a empty ring of this store. */
bool ring_path_is_available(const char *path, const uint8_t *store_id, struct error *err);
/* Opens a trial medium at the path, to report a bad choice before there is any WAL. */
bool ring_probe(const char *path, enum persist persist, enum persist *chosen, const char **warning,
                struct error *err);
/* Creates a empty ring, at paths that are available. */
bool ring_create(const struct ring_paths *paths, const struct ring_owner *owner, uint64_t capacity,
                 enum persist persist, struct error *err);
/* Reads the recorded state. The true end is known only after ring_scan. */
bool ring_open(const struct ring_paths *paths, const struct ring_owner *owner, enum persist persist,
               enum ring_access access, struct ring **ring, struct error *err);
void ring_close(struct ring **ring);
/* Reads one copy by itself, beside any writer, and fails if it is damaged. */
bool ring_verify(const struct path *path, const struct ring_owner *owner, struct error *err);

uint64_t ring_capacity(const struct ring *ring);
/* Whether every copy is, so that a commit makes no system call. */
bool ring_is_mapped(const struct ring *ring);
/* NULL past the last copy. */
struct medium *ring_medium(const struct ring *ring, size_t copy);

/* ---- Any thread ---- */

/* It takes no lock. The ring may be NULL. */
enum ring_phase ring_phase(const struct ring *ring);
/* Has the ring recovered before the writer's next batch. */
void ring_suspect(struct ring *ring);
struct ring_view ring_view(struct ring *ring);
/* A read-only ring takes the state that is recorded now, and needs a new scan. */
bool ring_refresh(struct ring *ring, struct error *err);
/* Reads below view->stored. ERROR_MOVED if the bytes have left the ring since the view. */
bool ring_read(struct ring *ring, const struct ring_view *view, lsn_t lsn, void *data, size_t size,
               struct error *err);

/* The context of a byte_source that gives a range of the ring, and then zeros. */
struct ring_range {
    struct ring *ring;
    /* NULL, for the writer, salvages whatever lies there, with zeros for what cannot be read. */
    const struct ring_view *view;
    lsn_t next;
    lsn_t end;
};
bool ring_range_read(void *range, void *data, size_t size, struct error *err);

/* The state, at a segment's start or before it, from which the segment can be checked. */
bool ring_decoder_for(struct ring *ring, const struct ring_view *view, lsn_t start,
                      struct decoder_state *decoder, struct error *err);
/* Checks records until the decoder's last one reaches a position, at most view->end. */
bool ring_check(struct ring *ring, const struct ring_view *view, struct decoder_state *decoder,
                lsn_t until, struct error *err);
/* Checks bytes until the decoder is exactly at a position, at most view->end. */
bool ring_check_bytes(struct ring *ring, const struct ring_view *view,
                      struct decoder_state *decoder, lsn_t until, struct error *err);
/* Frees all before the base, which must be durable in the archive. */
void ring_release(struct ring *ring, struct decoder_state base);
struct device_health ring_examine(const struct ring *ring, size_t copy);
/* Whether an access has raised SIGBUS since ring_clear_unreadable. */
bool ring_is_poisoned(const struct ring *ring);
/* Whether ring_clear_listed has work to do. */
bool ring_has_listed_blocks(const struct ring *ring);

/* ---- The writer ---- */

/* Where the next byte goes, and what was checked before it. */
struct decoder_state ring_decoder(const struct ring *ring);
/* The last durable record. */
struct last_record ring_last_record(const struct ring *ring);
lsn_t ring_limit(const struct ring *ring);
uint64_t ring_room(const struct ring *ring);
/* Checks and writes the next bytes, which must fit. After a failure, recover or rewind. */
bool ring_append(struct ring *ring, const void *data, size_t size, struct error *err);
/* Makes all that was appended durable, and moves the end. */
bool ring_commit(struct ring *ring, struct error *err);
/* Records the end, the base and the flush point if they have moved. On a block device a commit
 * does not. */
bool ring_record(struct ring *ring, struct error *err);
/* Forgets all after the end, or after the base if that is later. */
bool ring_rewind(struct ring *ring, struct error *err);

/* The flush point, as readers see it. */
struct flush_point ring_flushed(const struct ring *ring);
/* Raises the flush point with the next state that is recorded. Without a run it does nothing. */
void ring_note_flushed(struct ring *ring, lsn_t lsn);
/* Records a flush point at once. A run must be recorded before its unflushed WAL is appended. */
bool ring_set_flushed(struct ring *ring, struct flush_point flushed, struct error *err);
/* Records where the lost range ends; 0 for none. */
bool ring_set_lost_end(struct ring *ring, lsn_t lost_end, struct error *err);
/* Goes back to an earlier record, or to the base's, and erases all after it. After a crash or a
 * failure the ring may have those records again, but it has the new lost range before it lacks
 * any. */
bool ring_cut(struct ring *ring, struct last_record last, lsn_t lost_end, struct error *err);

struct ring_scan {
    struct last_record last; /* where valid WAL ends */
    bool damaged; /* that is below the recorded end, at a sector that was given up, or lapped */
    struct error cause;
    lsn_t lost_end;    /* if it was lapped, how far acknowledged WAL may have reached; else 0 */
    lsn_t erase_to;    /* the end of a sector that was given up, or of a lapped ring; else 0 */
    uint64_t repaired; /* bytes that one copy took from the other */
};

/* Finds the true end. A read-only ring takes it as its view. A writable one repairs its copies
 * from each other, and must then be given to ring_recover. */
bool ring_scan(struct ring *ring, struct ring_scan *scan, struct error *err);
/* Makes the scanned end durable, and erases all after it. */
bool ring_recover(struct ring *ring, const struct ring_scan *scan, struct error *err);

/* Lets a ring that cannot be recovered be read. False unless its media are mapped, since only those
 * record the end with every commit. */
bool ring_trust_recorded_end(struct ring *ring);

/* Zeroes the blocks that raise SIGBUS, so that they can be written. A scan must follow. */
bool ring_clear_unreadable(struct ring *ring, struct error *err);
/* Clears the blocks that the device lists as bad. A crash may zero them: empty the ring first. */
bool ring_clear_listed(struct ring *ring, struct error *err);

/* Records that the archive holds everything. */
bool ring_set_empty(struct ring *ring, struct error *err);
/* Starts a empty ring again at a segment's start, with the leading bytes of that segment. */
bool ring_restart(struct ring *ring, uint32_t timeline, struct decoder_state base,
                  const struct byte_source *prefix, lsn_t lost_end, struct error *err);
