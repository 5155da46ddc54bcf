/* Keeps the ack thread near the ring: persistent memory is much slower to write from another
 * socket. The CPU affinity that the process was given is always respected. */
#pragma once

#include "store/store.h"

/* How many of the process's CPUs are on a NUMA node, or HEALTH_UNKNOWN. */
int locality_count_cpus(int node);
/* Binds the calling thread to those of the first copy of the ring that has any. */
void locality_bind_to_ring(struct store *store);
