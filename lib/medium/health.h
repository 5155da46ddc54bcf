/* What an NVDIMM knows about itself, and the clearing of its poison.
 *
 * A bad block may be listed by the kernel, raise SIGBUS when touched, or both. The size
 * arguments say how much of the medium, from its start, is in use. */
#pragma once

#include "medium/medium.h"

/* The device does not say, or not to this user. */
#define HEALTH_UNKNOWN (-1)

struct device_health {
    bool nvdimm;  /* if not, the rest is unknown */
    char id[256]; /* of the DIMMs under it; empty if unknown */
    int numa_node;
    int64_t unsafe_shutdowns; /* power losses that the platform failed to flush its queues for */
    int64_t bad_blocks;       /* listed ranges */
};

/* Reads sysfs, so it is too slow for the commit path. Any thread may call it. */
struct device_health medium_examine(const struct medium *medium, uint64_t size);

/* These two are for the writer of a mapped medium. What cannot be read becomes zeros. */

/* Clears the blocks that raise SIGBUS, and touches no other. */
bool medium_clear_unreadable(struct medium *medium, uint64_t size, struct error *err);
/* Clears the listed blocks, and writes their content back. A crash may leave zeros instead. */
bool medium_clear_listed(struct medium *medium, uint64_t size, struct error *err);
