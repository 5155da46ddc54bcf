/* Scans one segment file's records, to find how much of it is valid WAL and what follows that. */
#pragma once

#include "wal/check.h"

struct wal_scan {
    struct wal_checker checker;
    lsn_t start;
    uint64_t size;             /* bytes seen */
    uint64_t used;             /* the offset after the last byte that is not zero */
    uint64_t digest;           /* of all bytes seen */
    uint64_t digest_at_record; /* of those up to the end of the last whole record */
    bool stopped;              /* valid WAL ended before the file did */
    struct error stop;         /* why it did */
    bool opens_like_switch;
};

/* The decoder must be at the segment's start. */
void wal_scan_begin(struct wal_scan *scan, const struct cluster_identity *cluster,
                    uint32_t timeline, struct decoder_state decoder);
void wal_scan_add(struct wal_scan *scan, const void *data, size_t size);

/* Whether the file is a segment of valid WAL from end to end. */
bool wal_scan_is_whole(const struct wal_scan *scan);
/* How many leading bytes matter: all valid WAL, without a switch record's padding. */
uint32_t wal_scan_length(const struct wal_scan *scan);
/* The digest of those bytes. */
uint64_t wal_scan_digest(const struct wal_scan *scan);
/* Whether only zeros follow the valid WAL, as in an unfinished segment that pmwal served. */
bool wal_scan_is_padded(const struct wal_scan *scan);
