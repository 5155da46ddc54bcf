/* A ring's lifecycle. The table in phase.c has every transition.
 *
 *     open --> OPENED --recover--> ACTIVE --archive all--> EMPTY <-- create
 *                                  |  ^  ^                 | | ^
 *                           damage |  |  +----restart------+ | | recover
 *                       or failure v  | recover              v |
 *                          SUSPECT, FAILED --archive all--> EMPTY_FAILED */
#pragma once

#include <stdbool.h>

enum ring_phase {
    RING_ABSENT,       /* the store has no ring */
    RING_OPENED,       /* only the recorded end is known, and the true one may be later */
    RING_ACTIVE,       /* it holds the newest WAL */
    RING_SUSPECT,      /* damage was seen; the writer may finish its batch, and must then recover */
    RING_FAILED,       /* a write has failed or a recovery is unfinished, so it can only be read */
    RING_EMPTY,        /* the archive has everything */
    RING_EMPTY_FAILED, /* the same, and it must be recovered before it restarts */
    RING_PHASES,
};

static inline bool ring_is_empty(enum ring_phase phase)
{
    return phase == RING_ABSENT || phase == RING_EMPTY || phase == RING_EMPTY_FAILED;
}

static inline bool ring_takes_wal(enum ring_phase phase)
{
    return phase == RING_ACTIVE || phase == RING_SUSPECT;
}

static inline bool ring_needs_recovery(enum ring_phase phase)
{
    return phase != RING_ABSENT && phase != RING_ACTIVE && phase != RING_EMPTY;
}
