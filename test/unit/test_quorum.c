/* The decisions of a failover. */
#include "quorum/promise.h"
#include "quorum/source.h"
#include "unit/support.h"

static bool can_commit(const char *names, const char *fenced, size_t silent)
{
    struct quorum quorum;
    struct error err;
    assert_succeeds(quorum_parse(names, &quorum, &err));
    for (; *fenced; fenced++)
        quorum_remove(&quorum, (char[]){*fenced, '\0'});
    return quorum_remaining(&quorum, silent) >= quorum.needed;
}

static void a_quorum_of_k_in_n_is_denied_by_n_minus_k_plus_one(void **state)
{
    struct quorum quorum;
    struct error err;
    (void)state;
    assert_true(can_commit("ANY 2 (a, b, c)", "a", 0));
    assert_true(can_commit("ANY 2 (a, b, c)", "aax", 0));
    assert_false(can_commit("any 2(A,\"b\",c)", "ab", 1));
    assert_true(can_commit("FIRST 1 (a, b)", "a", 0));
    assert_false(can_commit("2 (a, b)", "b", 1));
    assert_true(can_commit("a, b", "a", 0));
    assert_false(can_commit("ANY 2 (*)", "ab", 1));
    assert_true(can_commit("ANY 2 (*)", "a", 2));
    assert_true(can_commit("", "a", 1));
    assert_false(can_commit("", "a", 0));
    assert_fails(quorum_parse("ANY 2 (a, b", &quorum, &err), ERROR_OTHER, "invalid");
    assert_fails(quorum_parse("ANY 0 (a)", &quorum, &err), ERROR_OTHER, "invalid");
}

static void the_source_is_the_one_that_contains_the_most(void **state)
{
    struct holding daemons[] = {
        {true, "a", 1, 100, 0}, {true, "b", 1, 110, 1 << 0}, {true, "c", 1, 900, 0}};
    struct quorum rule;
    struct error err;
    (void)state;
    assert_succeeds(quorum_parse("ANY 2 (a, b, c)", &rule, &err));
    assert_ptr_equal(choose_source(daemons, 3), &daemons[1]);
    assert_int_equal(source_backers(daemons, 3, &daemons[1]), 3);
    assert_int_equal(count_unaccounted(&rule, daemons, 3, 3, NULL), 1);

    daemons[0].counts = false;
    daemons[1].timeline = 2;
    assert_ptr_equal(choose_source(daemons, 3), &daemons[1]);
    assert_int_equal(
        count_unaccounted(&rule, daemons, 3, source_backers(daemons, 3, &daemons[1]), NULL), 2);
    assert_null(choose_source(daemons, 1));

    assert_succeeds(quorum_parse("ANY 1 (b, standby)", &rule, &err));
    assert_int_equal(count_unaccounted(&rule, &daemons[1], 1, 1, "standby"), 0);
    assert_int_equal(count_unaccounted(&rule, &daemons[1], 1, 1, "another"), 1);
}

static void a_history_contains_an_ancestor_only_up_to_the_switchpoint(void **state)
{
    struct wal_history one = {(struct wal_branch[]){{1, 0, UINT64_MAX}}, 1};
    struct wal_history two = {(struct wal_branch[]){{1, 0, 100}, {2, 100, UINT64_MAX}}, 2};
    struct wal_history three = {(struct wal_branch[]){{1, 0, 200}, {3, 200, UINT64_MAX}}, 2};
    (void)state;
    assert_true(history_contains(&two, &one, 100));
    assert_false(history_contains(&two, &one, 101));
    assert_true(history_contains(&one, &two, 100));
    assert_false(history_contains(&one, &two, 101));
    assert_false(history_contains(&three, &two, 150));
}

static bool promise(struct control *control, uint32_t timeline, char candidate, uint64_t attempt)
{
    struct promise wanted = {.timeline = timeline, .attempt = attempt, .candidate = {candidate}};
    struct error err;
    return promise_make(control, &wanted, 1, false, &err);
}

static void a_timeline_is_promised_to_one_standby(void **state)
{
    struct control control = {0};
    struct error err;
    (void)state;
    assert_fails(promise_make(&control, &(struct promise){.timeline = 1}, 2, false, &err),
                 ERROR_CONFLICT, "later timeline");
    assert_true(promise(&control, 1, 'x', 7));
    assert_false(promise(&control, 1, 'y', 8));
    promise_withdraw(&control, 8);
    assert_int_equal(control.fenced_timeline, 1);
    promise_withdraw(&control, 7);
    assert_int_equal(control.fenced_timeline, 0);
    assert_true(promise(&control, 1, 'y', 8));
    assert_true(promise(&control, 2, 'x', 9));
    assert_false(promise(&control, 1, 'y', 8));
    promise_withdraw(&control, 9);
    assert_int_equal(control.fenced_timeline, 1);
    assert_false(promise(&control, 1, 'x', 10));
}

static void no_attempt_withdraws_what_another_relies_on(void **state)
{
    struct control control = {0};
    (void)state;
    assert_true(promise(&control, 1, 'x', 7));
    assert_true(promise(&control, 1, 'x', 8));
    for (uint64_t attempt = 0; attempt < 9; attempt++)
        promise_withdraw(&control, attempt);
    assert_false(promise(&control, 1, 'y', 9));

    fence_lift(&control);
    assert_true(promise(&control, 1, 'x', 7));
    fence_raise(&control, 1);
    promise_withdraw(&control, 7);
    assert_int_equal(control.fenced_timeline, 1);
    assert_true(promise(&control, 1, 'y', 9));
}

/* An older program's unfence clears only fenced_timeline. */
static void a_promise_ends_with_its_fence(void **state)
{
    struct control control = {0};
    (void)state;
    assert_true(promise(&control, 1, 'x', 7));
    control.fenced_timeline = 0;
    fence_raise(&control, 1);
    assert_null(promise_in_force(&control));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_quorum_of_k_in_n_is_denied_by_n_minus_k_plus_one),
        cmocka_unit_test(the_source_is_the_one_that_contains_the_most),
        cmocka_unit_test(a_history_contains_an_ancestor_only_up_to_the_switchpoint),
        cmocka_unit_test(a_timeline_is_promised_to_one_standby),
        cmocka_unit_test(no_attempt_withdraws_what_another_relies_on),
        cmocka_unit_test(a_promise_ends_with_its_fence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
