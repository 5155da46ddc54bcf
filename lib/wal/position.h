/* Positions in WAL, and the geometry that divides it into segments and pages. */
#pragma once

#include <inttypes.h>

#include "util/base.h"

typedef uint64_t lsn_t;

#define LSN_FORMAT "%" PRIX32 "/%" PRIX32
#define LSN_ARGS(lsn) (uint32_t)((lsn) >> 32), (uint32_t)(lsn)

/* What makes WAL belong to one cluster. Part of stored formats. */
struct wal_geometry {
    uint64_t system_id;
    uint32_t segment_size; /* 0 while the cluster is unknown */
    uint32_t page_size;
};

/* A place where checked WAL ends, with what is needed to go on from it. Part of stored formats. */
struct wal_mark {
    lsn_t end;          /* past the record's alignment, and past a switch record's padding */
    lsn_t record_start; /* 0 if no whole record has been seen */
    lsn_t record_end;   /* before a switch record's padding */
};

static inline lsn_t segment_start(const struct wal_geometry *geometry, lsn_t lsn)
{
    return align_down(lsn, geometry->segment_size);
}

static inline lsn_t segment_end(const struct wal_geometry *geometry, lsn_t lsn)
{
    return segment_start(geometry, lsn) + geometry->segment_size;
}

/* Whether PostgreSQL can be built and initialised with these sizes. */
bool wal_geometry_is_valid(const struct wal_geometry *geometry);
/* Parses "X/X". With rest, text may follow, and rest points to it. */
bool lsn_parse(const char *text, lsn_t *lsn, const char **rest);
