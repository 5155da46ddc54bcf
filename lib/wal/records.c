#include "wal/records.h"

#include <isa-l/crc.h>

#include "wal/layout.h"

#define POSTGRES_EPOCH_US ((int64_t)946684800 * 1000000)
#define KEPT_MAX (2 * KIB) /* more than a tablespace's location */

#define XID_OFFSET offsetof(struct record_header, xid)
#define INFO_OFFSET offsetof(struct record_header, info)
#define MANAGER_OFFSET offsetof(struct record_header, resource_manager)
#define CRC_OFFSET offsetof(struct record_header, crc)
/* In CheckPoint. */
#define CHECKPOINT_TIME_OFFSET 64
#define TWO_CREATES_MAGIC 0xD110 /* from PostgreSQL 15, there are two ways to create a database */
#define MORE_CODECS_MAGIC 0xD110 /* from PostgreSQL 15, a page image has a flag for each codec */
#define WIDER_STATS_MAGIC 0xD117 /* from PostgreSQL 18, a statistics object's ID has 64 bits */

enum {
    MANAGER_XLOG = 0,
    MANAGER_TRANSACTION = 1,
    MANAGER_DATABASE = 4,
    MANAGER_TABLESPACE = 5,
    MANAGER_HEAP = 10,
};

#define HEAP_INPLACE 7
#define GLOBAL_TABLESPACE 1664
#define BLOCK_HAS_IMAGE 0x10
#define IMAGE_HAS_HOLE 0x01

enum {
    BLOCK_TOPLEVEL_XID = 252,
    BLOCK_ORIGIN = 253,
    BLOCK_DATA_LONG = 254,
    BLOCK_DATA_SHORT = 255,
};

enum {
    XINFO_DATABASE = 1,
    XINFO_SUBXACTS = 2,
    XINFO_RELATIONS = 4,
    XINFO_INVALIDATIONS = 8,
    XINFO_STATISTICS = 256,
};

/* A read beyond the end gives zeros. */
struct cursor {
    const uint8_t *bytes;
    uint64_t size;
    uint64_t offset;
};

static uint64_t take(struct cursor *cursor, size_t size)
{
    uint64_t value = 0;
    if (cursor->offset + size <= cursor->size)
        memcpy(&value, cursor->bytes + cursor->offset, size);
    cursor->offset += size;
    return value;
}

static int64_t take_time(struct cursor *cursor)
{
    return (int64_t)(take(cursor, sizeof(int64_t)) + POSTGRES_EPOCH_US);
}

static const char *rest_as_text(const struct cursor *cursor)
{
    return (const char *)cursor->bytes + min_u64(cursor->offset, cursor->size);
}

static void skip_list(struct cursor *cursor, bool present, uint64_t item_size)
{
    uint64_t count = present ? take(cursor, sizeof(uint32_t)) : 0;
    cursor->offset += count * item_size;
}

static enum record_kind kind_of(const struct decoder_state *decoder)
{
    /* By the record's operation. */
    static const enum record_kind of_xlog[16] = {
        [0] = RECORD_SHUTDOWN_CHECKPOINT, [7] = RECORD_RESTORE_POINT, [9] = RECORD_END_OF_RECOVERY};
    static const enum record_kind of_transaction[8] = {RECORD_COMMIT, RECORD_PREPARE, RECORD_ABORT,
                                                       RECORD_COMMIT, RECORD_ABORT};
    unsigned operation = decoder->record_header[INFO_OFFSET] >> 4;
    switch (decoder->record_header[MANAGER_OFFSET]) {
    case MANAGER_XLOG:
        return of_xlog[operation];
    case MANAGER_TRANSACTION:
        return of_transaction[operation % COUNT_OF(of_transaction)];
    case MANAGER_DATABASE:
        return operation == (decoder->page_magic >= TWO_CREATES_MAGIC ? 2 : 1)
                   ? RECORD_DROP_DATABASE
                   : RECORD_OTHER;
    case MANAGER_TABLESPACE:
        return operation == 0 ? RECORD_CREATE_TABLESPACE : RECORD_OTHER;
    case MANAGER_HEAP: /* decode() looks at the table */
        return operation == HEAP_INPLACE ? RECORD_OVERWRITE_DATABASE : RECORD_OTHER;
    default:
        return RECORD_OTHER;
    }
}

static bool ends_prepared(const uint8_t *header)
{
    uint8_t operation = header[INFO_OFFSET] & 0x70;
    return header[MANAGER_OFFSET] == MANAGER_TRANSACTION &&
           (operation == 0x30 || operation == 0x40);
}

/* As PostgreSQL's DecodeXLogRecord. No other shared catalog is changed in place. */
static bool first_block_is_shared(const struct record_walk *walk)
{
    struct cursor cursor = {walk->body, walk->kept, 1};
    uint64_t compressed = walk->checker.decoder.page_magic >= MORE_CODECS_MAGIC ? 0x1C : 0x02;
    bool has_image = take(&cursor, 1) & BLOCK_HAS_IMAGE;
    cursor.offset += 2;
    if (has_image) {
        cursor.offset += 4;
        uint64_t image = take(&cursor, 1);
        cursor.offset += (image & IMAGE_HAS_HOLE) && (image & compressed) ? 2 : 0;
    }
    return take(&cursor, sizeof(uint32_t)) == GLOBAL_TABLESPACE;
}

/* None of the other records refers to a block, so their main data follows its own header. */
static struct cursor main_data(const struct record_walk *walk)
{
    struct cursor cursor = {walk->body, walk->kept, 0};
    uint64_t id;
    while ((id = take(&cursor, 1)) == BLOCK_ORIGIN || id == BLOCK_TOPLEVEL_XID)
        cursor.offset += id == BLOCK_ORIGIN ? 2 : 4;
    cursor.offset += id == BLOCK_DATA_SHORT ? 1 : 4;
    return cursor;
}

/* As PostgreSQL's ParseCommitRecord. */
static uint32_t take_prepared_xid(struct cursor *cursor, uint16_t magic)
{
    uint64_t xinfo = take(cursor, sizeof(uint32_t));
    cursor->offset += xinfo & XINFO_DATABASE ? 8 : 0;
    skip_list(cursor, xinfo & XINFO_SUBXACTS, 4);
    skip_list(cursor, xinfo & XINFO_RELATIONS, 12);
    skip_list(cursor, xinfo & XINFO_STATISTICS, magic >= WIDER_STATS_MAGIC ? 16 : 12);
    skip_list(cursor, xinfo & XINFO_INVALIDATIONS, 16);
    return (uint32_t)take(cursor, sizeof(uint32_t));
}

static void decode(const struct record_walk *walk, struct decoded_record *record)
{
    const struct decoder_state *decoder = &walk->checker.decoder;
    struct cursor data = main_data(walk);
    if (record->kind == RECORD_OVERWRITE_DATABASE) {
        record->kind = first_block_is_shared(walk) ? record->kind : RECORD_OTHER;
    } else if (record->kind == RECORD_CREATE_TABLESPACE) {
        record->id = (uint32_t)take(&data, sizeof(uint32_t));
    } else if (record->kind == RECORD_SHUTDOWN_CHECKPOINT) {
        data.offset += CHECKPOINT_TIME_OFFSET;
        record->time = (int64_t)(take(&data, sizeof(int64_t)) * 1000000);
    } else if (record->kind != RECORD_PREPARE && record->kind != RECORD_DROP_DATABASE) {
        record->time = take_time(&data);
        if (ends_prepared(decoder->record_header))
            record->id = take_prepared_xid(&data, decoder->page_magic);
    }
    record->text = rest_as_text(&data);
}

/* What is kept is always followed by a zero. */
static bool keep(struct record_walk *walk, const uint8_t *data, size_t size, struct error *err)
{
    if (!ends_prepared(walk->checker.decoder.record_header))
        size = min_u64(size, KEPT_MAX - walk->kept);
    if (walk->kept + size >= walk->room) {
        size_t room = 2 * (walk->kept + size) + KEPT_MAX;
        uint8_t *body = realloc(walk->body, room);
        if (!body)
            return fail_memory(err);
        walk->body = body;
        walk->room = room;
    }
    memcpy(walk->body + walk->kept, data, size);
    walk->kept += size;
    walk->body[walk->kept] = 0;
    return true;
}

/* How much the checker can take without passing the end of a header or a record, and how much of
 * that is a body to keep. */
static uint64_t next_step(struct record_walk *walk, uint64_t *wanted)
{
    const struct cluster_identity *cluster = &walk->checker.cluster;
    const struct decoder_state *decoder = &walk->checker.decoder;
    uint64_t offset = decoder->position & (cluster->page_size - 1);
    uint64_t header_size = page_header_size(cluster, decoder->position);
    uint64_t rest =
        decoder->phase == WAL_ALIGNING ? 0 : decoder->record_size - decoder->record_seen;
    uint64_t step = align_up(decoder->position + rest, RECORD_ALIGNMENT) - decoder->position;
    *wanted = 0;
    if (decoder->phase == WAL_SWITCHING)
        return segment_end(cluster, decoder->position) - decoder->position;
    if (offset < header_size)
        return header_size - offset;
    if (decoder->phase == WAL_BETWEEN) {
        walk->kept = 0;
        step = WAL_RECORD_HEADER_SIZE;
    } else if (decoder->phase == WAL_IN_RECORD && decoder->record_seen < WAL_RECORD_HEADER_SIZE) {
        step = WAL_RECORD_HEADER_SIZE - decoder->record_seen;
    } else if (decoder->phase == WAL_IN_RECORD && kind_of(decoder) != RECORD_OTHER) {
        *wanted = rest;
    }
    return min_u64(step, cluster->page_size - offset);
}

bool record_walk_add(struct record_walk *walk, const void *data, size_t size, struct error *err)
{
    const struct decoder_state *decoder = &walk->checker.decoder;
    const uint8_t *next = data;
    while (size > 0 && !walk->done) {
        uint64_t wanted;
        size_t step = min_u64(size, next_step(walk, &wanted));
        lsn_t previous_end = decoder->last.end;
        if ((wanted > 0 && !keep(walk, next, min_u64(wanted, step), err)) ||
            !wal_check(&walk->checker, next, step, err))
            return false;
        next += step;
        size -= step;
        if (decoder->last.end == previous_end || decoder->last.record_start == 0)
            continue;
        struct decoded_record record = {.start = decoder->last.record_start,
                                        .previous_end = previous_end};
        memcpy(&record.id, decoder->record_header + XID_OFFSET, sizeof(record.id));
        if (walk->kept > 0) {
            record.kind = kind_of(decoder);
            decode(walk, &record);
        }
        if (!walk->visit(walk->context, &record, err))
            return false;
    }
    return true;
}

void record_walk_free(struct record_walk *walk)
{
    free(TAKE(walk->body));
}

static lsn_t position_in_record(const struct cluster_identity *cluster, lsn_t lsn, uint64_t offset)
{
    for (uint64_t left; offset >= (left = cluster->page_size - lsn % cluster->page_size);) {
        offset -= left;
        lsn += left + page_header_size(cluster, lsn + left);
    }
    return lsn + offset;
}

void record_walk_empty_location(const struct record_walk *walk, const struct decoded_record *record,
                                struct wal_edit edits[static TABLESPACE_EDITS])
{
    const struct cluster_identity *cluster = &walk->checker.cluster;
    uint8_t header[WAL_RECORD_HEADER_SIZE];
    uint8_t body[KEPT_MAX + 1];
    size_t offset = (size_t)((const uint8_t *)record->text - walk->body);
    memcpy(header, walk->checker.decoder.record_header, sizeof(header));
    memcpy(body, walk->body, walk->kept + 1);
    edits[0] = (struct wal_edit){
        position_in_record(cluster, record->start, sizeof(header) + offset), body[offset], 0};
    body[offset] = 0;
    uint32_t crc = ~crc32_iscsi(header, CRC_OFFSET, crc32_iscsi(body, (int)walk->kept, UINT32_MAX));
    for (size_t i = 0; i < sizeof(crc); i++)
        edits[1 + i] = (struct wal_edit){position_in_record(cluster, record->start, CRC_OFFSET + i),
                                         header[CRC_OFFSET + i], ((const uint8_t *)&crc)[i]};
}
