#include "unit/support.h"
#include "wal/history.h"

static struct error err;

static struct wal_history parsed(uint32_t timeline, const char *text)
{
    struct wal_history history = {0};
    assert_succeeds(wal_history_parse(timeline, text, strlen(text), &history, &err));
    return history;
}

static void each_position_belongs_to_the_timeline_that_wrote_it(void **state)
{
    (void)state;
    AUTO_HISTORY struct wal_history history =
        parsed(5, "1\t0/300100\tno recovery target specified\n\n# a note\n 3\t0/500000\r\n");
    struct cluster_identity cluster = {1, MIB, 8192};

    assert_int_equal(wal_history_last(&history)->timeline, 5);
    assert_int_equal(wal_history_at(&history, 0)->timeline, 1);
    assert_int_equal(wal_history_at(&history, 0x3000FF)->timeline, 1);
    assert_int_equal(wal_history_at(&history, 0x300100)->timeline, 3);
    assert_int_equal(wal_history_at(&history, 0x500000)->timeline, 5);
    /* A switchpoint inside a segment copies it under the new name. One at a boundary does not. */
    assert_int_equal(wal_history_file_timeline(&history, &cluster, 0x2FFFFF), 1);
    assert_int_equal(wal_history_file_timeline(&history, &cluster, 0x300000), 3);
    assert_int_equal(wal_history_file_timeline(&history, &cluster, 0x4FFFFF), 3);
}

static void histories_fork_where_they_first_differ(void **state)
{
    (void)state;
    AUTO_HISTORY struct wal_history root = parsed(1, "");
    AUTO_HISTORY struct wal_history child = parsed(2, "1\t0/500\n");
    AUTO_HISTORY struct wal_history grandchild = parsed(3, "1\t0/500\n2\t0/900\n");
    AUTO_HISTORY struct wal_history namesake = parsed(2, "1\t0/400\n");

    assert_int_equal(wal_history_switchpoint(&root, &child), 0x500);
    assert_int_equal(wal_history_switchpoint(&grandchild, &child), 0x900);
    assert_int_equal(wal_history_switchpoint(&child, &namesake), 0x400);
    assert_int_equal(wal_history_switchpoint(&child, &child), UINT64_MAX);
}

static void an_ancestor_may_have_written_nothing(void **state)
{
    (void)state;
    AUTO_HISTORY struct wal_history history = parsed(3, "1\t0/900\n2\t0/500\n");
    assert_int_equal(wal_history_at(&history, 0x4FF)->timeline, 1);
    assert_int_equal(wal_history_at(&history, 0x4FF)->end, 0x500);
    assert_int_equal(wal_history_at(&history, 0x500)->timeline, 3);
}

static void a_bad_line_is_named(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "1\t0/1\nx\t0/2", "1\t0/1\n2",      "1\t0/1\n2\t0",    "1\t0/1\n2\t0/2x",
        "1\t0/1\n1\t0/2", "1\t0/1\n3\t0/2", "1\t0/1\n-2\t0/2", "1\t0/1\n4294967298\t0/2",
        "\n0\t0/2",
    };
    struct wal_history history;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_fails(wal_history_parse(3, texts[i], strlen(texts[i]), &history, &err), ERROR_DAMAGE,
                     "line 2 of the history of timeline 3");
    assert_fails(wal_history_parse(3, "1\t0/1\0x", 7, &history, &err), ERROR_DAMAGE, "not text");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_position_belongs_to_the_timeline_that_wrote_it),
        cmocka_unit_test(histories_fork_where_they_first_differ),
        cmocka_unit_test(an_ancestor_may_have_written_nothing),
        cmocka_unit_test(a_bad_line_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
