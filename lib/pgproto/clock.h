/* The time in replication messages: microseconds since 2000. */
#pragma once

#include "util/base.h"

#define POSTGRES_EPOCH 946684800

static inline uint64_t postgres_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)(now.tv_sec - POSTGRES_EPOCH) * (NS_PER_S / NS_PER_US) +
           (uint64_t)(now.tv_nsec / NS_PER_US);
}
