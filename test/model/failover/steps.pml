/* The failover protocol: who may take which step. docs/failover-protocol.md describes it. */
#include "../common.pml"
#include "bounds.pml"
#include "state.pml"
#include "rules.pml"
#include "properties.pml"

/* ---- Daemons ---- */

/* From a primary, a standby or a peer. A fence stops only the acknowledgement. */
inline store(r) {
    d_step {
        r != daemon[me].end && survives(r) && plan_resume(daemon[me].end, r) ->
        daemon[me].end = r;
        printf("%c has record %d\n", name[me], r)
    }
}

/* A request may arrive at any time after its run has begun, even twice or after the run's end. */
#define is_asked(o) (runs[o].phase != idle && is_its_turn(o))
#define is_its_turn(o) \
    (!FAULTLESS || !RULE(first_daemon_first) || me == 0 || \
     (daemon[0].promise.timeline == runs[o].timeline && \
      daemon[0].promise.candidate == candidate_of(o)))

inline reply(o) {
    daemon[me].answer[o] =
        (runs[o].phase == fencing && vouches_for_end(me) -> daemon[me].end : NONE)
}

inline serve(o) {
    if
    :: d_step {
        !by_hand(o) && is_asked(o) &&
        !promise_is_refused(me, runs[o].timeline, candidate_of(o), runs[o].promoted) ->
        promise_make(me, runs[o].timeline, candidate_of(o), o);
        reply(o);
        printf("%c promises timeline %d to run %d\n", name[me], runs[o].timeline, o)
    }
    :: d_step {
        by_hand(o) && is_asked(o) ->
        fence_raise(me, runs[o].timeline);
        reply(o);
        printf("%c fences timeline %d for run %d\n", name[me], runs[o].timeline, o)
    }
    :: d_step {
        !RULE(final_positions) && runs[o].phase == fencing ->
        reply(o);
        printf("%c gives run %d its position, unfenced\n", name[me], o)
    }
    :: d_step {
        (runs[o].phase == failed ||
         (runs[o].phase == finished && !RULE(no_withdrawal_after_promotion))) &&
        may_withdraw(me, o) ->
        promise_withdraw(me);
        printf("run %d withdraws from %c\n", o, name[me])
    }
    fi
}

/* A restart changes nothing, unless a rule is taken out. */
inline restart() {
    d_step {
        !RULE(durable_fence) || !RULE(durable_promise) ->
        if
        :: RULE(durable_fence) -> clear_promise(me)
        :: else -> fence_lift(me)
        fi;
        printf("%c restarts\n", name[me])
    }
}

#define is_under_way(o) (runs[o].phase == fencing || runs[o].phase == catching_up)
#define has_begun(o) (runs[o].phase != idle)

inline unfence() {
    d_step {
        UNFENCE && daemon[me].fenced != 0 &&
        (!any_run(is_under_way) || !RULE(unfence_no_run)) &&
        !any_server(is_new_primary) &&
        (surviving_wal >> first_record(1) == 0 || !RULE(unfence_no_timeline)) ->
        fence_lift(me);
        printf("%c is unfenced\n", name[me])
    }
}

inline replace() {
    d_step {
        REPLACE && !replaced && (!any_run(has_begun) || !RULE(replace_before_failover)) ->
        replaced = true;
        daemon[me].end = 0;
        daemon[me].first_end = server[0].end;
        fence_lift(me);
        printf("%c gets an empty store\n", name[me])
    }
}

active [DAEMONS] proctype daemons() {
    byte me = _pid;
    do
    :: atomic {
        if
        EACH_RECORD(store)
        EACH_RUN(serve)
        :: restart()
        :: unfence()
        :: replace()
        fi;
        d_step { check() }
    }
    od
}

/* ---- Servers ---- */

inline write(s, r, tli) {
    record[r].wal = record[server[s].end].wal | 1 << r;
    record[r].lsn = record[server[s].end].lsn + 1;
    record[r].timeline = tli;
    server[s].end = r;
    printf("server %d writes record %d on timeline %d\n", s, r, tli)
}

#define is_written(r) (record[r].lsn != 0)

inline commit(r, commits) {
    d_step {
        server[me].role == primary && r < first_record(me) + commits && !is_written(r) &&
        (r == first_record(me) || server[me].end == r - 1) && (me != 0 || !rolled_back) ->
        write(me, r, timeline_of(server[me].end))
    }
}

#define waits_for_me(o) (runs[o].phase == catching_up && candidate_of(o) == me)

/* From any server, daemon or archive. */
inline receive(r) {
    d_step {
        me != 0 && server[me].role == standby && r != server[me].end &&
        is_prefix(server[me].end, r) && survives(r) &&
        (SEES_RIVAL || !any_run(waits_for_me) || timeline_of(r) == timeline_of(server[me].end)) ->
        server[me].end = r;
        printf("server %d has record %d\n", me, r)
    }
}

/* It comes back without its newest records, and writes another in their place. */
inline roll_back(r) {
    d_step {
        ROLLBACK && me == 0 && !rolled_back && r != server[0].end && is_prefix(r, server[0].end) ->
        rolled_back = true;
        server[0].end = r;
        printf("server 0 is rolled back to record %d\n", r);
        write(0, AFTER_ROLLBACK, 1)
    }
}

inline destroy() {
    d_step {
        UNFENCE && is_new_primary(me) ->
        server[me].role = gone;
        server[me].end = 0;
        printf("server %d is destroyed\n", me)
    }
}

active [SERVERS] proctype servers() {
    byte me = _pid - DAEMONS;
    do
    :: atomic {
        if
        :: d_step { me == 0 && server[0].role == standby -> server[0].role = primary }
        :: commit(first_record(me), (me == 0 -> OLD_COMMITS : NEW_COMMITS))
        :: commit(first_record(me) + 1, (me == 0 -> OLD_COMMITS : NEW_COMMITS))
        EACH_RECORD(receive)
        :: roll_back(0)
        :: roll_back(first_record(0))
        :: destroy()
        fi;
        d_step { check() }
    }
    od
}

/* ---- Operators ---- */

#define my_candidate candidate_of(me)

#define is_rival(s) (is_new_primary(s) && !is_prefix(first_record(s), server[my_candidate].end))
#define may_begin \
    (runs[me].phase == idle && !(ONE_AT_A_TIME && (any_run(is_under_way) || any_server(is_rival))))

/* The checks before the fence only refuse early, so the model leaves them out. All that remains
 * of them is the timeline, which may come from any daemon. */
inline begin(d) {
    d_step {
        d < DAEMONS && may_begin && server[my_candidate].role == standby ->
        runs[me].timeline = failover_timeline(me, daemon[d % DAEMONS].end);
        runs[me].phase = fencing;
        printf("run %d begins, to fence timeline %d for server %d\n", me, runs[me].timeline,
               my_candidate)
    }
}

/* For a server that is promoted already, to fence the daemons that were absent. */
inline begin_again() {
    d_step {
        !by_hand(me) && may_begin && server[my_candidate].role == primary ->
        runs[me].timeline = timeline_of(server[my_candidate].end) - 1;
        runs[me].promoted = true;
        runs[me].phase = fencing;
        printf("run %d begins, for server %d, which is promoted\n", me, my_candidate)
    }
}

inline enter(next) {
    for (i : 0 .. DAEMONS - 1) {
        daemon[i].answer[me] = NONE
    }
    runs[me].phase = next;
    runs[me].target = 0
}

#define answer_bit(d) ((daemon[d].answer[me] != NONE) << d)
#define candidate_is_listed (!by_hand(me) && my_candidate <= LISTED)

/* Any of the answers may have been lost, or be too late. */
#define hear(some) :: (any_daemon(answer_bit) & some) == some -> heard = some

inline failover_recheck() {
    runs[me].phase == fencing && any_daemon(answer_bit) != 0;
    if
    hear(1) hear(2) hear(3) hear(4) hear(5) hear(6) hear(7)
    fi;
    d_step {
        choose_source(me);
        n = count_unaccounted(backers, candidate_is_listed);
        if
        :: check_rule(n) && !(NO_WARNING && warn_of_minority(n)) &&
           (failover_timeline(me, source) == runs[me].timeline || !RULE(same_timeline)) ->
            enter(catching_up);
            runs[me].target = source;
            printf("run %d chooses a source that ends at record %d\n", me, source)
        :: else
        fi
    }
}

/* PostgreSQL takes the number after the newest timeline that it can find. */
#define has_timeline(s, tli) (is_written(first_record(s)) && timeline_of(first_record(s)) == tli)
#define may_take(tli) \
    (tli == timeline_of(server[my_candidate].end) + 1 || \
     (SEES_RIVAL && tli > timeline_of(server[my_candidate].end) && \
      (has_timeline(1, tli - 1) || has_timeline(2, tli - 1))))

/* A standby that has caught up stays so. This step therefore stands for a pg_promote() that comes
 * any time after the comparison, as it does with --no-promote. */
inline promote(tli) {
    d_step {
        runs[me].phase == catching_up && server[my_candidate].role == standby &&
        failover_catch_up(my_candidate, runs[me].target) &&
        failover_compare(my_candidate, runs[me].target) && may_take(tli) ->
        printf("run %d promotes server %d\n", me, my_candidate);
        fault(two_promotions, !BY_HAND && any_server(is_rival));
        fault(born_fenced, tli <= runs[me].timeline);
        server[my_candidate].role = primary;
        write(my_candidate, first_record(my_candidate), tli);
        enter(finished)
    }
}

inline give_up() {
    d_step {
        !FAULTLESS && is_under_way(me) ->
        enter(failed);
        printf("run %d fails\n", me)
    }
}

active [RUNS] proctype operators() {
    byte me = _pid - DAEMONS - SERVERS;
    do
    :: atomic {
        if
        :: begin(0) :: begin(1) :: begin(2) :: begin_again()
        :: failover_recheck()
        :: promote(2) :: promote(3)
        :: give_up()
        fi;
        d_step { check() }
    }
    od
}
