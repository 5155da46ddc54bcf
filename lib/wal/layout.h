/* PostgreSQL's page and record headers, for the files of lib/wal. */
#pragma once

#include "wal/check.h"

#define SHORT_HEADER_SIZE 24
#define RECORD_ALIGNMENT 8

enum page_flag {
    PAGE_CONTINUES = 1,
    PAGE_LONG_HEADER = 2,
};

struct page_header {
    uint16_t magic;
    uint16_t flags;
    uint32_t timeline;
    lsn_t address;
    uint32_t remaining;
    uint32_t padding;
    struct cluster_identity cluster; /* only on a segment's first page */
};
_Static_assert(sizeof(struct page_header) == WAL_LONG_HEADER_SIZE, "PostgreSQL's layout");

struct record_header {
    uint32_t size;
    uint32_t xid;
    lsn_t prev;
    uint8_t info;
    uint8_t resource_manager;
    uint16_t padding;
    uint32_t crc;
};
_Static_assert(sizeof(struct record_header) == WAL_RECORD_HEADER_SIZE, "PostgreSQL's layout");

/* Of the page that holds this position. */
static inline size_t page_header_size(const struct cluster_identity *cluster, lsn_t lsn)
{
    return lsn - segment_start(cluster, lsn) < cluster->page_size ? WAL_LONG_HEADER_SIZE
                                                                  : SHORT_HEADER_SIZE;
}
