#include "wal/check.h"

#include <isa-l/crc.h>

#include "wal/layout.h"
#include "wal/origin.h"

#define invalid(err, lsn, format, ...)                                                             \
    fail_as(err, ERROR_DAMAGE, "invalid WAL at " LSN_FORMAT ": " format, LSN_ARGS(lsn),            \
            ##__VA_ARGS__)

/* The highest flag. PostgreSQL 19 dropped the one below it, and gave it that one's value. */
static uint16_t overwrite_flag(uint16_t magic)
{
    return magic >= WAL_MAGIC_19 ? 4 : 8;
}

struct decoder_state decoder_at_segment(lsn_t start)
{
    return (struct decoder_state){
        .last = {.end = start, .record_end = start}, .position = start, .phase = WAL_UNKNOWN};
}

struct decoder_state decoder_after_record(const struct cluster_identity *cluster,
                                          struct last_record last)
{
    if (last.record_start == 0 && last.end == segment_start(cluster, last.end))
        return decoder_at_segment(last.end);
    return (struct decoder_state){.last = last, .position = last.end, .phase = WAL_BETWEEN};
}

bool decoder_is_sound(const struct cluster_identity *cluster, const struct decoder_state *decoder)
{
    bool in_record = decoder->phase == WAL_SKIPPING || decoder->phase == WAL_IN_RECORD;
    return decoder->position == segment_start(cluster, decoder->position) &&
           decoder->last.end <= decoder->position && decoder->phase <= WAL_IN_RECORD &&
           (!in_record || decoder->record_seen < decoder->record_size);
}

lsn_t decoder_record_end(const struct decoder_state *decoder)
{
    return decoder->phase == WAL_SWITCHING ? decoder->record_start + decoder->record_seen
                                           : decoder->last.record_end;
}

struct wal_checker wal_checker_at(const struct cluster_identity *cluster, uint32_t timeline,
                                  struct decoder_state decoder)
{
    return (struct wal_checker){.cluster = *cluster, .timeline = timeline, .decoder = decoder};
}

bool wal_read_identity(const void *header, struct cluster_identity *cluster, struct error *err)
{
    struct page_header page;
    memcpy(&page, header, sizeof(page));
    if (!wal_is_of_this_platform(header, err))
        return false;
    if (!wal_magic_is_valid(page.magic) || !(page.flags & PAGE_LONG_HEADER) ||
        !cluster_identity_is_valid(&page.cluster))
        return fail_as(err, ERROR_DAMAGE,
                       "it does not start like a WAL segment of PostgreSQL 13 or later");
    *cluster = page.cluster;
    return true;
}

bool wal_same_cluster(const struct cluster_identity *ours, const struct cluster_identity *theirs,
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

/* The page must continue the record that the previous page left open, if any. */
static bool check_continuation(struct decoder_state *decoder, const struct page_header *page,
                               struct error *err)
{
    bool continues = page->flags & PAGE_CONTINUES;
    if (continues && decoder->phase == WAL_UNKNOWN && page->remaining > 0) {
        decoder->phase = WAL_SKIPPING;
        decoder->record_size = page->remaining;
        decoder->record_seen = 0;
    }
    /* The primary crashed inside the open record, and recovery wrote a new one from here. */
    if (decoder->phase == WAL_UNKNOWN || (page->flags & overwrite_flag(page->magic)))
        decoder->phase = WAL_BETWEEN;

    uint32_t remaining =
        decoder->phase == WAL_BETWEEN ? 0 : decoder->record_size - decoder->record_seen;
    if (continues != (remaining > 0) || page->remaining != remaining)
        return invalid(err, page->address, "the page continues a record by %u bytes, not %u",
                       page->remaining, remaining);
    return true;
}

static bool check_page(struct wal_checker *checker, lsn_t address, struct error *err)
{
    struct decoder_state *decoder = &checker->decoder;
    bool opens_segment = address == segment_start(&checker->cluster, address);
    struct page_header page;
    memcpy(&page, checker->page_header, sizeof(page));

    if (opens_segment && !wal_is_of_this_platform(&page, err))
        return false;
    if (!wal_magic_is_valid(page.magic) ||
        (decoder->page_magic != 0 && page.magic != decoder->page_magic))
        return invalid(err, address, "wrong page magic %04X", page.magic);
    if (page.flags >= 2 * overwrite_flag(page.magic) || page.padding != 0 ||
        opens_segment != ((page.flags & PAGE_LONG_HEADER) != 0))
        return invalid(err, address, "wrong page flags %04X", page.flags);
    if (opens_segment && !wal_same_cluster(&checker->cluster, &page.cluster, err))
        return false;
    if (page.address != address)
        return invalid(err, address, "the page belongs at " LSN_FORMAT, LSN_ARGS(page.address));
    if (page.timeline == 0 || page.timeline < decoder->page_timeline ||
        page.timeline > checker->timeline)
        return invalid(err, address, "a page of timeline %u is out of place", page.timeline);
    decoder->page_magic = page.magic;
    decoder->page_timeline = page.timeline;
    return check_continuation(decoder, &page, err);
}

static struct record_header current_header(const struct decoder_state *decoder)
{
    struct record_header header;
    memcpy(&header, decoder->record_header, sizeof(header));
    return header;
}

static uint32_t crc_add(uint32_t crc, const uint8_t *data, size_t size)
{
    return crc32_iscsi((unsigned char *)data, (int)size, crc);
}

/* Takes header bytes. The length comes first, and always on the record's first page. */
static bool take_record_header(struct decoder_state *decoder, const uint8_t *data, size_t size,
                               struct error *err)
{
    memcpy(decoder->record_header + decoder->record_seen, data, size);
    decoder->record_seen += (uint32_t)size;
    struct record_header header = current_header(decoder);
    if (decoder->record_seen >= sizeof(header.size)) {
        if (header.size < sizeof(header))
            return invalid(err, decoder->record_start, "a record of %u bytes", header.size);
        decoder->record_size = header.size;
    }
    if (decoder->record_seen < sizeof(header))
        return true;
    lsn_t prev = decoder->last.record_start;
    /* Even an unknown predecessor began before last.end. Anything later was abandoned. */
    if (prev != 0 ? header.prev != prev : header.prev >= max_u64(decoder->last.end, 1))
        return invalid(err, decoder->record_start,
                       "the record follows " LSN_FORMAT ", not " LSN_FORMAT, LSN_ARGS(header.prev),
                       LSN_ARGS(prev));
    return true;
}

static bool check_crc(const struct decoder_state *decoder, struct error *err)
{
    uint32_t crc =
        ~crc_add(decoder->crc, decoder->record_header, offsetof(struct record_header, crc));
    return crc == current_header(decoder).crc ||
           invalid(err, decoder->record_start, "the record's CRC is wrong");
}

static bool is_switch(const struct decoder_state *decoder)
{
    struct record_header header = current_header(decoder);
    return decoder->record_start != 0 && header.resource_manager == 0 &&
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
    struct page_header header;
    if (size < offsetof(struct page_header, timeline))
        return true;
    memcpy(&header, page, offsetof(struct page_header, timeline));
    return header.flags & overwrite_flag(header.magic);
}

lsn_t wal_page_address(const void *page)
{
    struct page_header header;
    memcpy(&header, page, SHORT_HEADER_SIZE);
    return wal_magic_is_valid(header.magic) ? header.address : 0;
}

/* Advances decoder->last once a record and all its padding are in. */
static void finish_record(struct wal_checker *checker)
{
    struct decoder_state *decoder = &checker->decoder;
    lsn_t record_end = decoder->position;
    if (decoder->phase == WAL_ALIGNING && decoder->position % RECORD_ALIGNMENT == 0) {
        if (is_switch(decoder)) {
            /* A switch has no body, so these fields are free to remember where it ended. */
            decoder->record_seen = (uint32_t)(decoder->position - decoder->record_start);
            decoder->phase = WAL_SWITCHING;
        }
    } else if (decoder->phase != WAL_SWITCHING) {
        return;
    }
    if (decoder->phase == WAL_SWITCHING) {
        if (decoder->position != segment_start(&checker->cluster, decoder->position))
            return;
        record_end = decoder_record_end(decoder);
    }
    decoder->last = (struct last_record){
        .end = decoder->position, .record_start = decoder->record_start, .record_end = record_end};
    decoder->phase = WAL_BETWEEN;
}

/* Takes some of the bytes, which lie within one page and after its header. */
static bool take_content(struct decoder_state *decoder, const uint8_t *data, size_t *size,
                         struct error *err)
{
    if (decoder->phase == WAL_ALIGNING) {
        *size = min_u64(*size, align_up(decoder->position, RECORD_ALIGNMENT) - decoder->position);
        return all_zero(data, *size) || invalid(err, decoder->position, "padding is not zero");
    }
    if (decoder->phase == WAL_BETWEEN) {
        decoder->phase = WAL_IN_RECORD;
        decoder->record_start = decoder->position;
        decoder->record_size = WAL_RECORD_HEADER_SIZE;
        decoder->record_seen = 0;
        decoder->crc = UINT32_MAX;
    }
    bool checking = decoder->phase == WAL_IN_RECORD;
    if (checking && decoder->record_seen < WAL_RECORD_HEADER_SIZE) {
        *size = min_u64(*size, WAL_RECORD_HEADER_SIZE - decoder->record_seen);
        if (!take_record_header(decoder, data, *size, err))
            return false;
    } else {
        *size = min_u64(*size, decoder->record_size - decoder->record_seen);
        decoder->record_seen += (uint32_t)*size;
        if (checking)
            decoder->crc = crc_add(decoder->crc, data, *size);
    }
    if (decoder->record_seen < decoder->record_size)
        return true;
    decoder->phase = WAL_ALIGNING;
    return !checking || check_crc(decoder, err);
}

static bool take(struct wal_checker *checker, const void *data, size_t size, struct error *err)
{
    const struct cluster_identity *cluster = &checker->cluster;
    struct decoder_state *decoder = &checker->decoder;
    const uint8_t *next = data;

    while (size > 0) {
        lsn_t page = align_down(decoder->position, cluster->page_size);
        size_t offset = decoder->position - page;
        size_t header_size = page_header_size(cluster, page);
        size_t taken = min_u64(size, cluster->page_size - offset);

        if (decoder->phase == WAL_SWITCHING) {
            /* Nothing reads this padding, and a standby may send a recycled file's bytes for it. */
            taken = min_u64(size, segment_end(cluster, page) - decoder->position);
        } else if (offset < header_size) {
            taken = min_u64(size, header_size - offset);
            memcpy(checker->page_header + offset, next, taken);
            if (offset + taken == header_size && !check_page(checker, page, err))
                return false;
        } else if (!take_content(decoder, next, &taken, err)) {
            return false;
        }
        decoder->position += taken;
        next += taken;
        size -= taken;
        finish_record(checker);
    }
    return true;
}

bool wal_check(struct wal_checker *checker, const void *data, size_t size, struct error *err)
{
    uint16_t magic = checker->decoder.page_magic;
    if (take(checker, data, size, err))
        return true;
    if (magic == 0)
        memcpy(&magic, checker->page_header, sizeof(magic));
    wal_mention_untested(magic, err);
    return false;
}
