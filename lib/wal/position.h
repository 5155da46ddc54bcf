/* Positions in WAL, and its division into segments and pages. */
#pragma once

#include <inttypes.h>

#include "util/base.h"

typedef uint64_t lsn_t;

#define LSN_FORMAT "%" PRIX32 "/%" PRIX32
#define LSN_ARGS(lsn) (uint32_t)((lsn) >> 32), (uint32_t)(lsn)

/* What makes WAL belong to one cluster. Part of stored formats. */
struct cluster_identity {
    uint64_t system_id;
    uint32_t segment_size; /* 0 while the cluster is unknown */
    uint32_t page_size;
};

/* The last whole record of checked WAL: enough to go on checking. Part of stored formats. */
struct last_record {
    lsn_t end;          /* past the record's alignment, and past a switch record's padding */
    lsn_t record_start; /* 0 if no whole record has been seen */
    lsn_t record_end;   /* before a switch record's padding */
};

static inline lsn_t segment_start(const struct cluster_identity *cluster, lsn_t lsn)
{
    return align_down(lsn, cluster->segment_size);
}

static inline lsn_t segment_end(const struct cluster_identity *cluster, lsn_t lsn)
{
    return segment_start(cluster, lsn) + cluster->segment_size;
}

/* Whether PostgreSQL can be built and initialised with these sizes. */
bool cluster_identity_is_valid(const struct cluster_identity *cluster);
/* Parses "X/X". With rest, text may follow, and rest points to it. */
bool lsn_parse(const char *text, lsn_t *lsn, const char **rest);
