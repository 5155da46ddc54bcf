/* What a store holds and lacks, in the ring and the archive together. It reads no WAL. */
#pragma once

#include "store/losses.h"
#include "store/store.h"
#include "util/array.h"

/* WAL of one timeline with no gap in it. */
struct wal_range {
    uint32_t timeline;
    lsn_t from;
    lsn_t to;
    uint64_t files;
    uint64_t bytes;     /* on disk, without the ring */
    int64_t first_time; /* when its first and last files were stored; 0 without files */
    int64_t last_time;
    bool in_ring; /* the ring holds its end */
    bool offsite; /* never in a store's own inventory */
};

struct wal_timeline {
    uint32_t timeline;
    uint32_t parent; /* 0 if it is not known */
    lsn_t switchpoint;
};

/* Each array is in order of timeline and position. */
struct inventory {
    struct cluster_identity cluster;
    ARRAY_OF(struct wal_timeline) timelines;
    ARRAY_OF(struct wal_range) ranges;
    ARRAY_OF(struct loss) losses;
    ARRAY_OF(struct wal_name) accepted; /* the gaps that skip-gap has recorded */
    uint64_t files;                     /* history and backup label files included */
    uint64_t bytes;
};

#define AUTO_INVENTORY CLEANUP(inventory_free)

enum inventory_basis {
    INVENTORY_LISTED,  /* all that the catalog lists */
    INVENTORY_PRESENT, /* without the listed files that are missing */
};

bool store_inventory(struct store *store, enum inventory_basis basis, struct inventory *inventory,
                     struct error *err);
void inventory_free(struct inventory *inventory);
