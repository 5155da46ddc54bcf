/* The catalog lists every archived file with its checksums, so that a changed or missing file is
 * noticed and no look-up reads the directory. It is an append-only file, sorted in memory.
 *
 * Any thread may look up. Callers serialise changes; a change never blocks a look-up on I/O. */
#pragma once

#include "util/file.h"
#include "wal/name.h"

enum entry_flag {
    ENTRY_STREAMED = 1,  /* came through the ring, so it wins against a file that did not */
    ENTRY_FORWARDED = 2, /* forward_command has taken it */
    ENTRY_REMOVED = 4,   /* in the file only: cancels the earlier entries of this name */
};

/* A stored format. */
struct catalog_entry {
    struct wal_name name;
    uint16_t codec;
    uint16_t flags;
    uint32_t length; /* the leading bytes that matter: a text's size, or see wal_scan_length */
    uint32_t stored_size;
    uint64_t stored_digest;  /* of the file as it is on disk */
    uint64_t content_digest; /* of the first length bytes, uncompressed */
    int64_t time;            /* when it was stored, in seconds since 1970 */
    uint64_t checksum;
};
_Static_assert(sizeof(struct catalog_entry) == 64, "an entry never spans a sector");

struct catalog_totals {
    uint64_t files;
    uint64_t bytes;
    uint64_t provisional;
    uint64_t changes; /* rises with every change */
    bool damaged;     /* entries were lost, so a miss proves nothing */
};

struct catalog;

bool catalog_create(const char *path, struct error *err);
/* Damage is no failure: what is sound loads, and the totals say so. */
bool catalog_open(const char *path, struct catalog **catalog, struct error *err);
/* Reads the file again, for a reader beside a running daemon. */
bool catalog_reload(struct catalog *catalog, struct error *err);
void catalog_close(struct catalog **catalog);

/* Adds, replaces or removes entries, durably. */
bool catalog_put(struct catalog *catalog, const struct catalog_entry *entries, size_t count,
                 struct error *err);
/* Makes durable what was loaded, which a killed process may have left only in a cache. */
bool catalog_settle(struct catalog *catalog, struct error *err);
/* Declares a damaged catalog complete again, once every file in the directory is listed. */
bool catalog_heal(struct catalog *catalog, struct error *err);

bool catalog_find(struct catalog *catalog, struct wal_name name, struct catalog_entry *entry);
/* The neighbours of a name in wal_name_compare's order. CATALOG_START is before all names. */
bool catalog_after(struct catalog *catalog, struct wal_name name, struct catalog_entry *entry);
bool catalog_before(struct catalog *catalog, struct wal_name name, struct catalog_entry *entry);
struct catalog_totals catalog_totals(struct catalog *catalog);

#define CATALOG_START ((struct wal_name){.kind = WAL_HISTORY})
#define CATALOG_END ((struct wal_name){UINT32_MAX, UINT32_MAX, UINT32_MAX, 0, WAL_SKIPPED})
