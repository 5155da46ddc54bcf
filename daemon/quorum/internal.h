/* What the files of an agreement share. */
#pragma once

#include "quorum/agreement.h"

/* Sets of daemons are bit masks. */
static inline uint32_t bit_of(const struct agreement *agreement, const struct holder *holder)
{
    return 1U << (holder - agreement->holders);
}

static inline void forget_wal(struct holder *holder)
{
    remote_wal_close(&holder->wal);
    free(TAKE(holder->last));
}
