#include "unit/support.h"
#include "unit/wal_writer.h"
#include "wal/check.h"

#define PAGE (8 * KIB)
/* The second segment is the first of another 4 GB, so every test crosses that boundary too. */
#define START (4 * GIB - MIB)

static struct error err;

static struct wal_checker checker_at(const struct wal_writer *wal, lsn_t segment)
{
    return wal_checker_at(&wal->cluster, wal->timeline, decoder_at_segment(segment));
}

static bool check_until(struct wal_checker *checker, const struct wal_writer *wal, lsn_t end)
{
    lsn_t position = checker->decoder.position;
    return wal_check(checker, wal_writer_at(wal, position), end - position, &err);
}

/* Records with every relation to a page boundary. Returns their count. */
static size_t write_assortment(struct wal_writer *wal, lsn_t *ends)
{
    size_t count = 0;
    for (uint32_t size = 24; size <= 33; size++)
        ends[count++] = write_record(wal, size);
    for (uint64_t room = 0; room <= 32; room += 8) {
        ends[count++] = write_record_until(wal, align_up(wal->end, PAGE) - room);
        ends[count++] = write_record(wal, 61);
    }
    ends[count++] = write_record(wal, 3 * PAGE + 1);
    return count;
}

static void the_last_whole_record_is_known_after_every_byte(void **state)
{
    (void)state;
    AUTO_WRITER struct wal_writer wal = wal_writer_new(START, 3);
    lsn_t ends[64] = {START};
    size_t count = 1 + write_assortment(&wal, ends + 1);
    ends[count++] = write_switch(&wal);
    ends[count++] = write_record(&wal, MIB + 77);

    struct wal_checker checker = checker_at(&wal, START);
    size_t whole = 0;
    for (lsn_t end = START + 1; end <= wal.end; end++) {
        assert_succeeds(check_until(&checker, &wal, end));
        whole += ends[whole + 1] == end;
        assert_int_equal(checker.decoder.last.end, ends[whole]);
    }
    assert_int_equal(whole + 1, count);
}

static void the_size_of_the_pieces_makes_no_difference(void **state)
{
    (void)state;
    AUTO_WRITER struct wal_writer wal = wal_writer_new(START, 4);
    uint64_t seed = 1;
    while (wal.end < START + 2 * MIB)
        write_record(&wal, 24 + (uint32_t)random_below(&seed, 1 << random_below(&seed, 16)));
    for (uint64_t largest = 2; largest <= 4 * MIB; largest *= 8) {
        struct wal_checker checker = checker_at(&wal, START);
        for (lsn_t end = START; end < wal.end;) {
            end = min_u64(wal.end, end + random_below(&seed, largest));
            assert_succeeds(check_until(&checker, &wal, end));
        }
        assert_int_equal(checker.decoder.last.end, wal.end);
        assert_int_equal(checker.decoder.last.record_start, wal.last_record);
    }
}

static void checking_resumes_after_any_record_and_at_any_page_boundary(void **state)
{
    (void)state;
    AUTO_WRITER struct wal_writer wal = wal_writer_new(START, 2);
    lsn_t ends[64];
    write_assortment(&wal, ends);
    write_switch(&wal);
    write_record(&wal, 100);

    struct wal_checker first = checker_at(&wal, START);
    for (lsn_t at = START; at < wal.end; at += PAGE) {
        assert_succeeds(check_until(&first, &wal, at));
        struct decoder_state cursors[] = {first.decoder,
                                          decoder_after_record(&wal.cluster, first.decoder.last)};
        for (size_t i = 0; i < COUNT_OF(cursors); i++) {
            struct wal_checker resumed = wal_checker_at(&wal.cluster, 1, cursors[i]);
            assert_succeeds(check_until(&resumed, &wal, wal.end));
            assert_int_equal(resumed.decoder.last.end, wal.end);
        }
    }
}

static void no_changed_bit_gets_into_a_checked_record(void **state)
{
    (void)state;
    AUTO_WRITER struct wal_writer wal = wal_writer_new(START, 1);
    write_record(&wal, 50);
    write_record_until(&wal, START + PAGE - 8);
    write_record(&wal, 99);
    write_record(&wal, 24);

    for (lsn_t at = START; at < wal.end; at++) {
        for (int bit = 0; bit < 8; bit++) {
            /* PostgreSQL ignores these flags too: a backup hint, and an overwrite of nothing. */
            if ((at % PAGE == PAGE_FLAGS_AT && bit == 2) ||
                (at == START + PAGE_FLAGS_AT && bit == 3))
                continue;
            struct wal_checker checker = checker_at(&wal, START);
            *wal_writer_at(&wal, at) ^= 1 << bit;
            check_until(&checker, &wal, wal.end);
            *wal_writer_at(&wal, at) ^= 1 << bit;
            /* One page alone cannot tell a changed magic from a newer version's. */
            assert_in_range(checker.decoder.last.end, START, at < START + 2 ? START + PAGE : at);
        }
    }
}

static void each_fault_is_named_with_its_position(void **state)
{
    (void)state;
    static const struct {
        lsn_t offset;
        uint8_t change;
        enum error_kind kind;
        const char *message;
    } faults[] = {
        {PAGE + PAGE_MAGIC_AT, 1, ERROR_DAMAGE, "at 0/FFF02000: wrong page magic"},
        {PAGE + PAGE_FLAGS_AT, 16, ERROR_DAMAGE, "at 0/FFF02000: wrong page flags"},
        {PAGE + PAGE_FLAGS_AT, 2, ERROR_DAMAGE, "at 0/FFF02000: wrong page flags"},
        {PAGE + PAGE_TIMELINE_AT, 3, ERROR_DAMAGE, "a page of timeline 2 is out of place"},
        {PAGE + PAGE_ADDRESS_AT + 2, 0x10, ERROR_DAMAGE, "the page belongs at 0/FFE02000"},
        {PAGE + PAGE_REMAINING_AT, 8, ERROR_DAMAGE, "the page continues a record by"},
        {PAGE_SYSTEM_ID_AT, 1, ERROR_CONFLICT, "is 7000, but the store belongs to cluster 7001"},
        {PAGE_SEGMENT_SIZE_AT + 2, 0x30, ERROR_CONFLICT, "are 2097152 and 8192 bytes"},
        {40, 64, ERROR_DAMAGE, "at 0/FFF00028: a record of 0 bytes"},
        {40 + 30, 1, ERROR_DAMAGE, "at 0/FFF00028: the record's CRC is wrong"},
        {104 + RECORD_PREV_AT, 8, ERROR_DAMAGE, "follows 0/FFF00020, not 0/FFF00028"},
    };
    AUTO_WRITER struct wal_writer wal = wal_writer_new(START, 1);
    write_record(&wal, 64);
    write_record(&wal, PAGE);
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        struct wal_checker checker = checker_at(&wal, START);
        wal.bytes[faults[i].offset] ^= faults[i].change;
        assert_fails(check_until(&checker, &wal, wal.end), faults[i].kind, faults[i].message);
        wal.bytes[faults[i].offset] ^= faults[i].change;
    }
}

static void a_valid_record_that_follows_another_one_is_refused(void **state)
{
    (void)state;
    AUTO_WRITER struct wal_writer wal = wal_writer_new(START, 1);
    lsn_t good_end = write_record(&wal, 100);
    wal.last_record -= 8;
    write_record(&wal, 100);

    struct wal_checker checker = checker_at(&wal, START);
    assert_fails(check_until(&checker, &wal, wal.end), ERROR_DAMAGE, "the record follows");
    assert_int_equal(checker.decoder.last.end, good_end);
}

static void a_switch_counts_once_its_padding_has_arrived(void **state)
{
    (void)state;
    /* The switch record fits, fills the segment, or crosses into the next one. */
    for (uint64_t room = 0; room <= 32; room += 8) {
        AUTO_WRITER struct wal_writer wal = wal_writer_new(START, 3);
        lsn_t before = write_record_until(&wal, START + MIB - room);
        lsn_t after = write_switch(&wal);
        write_record(&wal, 100);
        assert_int_equal(after, START + (room >= 24 ? MIB : 2 * MIB));

        struct wal_checker checker = checker_at(&wal, START);
        assert_succeeds(check_until(&checker, &wal, after - 1));
        assert_int_equal(checker.decoder.last.end, before);
        assert_succeeds(check_until(&checker, &wal, after));
        assert_int_equal(checker.decoder.last.end, after);
        assert_int_equal(checker.decoder.last.record_end, before + 24 + (room >= 24 ? 0 : 40));
        assert_succeeds(check_until(&checker, &wal, wal.end));
        assert_int_equal(checker.decoder.last.end, wal.end);
    }
}

static void an_overwritten_continuation_abandons_its_record(void **state)
{
    (void)state;
    const lsn_t cuts[] = {START + PAGE, START + MIB, START + MIB + PAGE};
    for (size_t i = 0; i < COUNT_OF(cuts); i++) {
        AUTO_WRITER struct wal_writer wal = wal_writer_new(START, 2);
        lsn_t before = write_record(&wal, 100);
        write_abandoned_record(&wal, cuts[i]);
        write_record(&wal, 42);

        struct wal_checker checker = checker_at(&wal, START);
        assert_succeeds(check_until(&checker, &wal, wal.end - 1));
        assert_int_equal(checker.decoder.last.end, before);
        assert_succeeds(check_until(&checker, &wal, wal.end));
        assert_int_equal(checker.decoder.last.end, wal.end);

        wal_writer_at(&wal, cuts[i])[PAGE_FLAGS_AT] &= ~8;
        checker = checker_at(&wal, START);
        assert_fails(check_until(&checker, &wal, wal.end), ERROR_DAMAGE, "continues a record by 0");
    }
}

static void checking_can_begin_inside_a_record_of_several_segments(void **state)
{
    (void)state;
    AUTO_WRITER struct wal_writer wal = wal_writer_new(START, 3);
    write_record(&wal, 2 * MIB + 1001);
    write_record(&wal, 100);
    for (lsn_t segment = START; segment < wal.end; segment += MIB) {
        struct wal_checker checker = checker_at(&wal, segment);
        assert_succeeds(check_until(&checker, &wal, wal.end));
        assert_int_equal(checker.decoder.last.end, wal.end);
    }
}

static void timelines_may_rise_to_the_checkers_but_never_fall(void **state)
{
    (void)state;
    AUTO_WRITER struct wal_writer wal = wal_writer_new(START, 1);
    write_record_until(&wal, START + PAGE);
    wal.timeline = 3;
    write_record_until(&wal, START + 2 * PAGE);
    struct wal_checker checker = checker_at(&wal, START);
    wal.timeline = 2;
    write_record(&wal, 100);

    assert_fails(check_until(&checker, &wal, wal.end), ERROR_DAMAGE, "timeline 2 is out of place");
    assert_int_equal(checker.decoder.last.end, START + 2 * PAGE);
}

static void a_newer_magic_is_accepted_and_an_older_is_not(void **state)
{
    (void)state;
    const uint16_t magics[] = {0xD101, 0xD106, 0xD118, 0xD140};
    for (size_t i = 0; i < COUNT_OF(magics); i++) {
        AUTO_WRITER struct wal_writer wal = wal_writer_new(START, 1);
        struct cluster_identity cluster = {0};
        wal.magic = magics[i];
        write_record(&wal, 2 * PAGE);

        struct wal_checker checker = checker_at(&wal, START);
        assert_int_equal(check_until(&checker, &wal, wal.end), i > 0);
        assert_int_equal(wal_read_identity(wal.bytes, &cluster, &err), i > 0);
        assert_int_equal(cluster.segment_size, i > 0 ? MIB : 0);
    }
}

static void the_overwrite_flag_goes_by_the_servers_version(void **state)
{
    (void)state;
    const uint16_t magics[] = {0xD118, 0xD120};
    for (size_t i = 0; i < COUNT_OF(magics); i++) {
        AUTO_WRITER struct wal_writer wal = wal_writer_new(START, 1);
        wal.magic = magics[i];
        write_abandoned_record(&wal, START + PAGE);
        write_record(&wal, 42);
        uint8_t *page = wal_writer_at(&wal, START + PAGE);

        struct wal_checker checker = checker_at(&wal, START);
        assert_int_equal(page[PAGE_FLAGS_AT], i == 0 ? 8 : 4);
        assert_succeeds(check_until(&checker, &wal, wal.end));
        assert_true(wal_page_may_overwrite(page, PAGE));

        page[PAGE_FLAGS_AT] ^= 8 | 4;
        checker = checker_at(&wal, START);
        assert_false(wal_page_may_overwrite(page, PAGE));
        assert_fails(check_until(&checker, &wal, wal.end), ERROR_DAMAGE, "invalid WAL");
        assert_int_equal(strstr(err.message, "untested version") != NULL, i > 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_last_whole_record_is_known_after_every_byte),
        cmocka_unit_test(the_size_of_the_pieces_makes_no_difference),
        cmocka_unit_test(checking_resumes_after_any_record_and_at_any_page_boundary),
        cmocka_unit_test(no_changed_bit_gets_into_a_checked_record),
        cmocka_unit_test(each_fault_is_named_with_its_position),
        cmocka_unit_test(a_valid_record_that_follows_another_one_is_refused),
        cmocka_unit_test(a_switch_counts_once_its_padding_has_arrived),
        cmocka_unit_test(an_overwritten_continuation_abandons_its_record),
        cmocka_unit_test(checking_can_begin_inside_a_record_of_several_segments),
        cmocka_unit_test(timelines_may_rise_to_the_checkers_but_never_fall),
        cmocka_unit_test(a_newer_magic_is_accepted_and_an_older_is_not),
        cmocka_unit_test(the_overwrite_flag_goes_by_the_servers_version),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
