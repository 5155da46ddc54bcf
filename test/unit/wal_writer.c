#include "unit/wal_writer.h"

#include "unit/support.h"

#define HEADER_SIZE 24
#define PUT(bytes, type, value) memcpy(bytes, &(type){value}, sizeof(type))

struct wal_writer wal_writer_new(lsn_t start, size_t segments)
{
    struct wal_writer writer = {
        .cluster = {.system_id = 7001, .segment_size = MIB, .page_size = 8 * KIB},
        .magic = 0xD110,
        .timeline = 1,
        .bytes = calloc(segments, MIB),
        .start = start,
        .capacity = segments * MIB,
        .end = start,
    };
    assert_non_null(writer.bytes);
    return writer;
}

void wal_writer_free(struct wal_writer *writer)
{
    free(writer->bytes);
}

uint8_t *wal_writer_at(const struct wal_writer *writer, lsn_t lsn)
{
    assert_in_range(lsn, writer->start, writer->start + writer->capacity);
    return writer->bytes + (lsn - writer->start);
}

static uint32_t crc32c(uint32_t crc, const uint8_t *data, size_t size)
{
    static uint32_t table[256];
    for (uint32_t byte = table[255] ? 256 : 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++)
            table[byte] = (table[byte] >> 1) ^ (table[byte] & 1 ? 0x82F63B78 : 0);
    }
    for (size_t i = 0; i < size; i++)
        crc = (crc >> 8) ^ table[(crc ^ data[i]) & 0xFF];
    return crc;
}

static size_t page_header_size(const struct wal_writer *writer, lsn_t lsn)
{
    if (lsn % writer->cluster.page_size != 0)
        return 0;
    return lsn % writer->cluster.segment_size == 0 ? 40 : 24;
}

static void open_page_if_due(struct wal_writer *writer, uint32_t remaining)
{
    size_t size = page_header_size(writer, writer->end);
    if (size == 0)
        return;
    uint8_t *page = wal_writer_at(writer, writer->end + size) - size;
    uint16_t overwrite = writer->magic >= 0xD120 ? 4 : 8;
    uint16_t flags =
        (remaining ? 1 : 0) | (size == 40 ? 2 : 0) | (writer->overwriting ? overwrite : 0);
    PUT(page + PAGE_MAGIC_AT, uint16_t, writer->magic);
    PUT(page + PAGE_FLAGS_AT, uint16_t, flags);
    PUT(page + PAGE_TIMELINE_AT, uint32_t, writer->timeline);
    PUT(page + PAGE_ADDRESS_AT, lsn_t, writer->end);
    PUT(page + PAGE_REMAINING_AT, uint32_t, remaining);
    if (size == 40)
        memcpy(page + PAGE_SYSTEM_ID_AT, &writer->cluster, sizeof(writer->cluster));
    writer->overwriting = false;
    writer->end += size;
}

/* Writes a record of the XLOG resource manager, as far as the limit. */
static lsn_t append(struct wal_writer *writer, uint32_t size, uint8_t info, lsn_t limit)
{
    AUTO_FREE uint8_t *record = calloc(size, 1);
    assert_non_null(record);
    PUT(record, uint32_t, size);
    PUT(record + RECORD_PREV_AT, lsn_t, writer->last_record);
    record[RECORD_INFO_AT] = info;
    random_fill(&writer->seed, record + HEADER_SIZE, size - HEADER_SIZE);
    uint32_t body_crc = crc32c(UINT32_MAX, record + HEADER_SIZE, size - HEADER_SIZE);
    PUT(record + RECORD_CRC_AT, uint32_t, ~crc32c(body_crc, record, RECORD_CRC_AT));

    open_page_if_due(writer, 0);
    lsn_t start = writer->end;
    for (uint32_t done = 0; done < size;) {
        if (writer->end == limit)
            return limit;
        open_page_if_due(writer, size - done);
        uint32_t page_size = writer->cluster.page_size;
        size_t run = min_u64(size - done, page_size - writer->end % page_size);
        writer->end += run;
        memcpy(wal_writer_at(writer, writer->end) - run, record + done, run);
        done += run;
    }
    writer->last_record = start;
    return writer->end = align_up(writer->end, 8);
}

static uint32_t room_until(const struct wal_writer *writer, lsn_t end)
{
    uint64_t room = end - writer->end;
    uint32_t page_size = writer->cluster.page_size;
    for (lsn_t page = align_up(writer->end, page_size); page < end; page += page_size)
        room -= page_header_size(writer, page);
    return (uint32_t)room;
}

lsn_t write_record(struct wal_writer *writer, uint32_t size)
{
    return append(writer, size, 0x20, UINT64_MAX);
}

lsn_t write_record_until(struct wal_writer *writer, lsn_t end)
{
    assert_int_equal(write_record(writer, room_until(writer, end)), end);
    return end;
}

lsn_t write_switch(struct wal_writer *writer)
{
    lsn_t record_end = append(writer, HEADER_SIZE, 0x40, UINT64_MAX);
    return writer->end = align_up(record_end, writer->cluster.segment_size);
}

lsn_t write_abandoned_record(struct wal_writer *writer, lsn_t cut)
{
    append(writer, room_until(writer, cut) + 5000, 0x20, cut);
    writer->overwriting = true;
    return cut;
}
