/* Where a store goes on with a server, for every way in which their histories can relate. */
#include "unit/support.h"

#include "receiver/plan.h"

#define SEGMENT MIB

struct outcome {
    enum plan_verdict verdict;
    struct plan plan;
};

static struct store_end ending_at(uint32_t timeline, lsn_t lsn)
{
    return (struct store_end){timeline, {lsn, lsn - 64, lsn}, lsn, 0};
}

static struct outcome decide(struct store_end end, const char *ours, uint32_t timeline,
                             const char *theirs, lsn_t server_end)
{
    struct server_facts server = {.cluster = {1, SEGMENT, 8192}, .end = server_end};
    AUTO_HISTORY struct wal_history history = {0};
    struct outcome outcome = {0};
    struct error err;
    assert_succeeds(wal_history_parse(end.timeline, ours, strlen(ours), &history, &err));
    assert_succeeds(wal_history_parse(timeline, theirs, strlen(theirs), &server.history, &err));
    outcome.verdict = plan_resume(&end, &history, &server, &outcome.plan, &err);
    wal_history_free(&server.history);
    return outcome;
}

static void assert_follows(struct outcome outcome, uint32_t timeline, lsn_t start, bool abandons)
{
    assert_int_equal(outcome.verdict, PLAN_FOLLOW);
    assert_int_equal(outcome.plan.timeline, timeline);
    assert_int_equal(outcome.plan.start, start);
    assert_int_equal(outcome.plan.abandoned_from != 0, abandons);
}

static void resumes_at_the_end_after_comparing_the_last_segment(void **state)
{
    (void)state;
    struct outcome outcome = decide(ending_at(1, 0x540000), "", 1, "", 0x900000);
    assert_follows(outcome, 1, 0x540000, false);
    assert_int_equal(outcome.plan.overlap_from, 0x500000);
    assert_int_equal(outcome.plan.overlap_to, 0x540000);
}

static void compares_a_switch_record_and_not_its_padding(void **state)
{
    (void)state;
    struct store_end end = {1, {0x600000, 0x500100, 0x500118}, 0x600000, 0};
    struct outcome outcome = decide(end, "", 1, "", 0x600000);
    assert_follows(outcome, 1, 0x600000, false);
    assert_int_equal(outcome.plan.overlap_from, 0x500000);
    assert_int_equal(outcome.plan.overlap_to, 0x500118);
}

static void finishes_the_old_timeline_before_a_later_switchpoint(void **state)
{
    (void)state;
    assert_follows(decide(ending_at(1, 0x540000), "", 2, "1 0/780000", 0x900000), 1, 0x540000,
                   false);
}

static void asks_for_the_timeline_that_names_the_switchpoints_segment(void **state)
{
    (void)state;
    assert_follows(decide(ending_at(1, 0x540000), "", 3, "1 0/580000\n2 0/590000", 0x900000), 3,
                   0x540000, false);
}

static void goes_back_to_a_switchpoint_before_the_end(void **state)
{
    (void)state;
    struct outcome outcome = decide(ending_at(1, 0x540000), "", 2, "1 0/380000", 0x390000);
    assert_follows(outcome, 2, 0x380000, true);
    assert_int_equal(outcome.plan.overlap_timeline, 2);
    assert_int_equal(outcome.plan.overlap_to, 0x380000);
}

static void follows_a_later_sibling_from_where_they_part(void **state)
{
    (void)state;
    assert_follows(decide(ending_at(2, 0x540000), "1 0/300000", 3, "1 0/480000", 0x900000), 1,
                   0x300000, true);
}

static void refuses_an_older_timeline(void **state)
{
    (void)state;
    assert_int_equal(decide(ending_at(2, 0x540000), "1 0/300000", 1, "", 0x900000).verdict,
                     PLAN_SUPERSEDED);
}

static void refuses_another_promotion_with_the_same_number(void **state)
{
    (void)state;
    const char *others[] = {"1 0/200000", "1 0/400000"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_int_equal(
            decide(ending_at(2, 0x540000), "1 0/300000", 2, others[i], 0x900000).verdict,
            PLAN_SUPERSEDED);
}

static void refuses_a_server_that_is_behind_the_end_or_behind_a_lost_range(void **state)
{
    (void)state;
    struct store_end end = ending_at(1, 0x540000);
    assert_int_equal(decide(end, "", 1, "", 0x53FFF8).verdict, PLAN_BEHIND);
    end.lost_end = 0x560000;
    assert_int_equal(decide(end, "", 1, "", 0x550000).verdict, PLAN_BEHIND);
    assert_int_equal(decide(end, "", 1, "", 0x560000).plan.lost_end, 0x560000);
}

static void a_store_without_its_history_file_takes_the_servers_word(void **state)
{
    (void)state;
    assert_follows(decide(ending_at(2, 0x540000), "", 2, "1 0/300000", 0x900000), 2, 0x540000,
                   false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resumes_at_the_end_after_comparing_the_last_segment),
        cmocka_unit_test(compares_a_switch_record_and_not_its_padding),
        cmocka_unit_test(finishes_the_old_timeline_before_a_later_switchpoint),
        cmocka_unit_test(asks_for_the_timeline_that_names_the_switchpoints_segment),
        cmocka_unit_test(goes_back_to_a_switchpoint_before_the_end),
        cmocka_unit_test(follows_a_later_sibling_from_where_they_part),
        cmocka_unit_test(refuses_an_older_timeline),
        cmocka_unit_test(refuses_another_promotion_with_the_same_number),
        cmocka_unit_test(refuses_a_server_that_is_behind_the_end_or_behind_a_lost_range),
        cmocka_unit_test(a_store_without_its_history_file_takes_the_servers_word),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
