#include "wal/check.h"

#include <isa-l/crc.h>

#define SHORT_HEADER_SIZE 24
#define RECORD_ALIGNMENT 8
/* PostgreSQL 13's magic. Later versions count up from it, and their records are checked alike. */
#define OLDEST_MAGIC 0xD106
#define NEWEST_MAGIC 0xDFFF

enum page_flag {
    PAGE_CONTINUES = 1,
    PAGE_LONG_HEADER = 2,
    PAGE_BACKUP_REMOVABLE = 4,
    PAGE_OVERWRITES = 8,
    PAGE_ALL_FLAGS = 15,
};

struct page_header {
    uint16_t magic;
    uint16_t flags;
    uint32_t timeline;
    lsn_t address;
    uint32_t remaining;
    uint32_t padding;
    struct wal_geometry geometry; /* only on a segment's first page */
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

#define invalid(err, lsn, format, ...)                                                             \
    fail_as(err, ERROR_DAMAGE, "invalid WAL at " LSN_FORMAT ": " format, LSN_ARGS(lsn),            \
            ##__VA_ARGS__)

struct wal_cursor wal_cursor_at_segment(lsn_t start)
{
    return (struct wal_cursor){
        .mark = {.end = start, .record_end = start}, .position = start, .phase = WAL_UNKNOWN};
}

struct wal_cursor wal_cursor_at_mark(const struct wal_geometry *geometry, struct wal_mark mark)
{
    if (mark.record_start == 0 && mark.end == segment_start(geometry, mark.end))
        return wal_cursor_at_segment(mark.end);
    return (struct wal_cursor){.mark = mark, .position = mark.end, .phase = WAL_BETWEEN};
}

bool wal_cursor_is_sound(const struct wal_geometry *geometry, const struct wal_cursor *cursor)
{
    bool in_record = cursor->phase == WAL_SKIPPING || cursor->phase == WAL_IN_RECORD;
    return cursor->position == segment_start(geometry, cursor->position) &&
           cursor->mark.end <= cursor->position && cursor->phase <= WAL_IN_RECORD &&
           (!in_record || cursor->record_seen < cursor->record_size);
}

lsn_t wal_cursor_record_end(const struct wal_cursor *cursor)
{
    return cursor->phase == WAL_SWITCHING ? cursor->record_start + cursor->record_seen
                                          : cursor->mark.record_end;
}

struct wal_checker wal_checker_at(const struct wal_geometry *geometry, uint32_t timeline,
                                  struct wal_cursor cursor)
{
    return (struct wal_checker){.geometry = *geometry, .timeline = timeline, .cursor = cursor};
}

bool wal_read_geometry(const void *header, struct wal_geometry *geometry, struct error *err)
{
    struct page_header page;
    memcpy(&page, header, sizeof(page));
    if (page.magic < OLDEST_MAGIC || page.magic > NEWEST_MAGIC ||
        !(page.flags & PAGE_LONG_HEADER) || !wal_geometry_is_valid(&page.geometry))
        return fail_as(err, ERROR_DAMAGE,
                       "it does not start like a WAL segment of PostgreSQL 13 or later");
    *geometry = page.geometry;
    return true;
}

bool wal_same_cluster(const struct wal_geometry *ours, const struct wal_geometry *theirs,
                      struct error *err)
{
    if (ours->system_id != theirs->system_id)
        fail_as(err, ERROR_CONFLICT,
                "its system identifier is %" PRIu64 ", but the store belongs to cluster %" PRIu64,
                theirs->system_id, ours->system_id);
    else if (ours->segment_size != theirs->segment_size || ours->page_size != theirs->page_size)
        fail_as(err, ERROR_CONFLICT,
                "its segments and pages are %u and %u bytes, but the store's are %u and %u",
                theirs->segment_size, theirs->page_size, ours->segment_size, ours->page_size);
    else
        return true;
    return with_hint(err, "A store serves one cluster. After initdb or pg_upgrade, close this one "
                          "with \"pmwal retire\" and start pmwal with a new archive_dir.");
}

/* Joins a page to the record that the previous page left open, if any. */
static bool check_continuation(struct wal_cursor *cursor, const struct page_header *page,
                               struct error *err)
{
    bool continues = page->flags & PAGE_CONTINUES;
    if (continues && cursor->phase == WAL_UNKNOWN && page->remaining > 0) {
        cursor->phase = WAL_SKIPPING;
        cursor->record_size = page->remaining;
        cursor->record_seen = 0;
    }
    /* The primary crashed inside the open record, and recovery wrote a new one from here. */
    if (cursor->phase == WAL_UNKNOWN || (page->flags & PAGE_OVERWRITES))
        cursor->phase = WAL_BETWEEN;

    uint32_t owed = cursor->phase == WAL_BETWEEN ? 0 : cursor->record_size - cursor->record_seen;
    if (continues != (owed > 0) || page->remaining != owed)
        return invalid(err, page->address, "the page continues a record by %u bytes, not %u",
                       page->remaining, owed);
    return true;
}

static bool check_page(struct wal_checker *checker, lsn_t address, struct error *err)
{
    struct wal_cursor *cursor = &checker->cursor;
    bool opens_segment = address == segment_start(&checker->geometry, address);
    struct page_header page;
    memcpy(&page, checker->page_header, sizeof(page));

    if (page.magic < OLDEST_MAGIC || page.magic > NEWEST_MAGIC ||
        (cursor->page_magic != 0 && page.magic != cursor->page_magic))
        return invalid(err, address, "wrong page magic %04X", page.magic);
    if ((page.flags & ~PAGE_ALL_FLAGS) || page.padding != 0 ||
        opens_segment != ((page.flags & PAGE_LONG_HEADER) != 0))
        return invalid(err, address, "wrong page flags %04X", page.flags);
    if (opens_segment && !wal_same_cluster(&checker->geometry, &page.geometry, err))
        return false;
    if (page.address != address)
        return invalid(err, address, "the page belongs at " LSN_FORMAT, LSN_ARGS(page.address));
    if (page.timeline == 0 || page.timeline < cursor->page_timeline ||
        page.timeline > checker->timeline)
        return invalid(err, address, "a page of timeline %u is out of place", page.timeline);
    cursor->page_magic = page.magic;
    cursor->page_timeline = page.timeline;
    return check_continuation(cursor, &page, err);
}

static struct record_header current_header(const struct wal_cursor *cursor)
{
    struct record_header header;
    memcpy(&header, cursor->record_header, sizeof(header));
    return header;
}

static uint32_t crc_add(uint32_t crc, const uint8_t *data, size_t size)
{
    return crc32_iscsi((unsigned char *)data, (int)size, crc);
}

/* Takes header bytes. The length comes first, and always on the record's first page. */
static bool take_record_header(struct wal_cursor *cursor, const uint8_t *data, size_t size,
                               struct error *err)
{
    memcpy(cursor->record_header + cursor->record_seen, data, size);
    cursor->record_seen += (uint32_t)size;
    struct record_header header = current_header(cursor);
    if (cursor->record_seen >= sizeof(header.size)) {
        if (header.size < sizeof(header))
            return invalid(err, cursor->record_start, "a record of %u bytes", header.size);
        cursor->record_size = header.size;
    }
    if (cursor->record_seen < sizeof(header))
        return true;
    lsn_t prev = cursor->mark.record_start;
    /* Even an unknown predecessor began before the mark, so it is no record that was abandoned. */
    if (prev != 0 ? header.prev != prev : header.prev >= max_u64(cursor->mark.end, 1))
        return invalid(err, cursor->record_start,
                       "the record follows " LSN_FORMAT ", not " LSN_FORMAT, LSN_ARGS(header.prev),
                       LSN_ARGS(prev));
    return true;
}

static bool check_crc(const struct wal_cursor *cursor, struct error *err)
{
    uint32_t crc =
        ~crc_add(cursor->crc, cursor->record_header, offsetof(struct record_header, crc));
    return crc == current_header(cursor).crc ||
           invalid(err, cursor->record_start, "the record's CRC is wrong");
}

static bool is_switch(const struct wal_cursor *cursor)
{
    struct record_header header = current_header(cursor);
    return cursor->record_start != 0 && header.resource_manager == 0 &&
           (header.info & 0xF0) == 0x40;
}

bool wal_opens_like_switch(const void *segment, size_t size)
{
    static const uint8_t switch_fields[] = {0x40, 0, 0, 0}; /* from info up to the CRC */
    struct page_header page;
    if (size < sizeof(page) + 16)
        return false;
    memcpy(&page, segment, sizeof(page));
    return (page.remaining == 8 || page.remaining == 16) &&
           memcmp((const uint8_t *)segment + sizeof(page) + page.remaining - 8, switch_fields,
                  sizeof(switch_fields)) == 0;
}

bool wal_page_may_overwrite(const void *page, size_t size)
{
    uint16_t flags = PAGE_OVERWRITES;
    if (size >= offsetof(struct page_header, timeline))
        memcpy(&flags, (const uint8_t *)page + offsetof(struct page_header, flags), sizeof(flags));
    return flags & PAGE_OVERWRITES;
}

/* Moves the mark once a record and all its padding are in. */
static void finish_record(struct wal_checker *checker)
{
    struct wal_cursor *cursor = &checker->cursor;
    lsn_t record_end = cursor->position;
    if (cursor->phase == WAL_ALIGNING && cursor->position % RECORD_ALIGNMENT == 0) {
        if (is_switch(cursor)) {
            /* A switch has no body, so these fields are free to remember where it ended. */
            cursor->record_seen = (uint32_t)(cursor->position - cursor->record_start);
            cursor->phase = WAL_SWITCHING;
        }
    } else if (cursor->phase != WAL_SWITCHING) {
        return;
    }
    if (cursor->phase == WAL_SWITCHING) {
        if (cursor->position != segment_start(&checker->geometry, cursor->position))
            return;
        record_end = wal_cursor_record_end(cursor);
    }
    cursor->mark = (struct wal_mark){
        .end = cursor->position, .record_start = cursor->record_start, .record_end = record_end};
    cursor->phase = WAL_BETWEEN;
}

/* Takes some of the bytes, which lie within one page and after its header. */
static bool take_content(struct wal_cursor *cursor, const uint8_t *data, size_t *size,
                         struct error *err)
{
    if (cursor->phase == WAL_ALIGNING) {
        *size = min_u64(*size, align_up(cursor->position, RECORD_ALIGNMENT) - cursor->position);
        return all_zero(data, *size) || invalid(err, cursor->position, "padding is not zero");
    }
    if (cursor->phase == WAL_BETWEEN) {
        cursor->phase = WAL_IN_RECORD;
        cursor->record_start = cursor->position;
        cursor->record_size = WAL_RECORD_HEADER_SIZE;
        cursor->record_seen = 0;
        cursor->crc = UINT32_MAX;
    }
    bool checking = cursor->phase == WAL_IN_RECORD;
    if (checking && cursor->record_seen < WAL_RECORD_HEADER_SIZE) {
        *size = min_u64(*size, WAL_RECORD_HEADER_SIZE - cursor->record_seen);
        if (!take_record_header(cursor, data, *size, err))
            return false;
    } else {
        *size = min_u64(*size, cursor->record_size - cursor->record_seen);
        cursor->record_seen += (uint32_t)*size;
        if (checking)
            cursor->crc = crc_add(cursor->crc, data, *size);
    }
    if (cursor->record_seen < cursor->record_size)
        return true;
    cursor->phase = WAL_ALIGNING;
    return !checking || check_crc(cursor, err);
}

bool wal_check(struct wal_checker *checker, const void *data, size_t size, struct error *err)
{
    const struct wal_geometry *geometry = &checker->geometry;
    struct wal_cursor *cursor = &checker->cursor;
    const uint8_t *next = data;

    while (size > 0) {
        lsn_t page = align_down(cursor->position, geometry->page_size);
        size_t offset = cursor->position - page;
        size_t header_size =
            page == segment_start(geometry, page) ? WAL_LONG_HEADER_SIZE : SHORT_HEADER_SIZE;
        size_t taken = min_u64(size, geometry->page_size - offset);

        if (cursor->phase == WAL_SWITCHING) {
            /* Nothing reads this padding, and a standby may send a recycled file's bytes for it. */
            taken = min_u64(size, segment_end(geometry, page) - cursor->position);
        } else if (offset < header_size) {
            taken = min_u64(size, header_size - offset);
            memcpy(checker->page_header + offset, next, taken);
            if (offset + taken == header_size && !check_page(checker, page, err))
                return false;
        } else if (!take_content(cursor, next, &taken, err)) {
            return false;
        }
        cursor->position += taken;
        next += taken;
        size -= taken;
        finish_record(checker);
    }
    return true;
}
