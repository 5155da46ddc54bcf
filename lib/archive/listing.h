/* The archive's files at one moment, in wal_name_compare's order. A listing never changes while
 * someone holds it, so any thread may read it, and its entries last as long. */
#pragma once

#include <stdatomic.h>

#include "util/array.h"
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

struct archive_totals {
    uint64_t files;
    uint64_t bytes;
    uint64_t provisional;
    bool damaged; /* the catalog has lost entries, so a miss proves nothing */
};

struct listing {
    const struct catalog_entry *items;
    size_t count;
    size_t forwarded; /* this many leading entries have nothing left to forward */
    struct archive_totals totals;
    atomic_size_t holders;
    size_t room;
    struct catalog_entry storage[];
};

#define AUTO_LISTING CLEANUP(listing_release)
void listing_release(const struct listing **listing);

static inline const struct catalog_entry *listing_end(const struct listing *listing)
{
    return listing->items + listing->count;
}

/* The first entry that is not before the name, or the end. */
const struct catalog_entry *listing_from(const struct listing *listing, struct wal_name name);
/* These two are NULL if there is none. */
const struct catalog_entry *listing_find(const struct listing *listing, struct wal_name name);
/* The last file with WAL in it, on the highest timeline up to this one. */
const struct catalog_entry *listing_last_wal(const struct listing *listing, uint32_t timeline);
