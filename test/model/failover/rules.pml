/* The decisions, under the names that they have in the code. */

mtype:rule = {
    nothing,
    same_wal, no_lower_timeline, fence_stops_acks, durable_fence, durable_promise,
    one_candidate, no_higher_fence, replaced_promise_stays,
    own_attempt, second_run_keeps_promise, plain_fence_stays, no_withdrawal_after_promotion,
    new_store_in_doubt, containment, enough, candidates_timeline, same_timeline,
    first_daemon_first, final_positions, replay, compare,
    fence_standbys_timeline, unfence_no_run, unfence_no_timeline, replace_before_failover
};

/* ---- The receiver ---- */

/* Whether a store that ends at x takes WAL that ends at y. The code allows less: it refuses some
 * later timelines too. */
#define plan_resume(x, y) \
    (is_prefix(x, y) || timeline_of(y) > timeline_of(x) || \
     (!RULE(same_wal) && timeline_of(y) == timeline_of(x) && record[y].lsn >= record[x].lsn) || \
     (!RULE(no_lower_timeline) && timeline_of(y) < timeline_of(x)))

/* Whether daemon d acknowledges its WAL to server s. */
#define make_plan(d, s) \
    (is_prefix(daemon[d].end, server[s].end) && \
     (timeline_of(server[s].end) > daemon[d].fenced || !RULE(fence_stops_acks)))

/* ---- Fence and promise ---- */

#define promise_in_force(d) \
    (daemon[d].promise.timeline != 0 && daemon[d].promise.timeline <= daemon[d].fenced)

#define set_promise(d, tli, standby_id, run_id, fence_was, promise_was) \
    daemon[d].promise.promised_before = promise_was; \
    daemon[d].promise.fenced_before = fence_was; \
    daemon[d].promise.timeline = tli; \
    daemon[d].promise.candidate = standby_id; \
    daemon[d].promise.attempt = run_id

#define clear_promise(d) set_promise(d, 0, NONE, NONE, 0, 0)

inline fence_raise(d, tli) {
    daemon[d].fenced = max(daemon[d].fenced, tli);
    if
    :: promise_in_force(d) && RULE(plain_fence_stays) ->
        daemon[d].promise.fenced_before = max(daemon[d].promise.fenced_before, tli)
    :: else
    fi
}

inline fence_lift(d) {
    daemon[d].fenced = 0;
    clear_promise(d)
}

#define is_new_promise(d, tli) (!promise_in_force(d) || daemon[d].promise.timeline < tli)

#define promise_is_refused(d, tli, standby_id, promoted) \
    (timeline_of(daemon[d].end) > tli + promoted || \
     (RULE(no_higher_fence) && daemon[d].fenced > tli) || \
     (RULE(one_candidate) && !is_new_promise(d, tli) && daemon[d].promise.candidate != standby_id))

inline promise_make(d, tli, standby_id, run_id) {
    if
    :: is_new_promise(d, tli) ->
        set_promise(d, tli, standby_id, run_id, daemon[d].fenced,
                    (promise_in_force(d) -> daemon[d].promise.timeline : 0));
        daemon[d].fenced = tli
    :: else ->
        if
        :: daemon[d].promise.attempt != run_id && RULE(second_run_keeps_promise) ->
            daemon[d].promise.attempt = NONE
        :: else
        fi
    fi
}

#define may_withdraw(d, run_id) \
    (promise_in_force(d) && (daemon[d].promise.attempt == run_id || !RULE(own_attempt)))

inline promise_withdraw(d) {
    daemon[d].fenced = daemon[d].promise.fenced_before;
    n = (RULE(replaced_promise_stays) -> daemon[d].promise.promised_before : 0);
    set_promise(d, n, NONE, NONE, 0, 0)
}

/* ---- The source ---- */

#define vouches_for_end(d) \
    (is_prefix(daemon[d].first_end, daemon[d].end) || !RULE(new_store_in_doubt))

#define is_later(x, y) \
    (timeline_of(x) > timeline_of(y) || \
     (timeline_of(x) == timeline_of(y) && record[x].lsn > record[y].lsn))

/* With the comparison of the bytes. */
#define history_contains(y, x) (is_prefix(x, y) || (!RULE(containment) && !is_later(x, y)))

/* Sets n to how many of the daemons that run o has heard are contained in daemon d. */
inline source_backers(o, d) {
    n = 0;
    for (j : 0 .. DAEMONS - 1) {
        n = n + ((heard >> d) & (heard >> j) & 1 &&
                 history_contains(daemon[d].answer[o], daemon[j].answer[o]))
    }
}

/* Sets source to that daemon's final position, and backers to their number. */
inline choose_source(o) {
    backers = 0;
    source = 0;
    for (i : 0 .. DAEMONS - 1) {
        source_backers(o, i);
        if
        :: n > backers || (n > 0 && n == backers && is_later(daemon[i].answer[o], source)) ->
            backers = n;
            source = daemon[i].answer[o]
        :: else
        fi
    }
}

#define count_unaccounted(backers, candidate_is_listed) (NAMES - backers - candidate_is_listed)
#define check_rule(unaccounted) (unaccounted < NEEDED + !RULE(enough))
#define warn_of_minority(unaccounted) (2 * unaccounted >= NAMES)

/* ---- The candidate ---- */

/* "pmwal fence" does not know the standby, so there it is the operator who must see to this. */
#define failover_timeline(o, source) \
    ((by_hand(o) -> RULE(fence_standbys_timeline) : RULE(candidates_timeline)) \
         -> max(timeline_of(source), timeline_of(server[candidate_of(o)].end)) \
          : timeline_of(source))

#define failover_catch_up(s, target) (!is_later(target, server[s].end) || !RULE(replay))

/* It compares as far as the candidate has replayed. */
#define failover_compare(s, target) \
    (is_prefix(target, server[s].end) || is_prefix(server[s].end, target) || !RULE(compare))
