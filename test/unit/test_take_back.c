/* What the receiver decides about WAL that the primary has not flushed. */
#include "unit/receiver_model.h"

#define RUN (2 * MIB)
#define FLUSHED (START + 2 * RECORD)
#define END (START + 2500 * RECORD) /* two segments on */

static void stream_direct(void)
{
    facts.server.run = RUN;
    model.flushed = START;
    run_until(ACTION_WAIT);
}

static void flush(lsn_t lsn)
{
    model.flushed = lsn;
    model.keepalive = true;
    send_wal(0);
}

/* The store has a tail, and the server has started with the WAL before this position. */
static void restart_at(lsn_t run)
{
    facts.ring.last = record_before(END);
    facts.ring.position = END;
    facts.ring.flushed = (struct flush_point){RUN, FLUSHED};
    facts.server.run = run;
    facts.server.end = END + 10 * RECORD;
}

static void assert_takes_back(lsn_t lsn, lsn_t lost_end)
{
    run_until(ACTION_TAKE_BACK);
    assert_int_equal(action->lsn, lsn);
    assert_int_equal(action->end, lost_end);
    assert_int_equal(model.replies, 0);
}

/* Fails if anything is taken back on the way. */
static void keep_tail_until(enum action_type type)
{
    for (; action->type != type; tell(perform()))
        assert_true(action->type != ACTION_TAKE_BACK && action->type != ACTION_WAIT &&
                    action->type != ACTION_SLEEP);
}

static void assert_diverged(void)
{
    keep_tail_until(ACTION_RECORD_DIVERGED);
    assert_blocks(RECEIVER_REFUSED, "has diverged");
    assert_int_equal(facts.ring.flushed.lsn, FLUSHED);
}

static void the_run_is_recorded_before_its_first_unflushed_byte_and_not_earlier(void **state)
{
    (void)state;
    stream_direct();
    model.flushed = START + RECORD;
    send_wal(RECORD);
    assert_int_equal(facts.ring.flushed.run, 0);
    model.offered = RECORD;
    tell(EVENT_DONE);
    run_until(ACTION_APPEND);
    assert_true(facts.ring.flushed.run == RUN && facts.ring.flushed.lsn == START + RECORD);
}

static void an_unflushed_commit_costs_no_more_than_another(void **state)
{
    (void)state;
    const enum action_type expected[] = {ACTION_RECEIVE, ACTION_APPEND, ACTION_RECEIVE,
                                         ACTION_COMMIT,  ACTION_REPLY,  ACTION_PUBLISH,
                                         ACTION_WAIT};
    stream_direct();
    send_wal(RECORD);
    for (int commits = 0; commits < 100; commits++) {
        model.flushed = model.sent - commits / 2 * RECORD;
        model.offered = RECORD;
        for (size_t i = 0; i < COUNT_OF(expected); i++) {
            tell(perform());
            assert_int_equal(action->type, expected[i]);
        }
        assert_int_equal(model.replied, model.sent);
    }
}

static void the_slot_keeps_the_last_byte_before_the_recorded_flush_point(void **state)
{
    (void)state;
    stream_direct();
    send_wal(3 * RECORD);
    model.flushed = START + RECORD;
    send_wal(RECORD);
    assert_true(model.replied == START + 4 * RECORD && model.keep_from == START - 1);
    assert_true(action->until <= facts.now + 100 * NS_PER_MS);
    facts.now += 100 * NS_PER_MS;
    send_wal(0);
    assert_int_equal(model.keep_from, START + RECORD - 1);
    flush(START + 2 * RECORD);
    assert_int_equal(model.keep_from, START + 2 * RECORD - 1);
    flush(START + 4 * RECORD);
    assert_int_equal(model.keep_from, START + 4 * RECORD);
}

static void a_message_that_does_not_fit_still_lets_the_ring_drain(void **state)
{
    (void)state;
    stream_direct();
    send_wal(MIB);
    facts.ring.room = 0;
    model.flushed = START + MIB;
    send_wal(RECORD);
    assert_int_equal(facts.ring.flushed.lsn, START + MIB);
}

static void a_ring_that_is_full_of_unflushed_wal_connects(void **state)
{
    (void)state;
    restart_at(RUN);
    facts.ring.room = 0;
    run_until(ACTION_PLACE_RING);
}

static void a_backlog_leaves_unflushed_wal_to_the_ring(void **state)
{
    (void)state;
    facts.server.run = RUN;
    facts.server.end = model.flushed = 24 * MIB + 100;
    run_until(ACTION_WAIT);
    while (fsm.state == STATE_CATCH_UP)
        send_wal(MIB - 5000);
    assert_int_equal(facts.backlog.position, 24 * MIB);
    assert_true(facts.ring.position > model.flushed && facts.ring.flushed.run == RUN);
}

static void the_end_position_is_reached_only_once_it_is_flushed(void **state)
{
    (void)state;
    facts.settings.end_position = START + RECORD;
    stream_direct();
    send_wal(RECORD);
    model.flushed = START + RECORD;
    model.keepalive = true;
    tell(EVENT_DONE);
    run_until(ACTION_EXIT);
    assert_true(action->success);
}

static void a_later_run_takes_back_from_the_first_difference(void **state)
{
    (void)state;
    model.differs_at = END - 5 * RECORD + 30;
    restart_at(END - 2 * RECORD); /* after a second crash */
    assert_takes_back(model.differs_at, 0);
    run_until(ACTION_WAIT);
    assert_int_equal(model.replied, END - 5 * RECORD);
}

static void a_later_run_that_has_the_whole_tail_takes_nothing_back(void **state)
{
    (void)state;
    restart_at(END);
    keep_tail_until(ACTION_START_COPY);
    assert_int_equal(action->lsn, END);
}

static void a_tail_is_cut_where_the_run_began_even_if_more_matches(void **state)
{
    (void)state;
    restart_at(FLUSHED + RECORD);
    assert_takes_back(FLUSHED + RECORD, 0);
}

static void the_padding_of_a_switch_is_not_compared(void **state)
{
    (void)state;
    model.padding = FLUSHED + RECORD;
    model.differs_at = model.padding + 8;
    restart_at(END);
    keep_tail_until(ACTION_START_COPY);
}

static void a_later_run_that_differs_below_the_flush_point_is_refused(void **state)
{
    (void)state;
    model.differs_at = FLUSHED - 1;
    restart_at(END);
    assert_diverged();
}

static void a_run_that_began_below_the_flush_point_is_refused(void **state)
{
    (void)state;
    model.oldest = 17 * MIB;
    model.differs_at = END - 1;
    restart_at(FLUSHED - RECORD);
    assert_diverged();
}

/* As when the new run's first record begins like the lost one, and its segment is pushed. */
static void a_flush_point_inside_the_runs_first_header_is_no_rollback(void **state)
{
    restart_at(FLUSHED - 16);
    assert_takes_back(FLUSHED, 0);

    set_up(state);
    model.differs_at = FLUSHED - 8;
    restart_at(FLUSHED - 16);
    assert_diverged();

    set_up(state);
    model.differs_at = END - 1;
    restart_at(FLUSHED - WAL_RECORD_HEADER_SIZE);
    assert_diverged();
}

static void the_same_run_an_earlier_one_and_a_stock_primary_take_nothing_back(void **state)
{
    const lsn_t runs[] = {RUN, RUN - 8, 0};
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        set_up(state);
        model.differs_at = END - 1;
        restart_at(runs[i]);
        assert_diverged();
    }
}

static void nothing_is_taken_back_while_a_divergence_is_recorded(void **state)
{
    (void)state;
    strcpy(facts.store.diverged, "it differed");
    model.differs_at = END - 1;
    restart_at(END - RECORD);
    keep_tail_until(ACTION_REPORT);
    assert_int_equal(fsm.shown, RECEIVER_REFUSED);
}

static void a_standby_that_does_not_repeat_the_tail_is_waited_for(void **state)
{
    for (int removed = 0; removed < 2; removed++) {
        set_up(state);
        model.differs_at = END - 1;
        model.oldest = removed ? 20 * MIB : 0;
        restart_at(0);
        facts.server.standby = true;
        for (; action->type != ACTION_SLEEP; tell(perform()))
            assert_true(action->type != ACTION_RECORD_DIVERGED && action->type != ACTION_ATTACH);
        assert_blocks(RECEIVER_CONNECTING, "waiting for standby");
    }
}

static void a_later_timeline_takes_back_only_before_its_switchpoint(void **state)
{
    const lsn_t switchpoint = 0x1180000;
    for (lsn_t differs_at = switchpoint - 1; differs_at <= switchpoint; differs_at++) {
        set_up(state);
        set_history(&facts.server.history, 2, "1 0/1180000");
        model.differs_at = differs_at;
        restart_at(0);
        if (differs_at < switchpoint) {
            assert_takes_back(differs_at, 0);
            continue;
        }
        keep_tail_until(ACTION_RECORD_ABANDONED);
        assert_true(action->lsn == switchpoint && action->end == END);
    }
}

static void a_tail_that_the_server_has_removed_becomes_a_lost_range(void **state)
{
    for (lsn_t run = END - RECORD; run <= END + RECORD; run += RECORD) {
        set_up(state);
        model.oldest = 17 * MIB;
        restart_at(run);
        assert_takes_back(FLUSHED, min_u64(run, END));
        run_until(ACTION_WAIT);
        assert_int_equal(model.replied, 0);
    }
}

static void a_lost_range_shrinks_to_what_the_later_run_has_kept(void **state)
{
    (void)state;
    restart_at(END + RECORD);
    facts.store.lost_end = END + 20 * RECORD;
    assert_takes_back(END, END + RECORD);
    run_until(ACTION_WAIT);
    assert_int_equal(model.replied, 0);
    send_wal(RECORD);
    assert_int_equal(model.replied, END + RECORD);
}

static void skip_gap_does_not_take_a_restarted_primary_for_a_diverged_one(void **state)
{
    (void)state;
    restart_at(FLUSHED);
    facts.server.end = FLUSHED + RECORD;
    fsm.met_gap = true;
    tell(EVENT_SKIP_GAP);
    for (; action->type != ACTION_ANSWER; tell(perform()))
        assert_true(action->type <= ACTION_READ_WAL || !action_is_on_store(action->type));
    assert_true(!action->success && strstr(fsm.err.message, "has yet to compare"));
}

static void a_commit_path_is_parsed_only_if_it_is_whole(void **state)
{
    (void)state;
    static const char path[] = "p\2\0TLS";
    struct sent_message message;
    struct error err;
    assert_succeeds(message_parse(path, sizeof(path), &message, &err));
    assert_string_equal(message.path.mode, "remote");
    assert_string_equal(message.path.sender, "walsender");
    assert_string_equal(message.path.reason, "TLS");
    assert_true(message.size == 0 && message.server_end == 0);
    assert_fails(message_parse(path, sizeof(path) - 1, &message, &err), ERROR_DAMAGE, "malformed");
    assert_fails(message_parse("p\3\0", 4, &message, &err), ERROR_DAMAGE, "malformed");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_run_is_recorded_before_its_first_unflushed_byte_and_not_earlier),
        TEST(an_unflushed_commit_costs_no_more_than_another),
        TEST(the_slot_keeps_the_last_byte_before_the_recorded_flush_point),
        TEST(a_message_that_does_not_fit_still_lets_the_ring_drain),
        TEST(a_ring_that_is_full_of_unflushed_wal_connects),
        TEST(a_backlog_leaves_unflushed_wal_to_the_ring),
        TEST(the_end_position_is_reached_only_once_it_is_flushed),
        TEST(a_later_run_takes_back_from_the_first_difference),
        TEST(a_later_run_that_has_the_whole_tail_takes_nothing_back),
        TEST(a_tail_is_cut_where_the_run_began_even_if_more_matches),
        TEST(the_padding_of_a_switch_is_not_compared),
        TEST(a_later_run_that_differs_below_the_flush_point_is_refused),
        TEST(a_run_that_began_below_the_flush_point_is_refused),
        TEST(a_flush_point_inside_the_runs_first_header_is_no_rollback),
        TEST(the_same_run_an_earlier_one_and_a_stock_primary_take_nothing_back),
        TEST(nothing_is_taken_back_while_a_divergence_is_recorded),
        TEST(a_standby_that_does_not_repeat_the_tail_is_waited_for),
        TEST(a_later_timeline_takes_back_only_before_its_switchpoint),
        TEST(a_tail_that_the_server_has_removed_becomes_a_lost_range),
        TEST(a_lost_range_shrinks_to_what_the_later_run_has_kept),
        TEST(skip_gap_does_not_take_a_restarted_primary_for_a_diverged_one),
        TEST(a_commit_path_is_parsed_only_if_it_is_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
