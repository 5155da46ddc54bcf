/* The ring's stored format, and what the files of lib/ring share.
 *
 *     0       struct ring_identity, which never changes
 *     64 KiB  struct ring_state, for even sequence numbers
 *     128 KiB struct ring_state, for odd ones
 *     2 MiB   WAL: the byte at a position lies at that position modulo the capacity
 *
 * The state in force is the valid one with the highest sequence number in any copy. */
#pragma once

#include <stdatomic.h>

#include "ring/ring.h"

#define RING_MAGIC "pmwalrng"
#define RING_VERSION 1
#define RING_HEADER_USED (3 * MEDIUM_BLOCK_MAX)

struct ring_identity {
    char magic[8];
    uint32_t version;
    uint32_t unused;
    struct ring_owner owner;
    uint64_t capacity;
    uint64_t checksum;
};
_Static_assert(sizeof(struct ring_identity) == 72, "a stored format");

struct ring_state {
    uint64_t sequence;
    uint32_t timeline;
    uint32_t epoch;
    uint32_t empty;
    uint32_t repairing;
    lsn_t limit;
    lsn_t lost_end;
    struct last_record last;
    struct decoder_state base;
    struct flush_point flushed;
    uint64_t flushed_sequence; /* with a run, the sequence again; see ring_stored_flush_point */
    uint8_t spare[8];
    uint64_t checksum;
};
_Static_assert(sizeof(struct ring_state) == 192, "a stored format, of whole cache lines");

struct ring {
    struct medium *copy[RING_COPIES_MAX];
    size_t copies;
    struct ring_identity identity;
    bool writable;
    bool mapped;      /* every copy is */
    size_t best_copy; /* the one to read first */

    /* The writer's own. */
    struct ring_state recorded;
    struct wal_checker checker;
    struct last_record appended; /* becomes the last record at the next commit */
    struct last_record last;
    lsn_t written;
    struct flush_point to_record;

    /* A commit moves only atomics, so it never waits for a reader that holds the mutex. */
    pthread_mutex_t mutex;
    _Atomic enum ring_phase phase;
    _Atomic lsn_t base, end, stored, flushed;
    struct decoder_state *bases;         /* see ring_base_slot */
    uint32_t timeline, epoch, clearings; /* these and the next two are under the mutex */
    lsn_t lost_end, run;
    pthread_cond_t cleared;
};

static inline uint64_t ring_offset(const struct ring *ring, lsn_t lsn)
{
    return RING_HEADER_SIZE + lsn % ring->identity.capacity;
}

static inline size_t ring_base_slots(const struct ring *ring)
{
    return ring->identity.capacity / ring->identity.owner.cluster.segment_size + 1;
}

/* The decoder state of a base. It is stored before the base moves there, and the writer reads it
 * without the mutex: the base cannot advance by more than the capacity until the writer goes on. */
static inline struct decoder_state *ring_base_slot(const struct ring *ring, lsn_t base)
{
    return &ring->bases[base / ring->identity.owner.cluster.segment_size % ring_base_slots(ring)];
}

/* How many of these bytes lie before the ring wraps. */
static inline size_t ring_run(const struct ring *ring, lsn_t lsn, size_t size)
{
    return min_u64(size, ring->identity.capacity - lsn % ring->identity.capacity);
}

/* Whether the ring goes on inside a record whose start it never saw. No CRC tells whether that one
 * is torn, so it counts only once its end is recorded. */
static inline bool ring_resumes_unchecked(const struct ring_state *state)
{
    return state->last.end <= state->base.position &&
           (state->base.phase == WAL_UNKNOWN || state->base.phase == WAL_SKIPPING);
}

/* header.c */
bool ring_read_identity(struct medium *medium, struct ring_identity *identity, struct error *err);
bool ring_load_state(struct medium *const *copy, size_t copies,
                     const struct ring_identity *identity, struct ring_state *state,
                     struct error *err);
bool ring_put_state(struct medium *medium, const struct ring_state *state, struct error *err);
/* Writes the identity and the recorded state to one copy again. */
bool ring_put_header(struct ring *ring, struct medium *medium, struct error *err);
/* Records a state in every copy, durably, as the successor of ring->recorded. */
bool ring_store_state(struct ring *ring, struct ring_state state, struct error *err);

/* phase.c */
enum ring_event {
    RING_LOADED,      /* its state was read from the medium */
    RING_DAMAGE_SEEN, /* by any thread */
    RING_UNSOUND,     /* a write has failed, or a recovery has begun */
    RING_END_TRUSTED, /* it cannot be recovered, but its recorded end is exact */
    RING_RECOVERED,
    RING_CUT, /* its last records were given up */
    RING_ARCHIVED,
    RING_RESTARTED,
    RING_EVENTS,
};

void ring_note(struct ring *ring, enum ring_event event);
/* Also sets the writer and the view to this state, with nothing after its last record. */
void ring_assume(struct ring *ring, const struct ring_state *state, enum ring_event event);

/* tail.c */
struct flush_point ring_stored_flush_point(const struct ring_state *state);

/* poison.c: clears what would keep the header of this copy from being written. */
bool ring_clear_header(struct ring *ring, struct medium *medium, struct error *err);

/* append.c; a failure marks the ring as failed */
bool ring_write(struct ring *ring, lsn_t lsn, const void *data, size_t size, struct error *err);
bool ring_barrier(struct ring *ring, struct error *err);
/* Durably zeroes a range of positions. */
bool ring_erase(struct ring *ring, lsn_t from, lsn_t to, struct error *err);
/* The same for a range that has whole records, of which a crash then leaves all or none. */
bool ring_erase_records(struct ring *ring, lsn_t from, lsn_t to, struct error *err);
/* The recorded state, brought up to date. */
struct ring_state ring_current_state(struct ring *ring);
/* The decoder state from which a ring in this state goes on. */
struct decoder_state ring_resume_decoder(const struct ring *ring, const struct ring_state *state);
