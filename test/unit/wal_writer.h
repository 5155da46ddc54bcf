/* Lays out WAL in memory as PostgreSQL does, so that a test can put a record at any position.
 * It shares no code with the validator. test_validator.py checks that against real servers. */
#pragma once

#include "wal/position.h"

/* Offsets in a page header and in a record header. */
enum {
    PAGE_MAGIC_AT = 0,
    PAGE_FLAGS_AT = 2,
    PAGE_TIMELINE_AT = 4,
    PAGE_ADDRESS_AT = 8,
    PAGE_REMAINING_AT = 16,
    PAGE_SYSTEM_ID_AT = 24,
    PAGE_SEGMENT_SIZE_AT = 32,
    RECORD_PREV_AT = 8,
    RECORD_INFO_AT = 16,
    RECORD_CRC_AT = 20,
};

struct wal_writer {
    struct cluster_identity cluster; /* 1 MB segments of 8 kB pages */
    uint16_t magic;
    uint32_t timeline;
    uint8_t *bytes; /* zero beyond the end */
    lsn_t start;    /* the position of bytes[0] */
    size_t capacity;
    lsn_t end;
    lsn_t last_record;
    bool overwriting;
    uint64_t seed;
};

#define AUTO_WRITER CLEANUP(wal_writer_free)

struct wal_writer wal_writer_new(lsn_t start, size_t segments);
void wal_writer_free(struct wal_writer *writer);
uint8_t *wal_writer_at(const struct wal_writer *writer, lsn_t lsn);

/* Each of these returns the end of what it wrote. A record's size includes its header. */
lsn_t write_record(struct wal_writer *writer, uint32_t size);
/* One record that ends exactly here. */
lsn_t write_record_until(struct wal_writer *writer, lsn_t end);
lsn_t write_switch(struct wal_writer *writer);
/* A record that a crash cut off at this page boundary. The next record overwrites the rest. */
lsn_t write_abandoned_record(struct wal_writer *writer, lsn_t cut);
