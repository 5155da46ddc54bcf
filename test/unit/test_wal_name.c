#include "unit/support.h"
#include "wal/name.h"

static struct error err;

static struct wal_name parsed(const char *text)
{
    struct wal_name name;
    assert_succeeds(wal_name_parse(text, &name, &err));
    return name;
}

static void names_round_trip_and_sort_as_postgresql_archives_them(void **state)
{
    (void)state;
    static const char *const in_order[] = {
        "00000002.history",
        "0000000A.history",
        "0000000100000000000000FF",
        "0000000100000000000000FF.partial",
        "0000000100000000000000FF.00000028.backup",
        "0000000100000000000000FF.00001000.backup",
        "000000010000000100000000",
        "FFFFFFFF0000000000000001",
    };
    for (size_t i = 0; i < COUNT_OF(in_order); i++) {
        struct wal_name a = parsed(in_order[i]);
        assert_string_equal(wal_name_format(a).text, in_order[i]);
        for (size_t j = 0; j < COUNT_OF(in_order); j++) {
            struct wal_name b = parsed(in_order[j]);
            assert_int_equal(wal_name_compare(&a, &b) < 0, i < j);
            assert_int_equal(wal_name_compare(&a, &b) == 0, i == j);
        }
    }
}

static void anything_else_is_not_a_name(void **state)
{
    (void)state;
    static const char *const others[] = {
        "",
        "..",
        "lost+found",
        "../000000010000000000000001",
        "000000010000000000000001/",
        "00000001000000000000001",
        "0000000100000000000000011",
        "00000001000000000000000a",
        "000000000000000000000001",
        "000000010000000000000001~",
        "000000010000000000000001\n",
        "000000010000000000000001.history",
        "000000010000000000000001.28.backup",
        "000000010000000000000001.00000028.backup/..",
        "00000002.partial",
    };
    struct wal_name name;
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_fails(wal_name_parse(others[i], &name, &err), ERROR_OTHER, "is not the name of");
}

static void names_and_positions_agree_for_every_segment_size(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (uint32_t size = MIB; size <= GIB; size *= 2) {
        struct cluster_identity cluster = {1, size, 8192};
        for (int i = 0; i < 100; i++) {
            lsn_t lsn = random_below(&seed, 100 * GIB);
            struct wal_name name = wal_name_at(&cluster, 1, lsn, WAL_SEGMENT);
            assert_true(wal_name_fits(&cluster, name));
            assert_int_equal(wal_name_start(&cluster, name), lsn - lsn % size);
        }
    }
    struct cluster_identity usual = {1, 16 * MIB, 8192};
    assert_string_equal(wal_name_format(wal_name_at(&usual, 3, 0x2FF000001, WAL_SEGMENT)).text,
                        "0000000300000002000000FF");
    assert_false(wal_name_fits(&usual, parsed("000000030000000200000100")));
}

static void positions_parse_strictly(void **state)
{
    (void)state;
    static const char *const wrong[] = {"",     "0",    "0/",    "/0",          "1/2x",
                                        "-1/0", " 1/0", "0x1/0", "1/123456789", "1/2/3"};
    lsn_t lsn;
    const char *rest;
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_false(lsn_parse(wrong[i], &lsn, NULL));
    assert_true(lsn_parse("FFFFFFFF/0000a", &lsn, NULL));
    assert_int_equal(lsn, 0xFFFFFFFF0000000A);
    assert_true(lsn_parse("1/2\treason", &lsn, &rest));
    assert_string_equal(rest, "\treason");
}

static void only_sizes_that_postgresql_allows_are_valid(void **state)
{
    (void)state;
    assert_true(cluster_identity_is_valid(&(struct cluster_identity){1, MIB, 64 * KIB}));
    assert_true(cluster_identity_is_valid(&(struct cluster_identity){1, GIB, KIB}));
    assert_false(cluster_identity_is_valid(&(struct cluster_identity){1, 0, 8192}));
    assert_false(cluster_identity_is_valid(&(struct cluster_identity){1, 3 * MIB, 8192}));
    assert_false(cluster_identity_is_valid(&(struct cluster_identity){1, 2 * GIB, 8192}));
    assert_false(cluster_identity_is_valid(&(struct cluster_identity){1, MIB, 8000}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_round_trip_and_sort_as_postgresql_archives_them),
        cmocka_unit_test(anything_else_is_not_a_name),
        cmocka_unit_test(names_and_positions_agree_for_every_segment_size),
        cmocka_unit_test(positions_parse_strictly),
        cmocka_unit_test(only_sizes_that_postgresql_allows_are_valid),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
