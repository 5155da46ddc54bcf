/* The WAL validator and the segment scan, on 1 kB pages so that a short input crosses many. */
#include <isa-l/crc.h>

#include "fuzz/harness.h"
#include "unit/wal_writer.h"
#include "util/digest.h"
#include "wal/origin.h"
#include "wal/records.h"
#include "wal/scan.h"

#define SEGMENT (7 * MIB)
#define TIMELINE 3
#define SEED_SIZE (6 * KIB)

struct options {
    uint8_t repairs;  /* how many wrong checksums and links the harness corrects */
    uint8_t piece;    /* the size of the pieces, less one */
    uint8_t near_end; /* odd: the input starts two pages before the segment's end */
    uint8_t pad;      /* odd: the scan sees a whole segment */
};

static const struct cluster_identity cluster = {7001, MIB, KIB};

static struct wal_checker first_checker(const struct options *options)
{
    lsn_t late = SEGMENT + MIB - 2 * KIB;
    return wal_checker_at(
        &cluster, TIMELINE,
        options->near_end % 2
            ? decoder_after_record(&cluster, (struct last_record){late, SEGMENT, late})
            : decoder_at_segment(SEGMENT));
}

/* The position of a field in a record's header, which a page header may interrupt. */
static lsn_t field_at(lsn_t record, size_t offset)
{
    lsn_t page = align_down(record + offset, KIB);
    if (page <= record)
        return record + offset;
    return record + offset + (page % MIB == 0 ? WAL_LONG_HEADER_SIZE : 24);
}

/* Corrects the first fault, if it is one that a fuzzer cannot be expected to guess. */
static bool repair(const struct options *options, uint8_t *wal, size_t size)
{
    struct wal_checker checker = first_checker(options);
    const struct decoder_state *decoder = &checker.decoder;
    lsn_t start = decoder->position;
    struct error err;
    if (wal_check(&checker, wal, size, &err))
        return false;
    lsn_t page = align_down(decoder->position, KIB);
    uint32_t crc = ~crc32_iscsi(checker.decoder.record_header, RECORD_CRC_AT, decoder->crc);
    if (strstr(err.message, "CRC"))
        memcpy(wal + (field_at(decoder->record_start, RECORD_CRC_AT) - start), &crc, sizeof(crc));
    else if (strstr(err.message, "follows"))
        memcpy(wal + (field_at(decoder->record_start, RECORD_PREV_AT) - start),
               &decoder->last.record_start, sizeof(lsn_t));
    else if (strstr(err.message, "belongs at"))
        memcpy(wal + (page + PAGE_ADDRESS_AT - start), &page, sizeof(page));
    else
        return false;
    return true;
}

static void check_in_any_pieces(const struct options *options, const uint8_t *wal, size_t size)
{
    struct wal_checker whole = first_checker(options);
    struct wal_checker pieces = whole;
    lsn_t start = whole.decoder.position;
    struct error err;
    bool valid = wal_check(&whole, wal, size, &err);
    bool pieces_valid = true;
    for (size_t done = 0; pieces_valid && done < size; done += options->piece + 1U) {
        pieces_valid =
            wal_check(&pieces, wal + done, min_u64(options->piece + 1U, size - done), &err);
    }
    struct last_record last = whole.decoder.last;
    assert(valid == pieces_valid && memcmp(&last, &pieces.decoder.last, sizeof(last)) == 0);
    assert(last.end >= start && last.end <= start + size && last.end % 8 == 0);
    assert(last.record_start < last.record_end && last.record_end <= last.end);

    /* A restart goes on from the last record alone. */
    struct wal_checker resumed =
        wal_checker_at(&cluster, TIMELINE, decoder_after_record(&cluster, last));
    bool rest_valid = wal_check(&resumed, wal + (last.end - start), start + size - last.end, &err);
    assert(!valid || (rest_valid && resumed.decoder.last.end == last.end));
}

static bool visit_record(void *context, const struct decoded_record *record, struct error *err)
{
    const struct record_walk *walk = context;
    struct wal_edit edits[TABLESPACE_EDITS];
    (void)err;
    assert(record->previous_end <= record->start && record->start < walk->checker.decoder.last.end);
    assert(record->kind == RECORD_OTHER || strlen(record->text) <= walk->kept);
    if (record->kind != RECORD_CREATE_TABLESPACE || !*record->text)
        return true;
    record_walk_empty_location(walk, record, edits);
    for (size_t i = 0; i < TABLESPACE_EDITS; i++)
        assert(edits[i].lsn > record->start && edits[i].lsn < walk->checker.decoder.last.end);
    return true;
}

static void walk_records(const struct options *options, const uint8_t *wal, size_t size)
{
    struct wal_checker checker = first_checker(options);
    AUTO_RECORD_WALK struct record_walk walk = {checker, visit_record, &walk};
    struct error err;
    assert(record_walk_add(&walk, wal, size, &err) == wal_check(&checker, wal, size, &err));
    assert(walk.checker.decoder.last.end == checker.decoder.last.end);
}

static void scan_segment(const struct options *options, const uint8_t *wal, size_t size)
{
    static uint8_t segment[MIB];
    struct wal_scan scan;
    struct cluster_identity claimed;
    struct error err;
    size = min_u64(size, MIB);
    size_t scanned = options->pad % 2 ? MIB : size;
    memcpy(segment, wal, size);
    if (wal_read_identity(segment, &claimed, &err))
        assert(cluster_identity_is_valid(&claimed));
    if (!wal_is_of_this_platform(segment, &err))
        assert(!wal_read_identity(segment, &claimed, &err));
    wal_scan_begin(&scan, &cluster, TIMELINE, decoder_at_segment(SEGMENT));
    wal_scan_add(&scan, segment, size);
    wal_scan_add(&scan, segment + size, scanned - size);
    uint32_t length = wal_scan_length(&scan);
    assert(length <= scanned && wal_scan_digest(&scan) == digest_add(0, segment, length));
    assert(!wal_scan_is_padded(&scan) || all_zero(segment + length, scanned - length));
    memset(segment, 0, size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct options options;
    fuzz_take(&data, &size, &options, sizeof(options));
    AUTO_FREE uint8_t *wal = malloc(size + (size == 0));
    memcpy(wal, data, size);
    for (int i = 0; i < options.repairs % 32 && repair(&options, wal, size);)
        i++;
    check_in_any_pieces(&options, wal, size);
    walk_records(&options, wal, size);
    if (options.near_end % 2 == 0)
        scan_segment(&options, wal, size);
    return 0;
}

static void seed(bool near_end, lsn_t switch_at)
{
    AUTO_WRITER struct wal_writer writer = wal_writer_new(SEGMENT, 3);
    struct {
        struct options options;
        uint8_t wal[SEED_SIZE];
    } input = {.options = {.repairs = 31, .piece = 99, .near_end = near_end, .pad = true}};
    lsn_t start = writer.end = first_checker(&input.options).decoder.position;
    writer.cluster = cluster;
    writer.last_record = near_end ? SEGMENT : 0;
    write_record(&writer, 24);
    write_record(&writer, 301);
    write_abandoned_record(&writer, start + KIB);
    writer.timeline = TIMELINE;
    write_record_until(&writer, start + switch_at);
    write_switch(&writer);
    write_record(&writer, 1500);
    memcpy(input.wal, wal_writer_at(&writer, start), sizeof(input.wal));
    fuzz_seed(&input, sizeof(input));
}

/* One record for the walk to decode. The repairs give it its checksum. */
static void seed_record(uint8_t manager, uint8_t info, const char *body, size_t size)
{
    AUTO_WRITER struct wal_writer writer = wal_writer_new(SEGMENT, 1);
    struct {
        struct options options;
        uint8_t wal[256];
    } input = {.options.repairs = 1};
    uint8_t *record = input.wal + WAL_LONG_HEADER_SIZE;
    writer.cluster = cluster;
    writer.timeline = TIMELINE;
    write_record(&writer, 160);
    memcpy(input.wal, wal_writer_at(&writer, SEGMENT), sizeof(input.wal));
    record[RECORD_INFO_AT] = info;
    record[RECORD_INFO_AT + 1] = manager;
    memcpy(record + RECORD_CRC_AT + sizeof(uint32_t), body, size);
    fuzz_seed(&input, sizeof(input));
}

#define SEED_RECORD(manager, info, literal) seed_record(manager, info, literal, sizeof(literal))

void fuzz_prepare(void)
{
    SEED_RECORD(0, 0x00, "\xFF\x58");                       /* a shutdown checkpoint */
    SEED_RECORD(0, 0x70, "\xFF\x48timetimename");           /* a restore point */
    SEED_RECORD(1, 0xB0, "\xFD..\xFF\x20timetime\3\0\0\0"); /* COMMIT PREPARED */
    SEED_RECORD(4, 0x20, "\xFF\x0C");                       /* DROP DATABASE */
    SEED_RECORD(5, 0x00, "\xFF\x09oid./srv");               /* CREATE TABLESPACE */
    SEED_RECORD(10, 0x70, "\0\x10......\x1F..\x80\6\0\0");  /* pg_database, in place */
    for (lsn_t switch_at = 2 * KIB - 32; switch_at <= 2 * KIB; switch_at += 8) {
        seed(false, switch_at);
        seed(true, switch_at);
    }
    seed(true, 3 * KIB + 104);
}
