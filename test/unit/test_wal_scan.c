#include "unit/support.h"
#include "unit/wal_writer.h"
#include "wal/scan.h"

#define START (16 * MIB)

/* Scans a file's first bytes, knowing nothing of the file before. */
static struct wal_scan scan_file(const struct wal_writer *wal, lsn_t segment, size_t size)
{
    struct wal_scan scan;
    wal_scan_begin(&scan, &wal->cluster, 1, decoder_at_segment(segment));
    for (size_t done = 0; done < size; done += 100000)
        wal_scan_add(&scan, wal_writer_at(wal, segment + done), min_u64(100000, size - done));
    return scan;
}

static void every_segment_of_a_long_record_is_whole(void **state)
{
    (void)state;
    AUTO_WRITER struct wal_writer wal = wal_writer_new(START, 3);
    write_record(&wal, 2 * MIB);
    write_record_until(&wal, START + 3 * MIB);
    for (lsn_t segment = START; segment < wal.end; segment += MIB) {
        struct wal_scan scan = scan_file(&wal, segment, MIB);
        assert_true(wal_scan_is_whole(&scan));
        assert_false(wal_scan_is_padded(&scan));
        assert_int_equal(wal_scan_length(&scan), MIB);
    }
}

static void what_follows_a_switch_does_not_matter(void **state)
{
    (void)state;
    AUTO_WRITER struct wal_writer wal = wal_writer_new(START, 1);
    write_record_until(&wal, START + 1000);
    write_switch(&wal);
    memset(wal.bytes + 50000, 0xEE, 100);

    struct wal_scan scan = scan_file(&wal, START, MIB);
    assert_true(wal_scan_is_whole(&scan));
    assert_int_equal(wal_scan_length(&scan), 1024);
}

static void a_segment_with_only_the_end_of_a_switch_record_is_whole(void **state)
{
    (void)state;
    for (uint64_t room = 8; room <= 16; room += 8) {
        AUTO_WRITER struct wal_writer wal = wal_writer_new(START, 2);
        write_record_until(&wal, START + MIB - room);
        write_switch(&wal);

        struct wal_scan scan = scan_file(&wal, START + MIB, MIB);
        assert_true(wal_scan_is_whole(&scan));
        assert_int_equal(wal_scan_length(&scan), 40 + 24 - room);

        wal.end = START + MIB - room;
        write_record(&wal, 24);
        scan = scan_file(&wal, START + MIB, MIB);
        assert_true(wal_scan_is_padded(&scan));
    }
}

static void an_unfinished_segment_is_padded_only_if_zeros_follow(void **state)
{
    (void)state;
    AUTO_WRITER struct wal_writer wal = wal_writer_new(START, 1);
    write_record_until(&wal, START + 20000);

    struct wal_scan scan = scan_file(&wal, START, MIB);
    assert_false(wal_scan_is_whole(&scan));
    assert_true(wal_scan_is_padded(&scan));
    assert_int_equal(wal_scan_length(&scan), 20000);

    wal.bytes[MIB - 1] = 1;
    scan = scan_file(&wal, START, MIB);
    assert_false(wal_scan_is_padded(&scan));
    assert_int_equal(wal_scan_length(&scan), 20000);
}

static void a_short_file_is_not_whole(void **state)
{
    (void)state;
    AUTO_WRITER struct wal_writer wal = wal_writer_new(START, 1);
    write_record(&wal, 100);
    write_switch(&wal);

    struct wal_scan scan = scan_file(&wal, START, MIB - 1);
    assert_false(wal_scan_is_whole(&scan));
}

static void a_recycled_or_empty_file_holds_nothing(void **state)
{
    (void)state;
    AUTO_WRITER struct wal_writer wal = wal_writer_new(START, 2);
    write_record(&wal, 100);
    write_switch(&wal);
    wal.start += 7 * MIB;
    for (lsn_t segment = wal.start; segment < wal.start + 2 * MIB; segment += MIB) {
        struct wal_scan scan = scan_file(&wal, segment, MIB);
        assert_false(wal_scan_is_whole(&scan));
        assert_false(wal_scan_is_padded(&scan));
        assert_int_equal(wal_scan_length(&scan), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_segment_of_a_long_record_is_whole),
        cmocka_unit_test(what_follows_a_switch_does_not_matter),
        cmocka_unit_test(a_segment_with_only_the_end_of_a_switch_record_is_whole),
        cmocka_unit_test(an_unfinished_segment_is_padded_only_if_zeros_follow),
        cmocka_unit_test(a_short_file_is_not_whole),
        cmocka_unit_test(a_recycled_or_empty_file_holds_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
