/* The WAL validator. It takes bytes in order, in pieces of any size, and keeps no more of them
 * than one header. It checks page headers, continuations, prev links and each record's CRC. */
#pragma once

#include "util/error.h"
#include "wal/position.h"

#define WAL_RECORD_HEADER_SIZE 24
#define WAL_LONG_HEADER_SIZE 40

/* The values are stored in the ring. */
enum wal_phase {
    WAL_BETWEEN = 0,   /* a record starts next */
    WAL_UNKNOWN = 1,   /* at a segment's start, perhaps inside a record */
    WAL_SKIPPING = 2,  /* in a record whose start was not seen */
    WAL_IN_RECORD = 3, /* in a record's header or body */
    WAL_ALIGNING = 4,  /* in the zeros after a record */
    WAL_SWITCHING = 5, /* in the padding after a switch record */
};

/* All that a checker knows at a page boundary. Part of stored formats. */
struct decoder_state {
    struct last_record last;
    lsn_t position;     /* the next byte */
    lsn_t record_start; /* the current record; 0 if its start was not seen */
    uint32_t record_size;
    uint32_t record_seen;
    uint8_t record_header[WAL_RECORD_HEADER_SIZE];
    uint32_t crc;
    uint32_t page_timeline;
    uint16_t page_magic;
    uint16_t phase;
    uint32_t unused;
};

struct wal_checker {
    struct cluster_identity cluster;
    uint32_t timeline; /* no page may be of a later one */
    struct decoder_state decoder;
    uint8_t page_header[WAL_LONG_HEADER_SIZE];
};

/* The state at the start of a segment, with nothing known of what came before. */
struct decoder_state decoder_at_segment(lsn_t start);
/* The state in which the next record starts. */
struct decoder_state decoder_after_record(const struct cluster_identity *cluster,
                                          struct last_record last);
/* Whether a stored state is one that a checker can have had at a segment's start. */
bool decoder_is_sound(const struct cluster_identity *cluster, const struct decoder_state *decoder);
/* The end of the last whole record, even if that is a switch whose padding is still to come. */
lsn_t decoder_record_end(const struct decoder_state *decoder);
struct wal_checker wal_checker_at(const struct cluster_identity *cluster, uint32_t timeline,
                                  struct decoder_state decoder);

/* Fails with ERROR_DAMAGE, or ERROR_CONFLICT for another cluster's WAL. After a failure only
 * decoder.last is meaningful: it is where valid WAL ends. */
bool wal_check(struct wal_checker *checker, const void *data, size_t size, struct error *err);

/* Whether a segment opens with what could be the last 8 or 16 bytes of a switch record. */
bool wal_opens_like_switch(const void *segment, size_t size);
/* Whether a page, of which this much is known, may abandon the record before it. */
bool wal_page_may_overwrite(const void *page, size_t size);
/* The position that a page's header gives, or 0 if it is no header. */
lsn_t wal_page_address(const void *page);
/* Reads the cluster identity from a segment's first WAL_LONG_HEADER_SIZE bytes. */
bool wal_read_identity(const void *header, struct cluster_identity *cluster, struct error *err);
/* Fails with ERROR_CONFLICT, naming both, unless they are the same cluster. */
bool wal_same_cluster(const struct cluster_identity *ours, const struct cluster_identity *theirs,
                      struct error *err);
