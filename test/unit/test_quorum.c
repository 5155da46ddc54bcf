/* The decisions of a failover. */
#include "quorum/marker.h"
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

static struct holding with_tail(const char *name, lsn_t run, lsn_t flushed, lsn_t end)
{
    return (struct holding){true, name, 1, end, .run = run, .flushed = flushed};
}

static void only_flushed_wal_of_another_run_can_supersede_a_tail(void **state)
{
    struct holding old = with_tail("a", 10, 100, 900);
    struct holding witness = with_tail("b", 120, 130, 140);
    (void)state;
    assert_true(may_supersede(&witness, &old));
    assert_false(may_supersede(&old, &witness));
    assert_true(may_supersede(NULL, &old));
    witness = with_tail("b", 0, 0, 140);
    assert_true(may_supersede(&witness, &old));
    assert_false(may_supersede(NULL, &witness));
    witness = with_tail("b", 10, 130, 140);
    assert_false(may_supersede(&witness, &old));
    witness = with_tail("b", 120, 130, 90);
    assert_false(may_supersede(&witness, &old));

    old.met_diverged = true;
    assert_false(may_supersede(NULL, &old));
    old = with_tail("a", 10, 900, 900);
    assert_false(may_supersede(NULL, &old));
}

static void a_stale_tail_backs_only_the_daemon_that_supersedes_it(void **state)
{
    struct holding daemons[] = {with_tail("stale", 10, 100, 900), with_tail("new", 120, 130, 140),
                                with_tail("behind", 10, 100, 110)};
    (void)state;
    daemons[0].contains = daemons[1].contains = 1 << 2;
    daemons[0].differs = 1 << 1;
    daemons[1].supersedes = 1 << 0;
    assert_ptr_equal(choose_source(daemons, 3), &daemons[1]);
    assert_int_equal(source_backers(daemons, 3, &daemons[1]), 7);
    assert_int_equal(source_backers(daemons, 3, &daemons[2]), 1 << 2);

    daemons[1].counts = false;
    assert_ptr_equal(choose_source(daemons, 3), &daemons[0]);
    assert_int_equal(stale_tails(daemons, 3, &daemons[1]), 0);
}

static void no_tail_is_stale_beside_flushed_wal_that_differs(void **state)
{
    struct holding daemons[] = {with_tail("late", 10, 100, 200), with_tail("rolled", 100, 300, 300),
                                with_tail("flushed", 10, 200, 200)};
    (void)state;
    daemons[0].contains = 1 << 2;
    daemons[2].contains = 1 << 0;
    daemons[1].differs = 1 << 0 | 1 << 2;
    daemons[1].supersedes = 1 << 0;
    assert_int_equal(stale_tails(daemons, 3, &daemons[1]), 0);
    assert_ptr_equal(choose_source(daemons, 3), &daemons[2]);
}

#define STORE_A "0123456789abcdef0123456789abcdef"
#define STORE_B "ffffffffffffffffffffffffffffffff"
#define MARKER_HEAD                                                                                \
    "version 1\nsystem 18446744073709551615\ntimeline 2\nrun 1/28\nlead 1048576\nneeded 2\n"
#define RECEIVERS "receiver " STORE_A " a\nreceiver " STORE_B " two words\n"

static void a_marker_is_read_whole_or_refused(void **state)
{
    static const char whole[] = MARKER_HEAD RECEIVERS "end\n";
    static const char *const faults[][2] = {
        {"version 2\n", "version 2"},
        {"version 1\nsystem 18446744073709551616\n", "line 2"},
        {"version 1\nsystem -1\n", "line 2"},
        {"version 1\nsystem 1\ntimeline 0\n", "line 3"},
        {"version 1\nsystem 1\ntimeline 1\nrun 0/0\n", "line 4"},
        {MARKER_HEAD "receiver " STORE_A " a\nend\n", "2 of only 1"},
        {MARKER_HEAD "receiver ../3456789abcdef0123456789abcdef a\n", "line 7"},
        {MARKER_HEAD "receiver " STORE_A " " STORE_B STORE_B "\n", "line 7"},
        {MARKER_HEAD RECEIVERS "receiver " STORE_A " c\nend\n", "second time"},
        {MARKER_HEAD RECEIVERS "end\nend\n", "line 9"},
    };
    struct marker marker;
    struct error err;
    (void)state;
    assert_succeeds(marker_parse(whole, strlen(whole), &marker, &err));
    assert_true(marker.system_id == UINT64_MAX && marker.run == (1ULL << 32 | 0x28));
    assert_true(marker.timeline == 2 && marker.lead == MIB && marker.needed == 2);
    assert_string_equal(marker_find(&marker, STORE_B)->name, "two words");
    assert_null(marker_find(&marker, ""));

    for (size_t size = 0; size < strlen(whole); size++) {
        AUTO_FREE char *part = strndup(whole, size);
        assert_false(marker_parse(part, size, &marker, &err));
    }
    assert_false(marker_parse(MARKER_HEAD RECEIVERS "end\n\0", sizeof(whole), &marker, &err));
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        assert_fails(marker_parse(faults[i][0], strlen(faults[i][0]), &marker, &err), ERROR_OTHER,
                     faults[i][1]);
}

static void an_answer_has_all_that_its_run_can_have_lost(void **state)
{
    struct marker marker = {.timeline = 2, .run = 40, .lead = MIB};
    lsn_t end = 9 * MIB;
    (void)state;
    assert_int_equal(marker_answer(&marker, 2, 40, end - 8, end).start, 8 * MIB - 64 * KIB);
    assert_int_equal(marker_answer(&marker, 2, 40, MIB, end).start, MIB);
    assert_int_equal(marker_answer(&marker, 2, 40, 50, 60).start, 0);

    struct answer released = marker_answer(&marker, 2, 40, end + 8, end);
    assert_true(released.run == 40 && released.flushed == end && released.start < 8 * MIB);
    struct answer earlier = marker_answer(&marker, 2, 30, MIB, end);
    assert_true(earlier.run == 30 && earlier.flushed == MIB && earlier.start == end);
    struct answer none = marker_answer(&marker, 2, 0, 0, end);
    assert_true(none.flushed == end && none.start == end);
    assert_int_equal(marker_answer(&marker, 1, 40, MIB, end).start, end);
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
        cmocka_unit_test(only_flushed_wal_of_another_run_can_supersede_a_tail),
        cmocka_unit_test(a_stale_tail_backs_only_the_daemon_that_supersedes_it),
        cmocka_unit_test(no_tail_is_stale_beside_flushed_wal_that_differs),
        cmocka_unit_test(a_marker_is_read_whole_or_refused),
        cmocka_unit_test(an_answer_has_all_that_its_run_can_have_lost),
        cmocka_unit_test(a_timeline_is_promised_to_one_standby),
        cmocka_unit_test(no_attempt_withdraws_what_another_relies_on),
        cmocka_unit_test(a_promise_ends_with_its_fence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
