/* What the receiver decides. test_take_back.c has the part that concerns unflushed WAL. */
#include "unit/receiver_model.h"

static void a_commit_costs_one_barrier_and_then_one_reply(void **state)
{
    (void)state;
    const enum action_type expected[] = {ACTION_RECEIVE, ACTION_APPEND, ACTION_RECEIVE,
                                         ACTION_COMMIT,  ACTION_REPLY,  ACTION_PUBLISH,
                                         ACTION_WAIT};
    run_until(ACTION_WAIT);
    assert_int_equal(fsm.shown, RECEIVER_STREAMING);
    model.offered = RECORD;
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        tell(perform());
        assert_int_equal(action->type, expected[i]);
    }
    assert_int_equal(model.replied, START + RECORD);
}

static void part_of_a_record_is_not_acknowledged(void **state)
{
    (void)state;
    run_until(ACTION_WAIT);
    send_wal(RECORD + RECORD / 2);
    assert_int_equal(model.replied, START + RECORD);
}

static void only_a_standby_that_asks_is_told_of_part_of_a_record(void **state)
{
    (void)state;
    run_until(ACTION_WAIT);
    send_wal(RECORD + RECORD / 2);
    unsigned replies = model.replies;
    model.keepalive = model.wants_reply = true;
    send_wal(0);
    assert_true(model.replies == replies + 1 && model.replied == START + RECORD);

    facts.server.standby = model.keepalive = true;
    tell(perform());
    run_until(ACTION_REPORT_WRITTEN);
    assert_int_equal(action->lsn, START + RECORD + RECORD / 2);
    run_until(ACTION_WAIT);
    assert_int_equal(model.replies, replies + 1);
}

static void a_batch_waits_briefly_for_wal_that_is_on_its_way(void **state)
{
    (void)state;
    run_until(ACTION_WAIT);
    model.more_coming = true;
    send_wal(RECORD);
    send_wal(RECORD);
    assert_int_equal(model.barriers, 0);
    facts.now += 5 * NS_PER_MS;
    send_wal(0);
    assert_int_equal(model.barriers, 1);
    assert_int_equal(model.replied, START + 2 * RECORD);
}

static void wal_that_could_not_be_compared_is_acknowledged_only_after_a_new_record(void **state)
{
    (void)state;
    model.overlap = EVENT_WAL_REMOVED;
    run_until(ACTION_WAIT);
    send_wal(RECORD / 2);
    assert_true(model.replies > 0 && model.replied == 0);
    send_wal(RECORD / 2);
    assert_int_equal(model.replied, START + RECORD);
}

static void nothing_is_acknowledged_until_a_lost_range_is_fetched_again(void **state)
{
    (void)state;
    facts.server.end = facts.store.lost_end = START + 2 * RECORD;
    run_until(ACTION_WAIT);
    send_wal(RECORD);
    assert_true(model.replied == 0 && fsm.shown != RECEIVER_STREAMING);
    send_wal(RECORD);
    assert_int_equal(model.replied, START + 2 * RECORD);
}

static void nothing_is_acknowledged_before_the_ring_has_seen_a_whole_record(void **state)
{
    (void)state;
    run_until(ACTION_START_COPY);
    facts.ring.last.record_start = 0;
    run_until(ACTION_WAIT);
    assert_true(model.replies > 0 && model.replied == 0);
}

static void an_old_timeline_is_acknowledged_only_up_to_its_switchpoint(void **state)
{
    (void)state;
    set_history(&facts.server.history, 2, "1 0/1180000");
    facts.server.end = 0x1200000;
    run_until(ACTION_WAIT);
    send_wal(2 * MIB);
    assert_int_equal(model.replied, 0x1180000);
}

static void a_diverged_server_is_recorded_and_refused(void **state)
{
    (void)state;
    model.overlap_differs = true;
    run_until(ACTION_RECORD_DIVERGED);
    assert_blocks(RECEIVER_REFUSED, "has diverged");
    assert_int_equal(model.replies, 0);
}

static void a_recorded_divergence_stands_until_a_server_repeats_the_stores_wal(void **state)
{
    (void)state;
    strcpy(facts.store.diverged, "it differed");
    model.overlap = EVENT_WAL_REMOVED;
    assert_blocks(RECEIVER_REFUSED, "as was seen earlier, it differed");
    model.overlap = EVENT_DONE;
    tell(EVENT_DONE);
    run_until(ACTION_CLEAR_DIVERGED);
}

static void a_backlog_is_acknowledged_only_as_far_as_the_ring_has_moved(void **state)
{
    (void)state;
    facts.server.end = START + 24 * MIB;
    run_until(ACTION_WAIT);
    while (fsm.state == STATE_CATCH_UP) {
        assert_int_equal(model.replied, facts.ring.last.end);
        assert_int_equal(model.replied > START, model.sent > START + 18 * MIB - 8192);
        send_wal(MIB / 2);
    }
    assert_int_equal(fsm.state, STATE_STREAM);
    assert_int_equal(model.barriers, 0);
    assert_int_equal(model.replied, record_before(40 * MIB).end);
}

static void a_backlog_that_archived_nothing_leaves_the_next_try_to_the_ring(void **state)
{
    (void)state;
    facts.server.end = START + 24 * MIB;
    run_until(ACTION_WAIT);
    assert_int_equal(fsm.state, STATE_CATCH_UP);
    tell(EVENT_SERVER_FAILED);
    run_until(ACTION_SLEEP);
    tell(EVENT_DONE);
    run_until(ACTION_WAIT);
    assert_int_equal(fsm.state, STATE_STREAM);
}

static void a_silent_server_is_pinged_and_then_given_up(void **state)
{
    (void)state;
    run_until(ACTION_WAIT);
    facts.now += facts.settings.primary_timeout / 2;
    do
        tell(perform());
    while (action->type != ACTION_WAIT && !(action->type == ACTION_REPLY && action->ping));
    assert_int_equal(action->type, ACTION_REPLY);
    /* A slow disk or send of our own is not the server's silence. */
    facts.now += facts.settings.primary_timeout;
    run_until(ACTION_WAIT);
    tell(EVENT_DONE);
    assert_blocks(RECEIVER_CONNECTING, "silent");
}

static void a_fence_is_set_after_disconnecting_even_if_that_fails(void **state)
{
    (void)state;
    run_until(ACTION_WAIT);
    tell(EVENT_FENCE);
    assert_int_equal(action->type, ACTION_DISCONNECT);
    tell(EVENT_STORE_FAILED);
    assert_int_equal(action->type, ACTION_FENCE);
    run_until(ACTION_ANSWER);
    assert_true(action->success);
    assert_blocks(RECEIVER_FENCED, "timeline 1 is fenced");
    facts.store.fenced_timeline = 0;
    tell(EVENT_WAKE);
    run_until(ACTION_WAIT);
}

/* Fails if the command asks for anything that changes the store. */
static void find_gap(void)
{
    tell(EVENT_FIND_GAP);
    for (; action->type != ACTION_ANSWER; tell(perform()))
        assert_true(action->type <= ACTION_READ_WAL || !action_is_on_store(action->type));
}

static void skip_gap_finds_a_gap_at_the_primary_and_a_dry_run_changes_nothing(void **state)
{
    (void)state;
    set_history(&facts.server.history, 2, "1 0/1180000");
    facts.server.end = START + 3 * MIB;
    run_until(ACTION_START_COPY);
    tell(EVENT_WAL_REMOVED);
    assert_blocks(RECEIVER_GAP, "gap in the WAL");
    facts.lsn = 18 * MIB;
    find_gap();
    assert_true(action->success && fsm.gap.kind == GAP_AT_PRIMARY && fsm.gap.timeline == 1);
    assert_true(fsm.gap.from == START && fsm.gap.to == 18 * MIB);
    tell(EVENT_DONE);
    facts.store.lost_end = START + RECORD;
    find_gap();
    assert_true(fsm.gap.kind == GAP_IN_RING && fsm.gap.to == 18 * MIB);
    tell(EVENT_DONE);
    tell(EVENT_SKIP_GAP);
    run_until(ACTION_SKIP_GAP);
    assert_true(action->timeline == 2 && action->lsn == 18 * MIB);
}

static void skip_gap_finds_the_rings_lost_range_or_says_that_there_is_no_gap(void **state)
{
    (void)state;
    find_gap();
    assert_true(!action->success && fsm.err.kind == ERROR_ABSENT);
    tell(EVENT_DONE);
    facts.store.lost_end = START + RECORD;
    find_gap();
    assert_true(action->success && fsm.gap.kind == GAP_IN_RING);
    assert_true(fsm.gap.from == START && fsm.gap.to == START + RECORD);
}

/* Any action may fail, and any command may come in place of its outcome. */
static enum event perform_or_not(uint64_t *seed)
{
    enum action_type type = action->type;
    uint64_t lot = random_below(seed, 150);
    if (lot == 0 && fsm.command == EVENT_DONE)
        return EVENT_FENCE + random_below(seed, EVENT_FIND_GAP - EVENT_FENCE + 1);
    if (lot > 2 || type >= ACTION_PUBLISH)
        return perform();
    if (action_is_on_store(type) || type == ACTION_DISCONNECT)
        return EVENT_STORE_FAILED;
    if (type == ACTION_RECEIVE)
        return lot == 1 ? EVENT_BAD_MESSAGE : EVENT_COPY_ENDED;
    return lot == 1 ? EVENT_WAL_REMOVED : EVENT_SERVER_FAILED;
}

static void let_time_pass(uint64_t *seed)
{
    facts.now += (int64_t)random_below(seed, random_below(seed, 50) ? NS_PER_MS : 40 * NS_PER_S);
    facts.ring.room = random_below(seed, 10) ? 4 * MIB : random_below(seed, 2) * RECORD;
    model.offered =
        random_below(seed, 2) ? random_below(seed, 3 * RECORD) : random_below(seed, MIB);
    model.more_coming = random_below(seed, 2);
    model.flushed = max_u64(model.flushed, model.sent - random_below(seed, 3 * RECORD));
    if (action->type != ACTION_SLEEP)
        return;
    facts.store.fenced_timeline = 0;
    facts.store.lost_end = random_below(seed, 8) ? 0 : facts.ring.last.end + 5 * RECORD;
    model.overlap = random_below(seed, 4) ? EVENT_DONE : EVENT_WAL_REMOVED;
    model.overlap_differs = random_below(seed, 8) == 0;
}

static void whatever_happens_only_verified_and_durable_wal_is_acknowledged(void **state)
{
    unsigned visited = 0;
    for (uint64_t story = 1; story <= 200; story++) {
        uint64_t seed = story * 0x9E3779B97F4A7C15U;
        bool copying = false, verified = false, differed = false;
        unsigned busy = 0;
        set_up(state);
        for (int steps = 0; steps < 3000; steps++) {
            enum action_type type = action->type;
            lsn_t durable = facts.ring.last.end;
            if (type == ACTION_REPLY)
                assert_true(copying && !differed && facts.store.fenced_timeline == 0);
            if (type == ACTION_REPLY && action->lsn != 0)
                assert_true(verified && action->lsn == durable && durable >= facts.end.lost_end);
            if (type == ACTION_APPEND && facts.server.run != 0 &&
                facts.ring.position + action->size > max_u64(model.flushed, facts.server.end))
                assert_int_equal(facts.ring.flushed.run, facts.server.run);
            if (type == ACTION_TAKE_BACK)
                assert_true(action->lsn >= min_u64(facts.ring.flushed.lsn, durable));
            if (type == ACTION_FENCE || type == ACTION_RETIRE || type == ACTION_SKIP_GAP)
                assert_false(copying);
            if (type == ACTION_IDENTIFY) {
                verified = differed = false;
                facts.server.end = durable + 5 * RECORD + random_below(&seed, 3) / 2 * 30 * MIB;
                facts.server.run = story % 2 ? 0 : durable;
                model.flushed = model.sent = durable;
            }
            busy = type == ACTION_WAIT || type == ACTION_SLEEP ? 0 : busy + 1;
            assert_true(busy < 200);
            if (busy == 0)
                let_time_pass(&seed);

            enum event event = perform_or_not(&seed);
            if (type == ACTION_FETCH_WAL && event == EVENT_DONE)
                *(model.overlap_differs ? &differed : &verified) = true;
            verified |= type != ACTION_PLACE_RING && facts.ring.last.end > durable;
            copying = type == ACTION_START_COPY ? event == EVENT_DONE
                                                : copying && type != ACTION_DISCONNECT;
            tell(event);
            visited |= 1U << fsm.state;
        }
    }
    assert_int_equal(visited, (1U << STATE_FINISHED) - 1);
}

static void the_end_position_ends_the_daemon_once_and_commands_still_work(void **state)
{
    (void)state;
    facts.settings.end_position = START + RECORD;
    run_until(ACTION_WAIT);
    model.offered = RECORD;
    tell(EVENT_DONE);
    run_until(ACTION_EXIT);
    assert_true(action->success && model.replied == START + RECORD);
    run_until(ACTION_SLEEP);
    tell(EVENT_FENCE);
    run_until(ACTION_ANSWER);
    for (; action->type != ACTION_SLEEP; tell(perform()))
        assert_true(action->type != ACTION_EXIT && action->type != ACTION_CONNECT);
}

static void a_server_that_was_just_named_is_tried_often_at_first(void **state)
{
    (void)state;
    int64_t named_at = facts.now;
    facts.store.fenced_timeline = 1;
    assert_blocks(RECEIVER_FENCED, "is fenced");
    tell(EVENT_FOLLOW);
    for (int64_t delay = 0; delay < NS_PER_S; tell(EVENT_DONE)) {
        assert_blocks(RECEIVER_FENCED, "is fenced");
        delay = action->until - facts.now;
        assert_in_range(delay, 25 * NS_PER_MS, max_u64(25 * NS_PER_MS, (facts.now - named_at) / 8));
        facts.now = action->until;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_commit_costs_one_barrier_and_then_one_reply),
        TEST(part_of_a_record_is_not_acknowledged),
        TEST(only_a_standby_that_asks_is_told_of_part_of_a_record),
        TEST(a_batch_waits_briefly_for_wal_that_is_on_its_way),
        TEST(wal_that_could_not_be_compared_is_acknowledged_only_after_a_new_record),
        TEST(nothing_is_acknowledged_until_a_lost_range_is_fetched_again),
        TEST(nothing_is_acknowledged_before_the_ring_has_seen_a_whole_record),
        TEST(an_old_timeline_is_acknowledged_only_up_to_its_switchpoint),
        TEST(a_diverged_server_is_recorded_and_refused),
        TEST(a_recorded_divergence_stands_until_a_server_repeats_the_stores_wal),
        TEST(a_backlog_is_acknowledged_only_as_far_as_the_ring_has_moved),
        TEST(a_backlog_that_archived_nothing_leaves_the_next_try_to_the_ring),
        TEST(a_silent_server_is_pinged_and_then_given_up),
        TEST(a_fence_is_set_after_disconnecting_even_if_that_fails),
        TEST(skip_gap_finds_a_gap_at_the_primary_and_a_dry_run_changes_nothing),
        TEST(skip_gap_finds_the_rings_lost_range_or_says_that_there_is_no_gap),
        TEST(whatever_happens_only_verified_and_durable_wal_is_acknowledged),
        TEST(a_server_that_was_just_named_is_tried_often_at_first),
        TEST(the_end_position_ends_the_daemon_once_and_commands_still_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
