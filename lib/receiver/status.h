/* What the receiver tells an operator. */
#pragma once

#include "store/control.h"
#include "wal/position.h"

/* As status and the metrics show it. Except for streaming, it is why the receiver last blocked. */
enum receiver_state {
    RECEIVER_CONNECTING,
    RECEIVER_STREAMING,
    RECEIVER_STALLED, /* it cannot store or check WAL */
    RECEIVER_REFUSED, /* the primary is of another cluster or history */
    RECEIVER_GAP,
    RECEIVER_FENCED,
    RECEIVER_RETIRED,
};

/* Indexed by enum receiver_state. */
extern const char *const receiver_state_names[];

#define DAMAGED_SEGMENT_HINT                                                                       \
    "Put a good copy of that segment in the server's pg_wal. Without one, run pg_switch_wal() "    \
    "and "                                                                                         \
    "CHECKPOINT there, and move the file away. That leaves a gap, which \"pmwal skip-gap\" "       \
    "passes."

/* It takes the file's name twice. */
#define PUT_BACK_HISTORY_HINT                                                                      \
    "In the server's data directory, run \"pmwal archive-get %s pg_wal/%s\"."

struct fence {
    uint32_t requested_timeline; /* 0 for the newest that the store has followed */
    struct promise promise;      /* to make with it, unless its timeline is 0 */
    bool promoted;               /* see promise_make */
    lsn_t release_to;            /* standbys may have the unflushed tail up to here */
    uint32_t fenced_timeline;
    uint32_t followed_timeline;
    uint32_t final_timeline;
    lsn_t final_lsn;
    struct flush_point flushed;
    bool end_in_doubt;
};

enum gap_kind {
    GAP_AT_PRIMARY, /* the primary has removed WAL that the store never had */
    GAP_IN_RING,    /* it begins with the ring's lost range: acknowledged WAL that was damaged */
};

struct receiver_gap {
    enum gap_kind kind;
    uint32_t timeline; /* the store's, on which the missing WAL begins */
    lsn_t from;
    lsn_t to;
};
