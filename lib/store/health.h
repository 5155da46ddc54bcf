/* The devices under a store's ring. Any thread may call these.
 *
 * An NVDIMM counts the power losses at which writes that were flushed still failed to reach it.
 * The ring's recorded end may be among them, so a ring that passes every check can yet be short.
 * Opening a store compares the counts, and a rise puts its end in doubt: a restore is then refused
 * the end of WAL, until a primary has been caught up with or the operator accepts the end. */
#pragma once

#include "store/store.h"

struct store_device {
    struct path path;
    struct device_health health;
    bool clearable;          /* recovery clears its bad blocks */
    uint64_t cleared_blocks; /* since the store was opened */
};

/* One for each copy of the ring, and none without a ring. */
struct store_devices {
    struct store_device copy[RING_COPIES_MAX];
    size_t count;
    uint64_t cleared_blocks; /* in all */
};

/* Reads sysfs. */
void store_examine_devices(struct store *store, struct store_devices *devices);
uint64_t store_cleared_blocks(struct store *store);
/* Whether some thread has met SIGBUS in the ring, and its cause is not cleared yet. */
bool store_ring_is_poisoned(struct store *store);

/* If it is, the problem says so for the operator. */
bool store_end_is_in_doubt(struct store *store, struct error *problem);
bool store_trust_end(struct store *store, struct error *err);
