/* The names of the files in a WAL archive. */
#pragma once

#include "util/error.h"
#include "wal/position.h"

/* The values are stored in the catalog. */
enum wal_kind {
    WAL_HISTORY = 1,
    WAL_SEGMENT = 2,
    WAL_PARTIAL = 3,
    WAL_PROVISIONAL = 4, /* pmwal's own: a segment whose last record was not yet checked */
    WAL_BACKUP = 5,
    WAL_SKIPPED = 6, /* no file: the catalog's record of a gap that the operator accepted */
};

/* Part of stored formats. */
struct wal_name {
    uint32_t timeline;
    uint32_t high; /* the name's second and third groups of eight digits */
    uint32_t low;
    uint32_t detail; /* WAL_BACKUP: the offset in the name. WAL_SKIPPED: a count of segments. */
    uint32_t kind;
};

struct wal_name_text {
    char text[48];
};

/* Accepts exactly the names that PostgreSQL archives, so a parsed name is safe in a path. */
bool wal_name_parse(const char *text, struct wal_name *name, struct error *err);
struct wal_name_text wal_name_format(struct wal_name name);
/* The name of the segment that holds a position. */
struct wal_name wal_name_at(const struct cluster_identity *cluster, uint32_t timeline, lsn_t lsn,
                            enum wal_kind kind);
struct wal_name wal_name_as(struct wal_name name, enum wal_kind kind);
struct wal_name wal_history_name(uint32_t timeline);
/* Whether a cluster with this segment size can have a file of that name. */
bool wal_name_fits(const struct cluster_identity *cluster, struct wal_name name);
lsn_t wal_name_start(const struct cluster_identity *cluster, struct wal_name name);
/* Whether the file has a segment's size and layout. */
bool wal_name_holds_wal(struct wal_name name);
/* History files first, then by timeline and position: the order in which PostgreSQL archives. */
int wal_name_compare(const struct wal_name *a, const struct wal_name *b);
