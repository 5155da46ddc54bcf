/* What is checked, after every step. */

mtype:property = {
    any_fault, lost_commit, two_primaries, two_promotions, born_fenced, split_promises
};

#define is_new_primary(s) (s != 0 && server[s].role == primary)
#define has_record(r) is_prefix(r, committed)

/* Every acknowledgement that could be sent is taken as sent and received at once. A commit
 * returns no sooner than that, so slower ones need no search. */
inline acknowledge(s, r) {
    n = 0;
    for (j : 0 .. DAEMONS - 1) {
        daemon[j].acknowledged = daemon[j].acknowledged |
            (make_plan(j, s) && is_prefix(r, daemon[j].end)) << r;
        n = n + (daemon[j].acknowledged >> r & 1)
    }
#if LISTED
    for (j : 1 .. LISTED) {
        server[j].acknowledged = server[j].acknowledged |
            (server[j].role == standby && is_prefix(server[j].end, server[s].end) &&
             is_prefix(r, server[j].end)) << r;
        n = n + (server[j].acknowledged >> r & 1)
    }
#endif
    if
    :: n >= NEEDED ->
        printf("    commit %d returns on server %d\n", r, s);
        fault(two_primaries, !is_prefix(committed, r));
        committed = r;
        for (j : 0 .. DAEMONS - 1) {
            daemon[j].acknowledged = daemon[j].acknowledged & ~record[r].wal
        }
    :: else
    fi
}

inline check() {
    for (i : 1 .. RECORDS - 1) {
        if
        :: server[author(i)].role == primary && is_prefix(i, server[author(i)].end) &&
           !is_prefix(i, committed) -> acknowledge(author(i), i)
        :: else
        fi
    }
    for (i : 1 .. SERVERS - 1) {
        fault(lost_commit, server[i].role == primary && !is_prefix(committed, server[i].end) &&
                           timeline_of(server[i].end) > timeline_of(committed))
    }
#if FAULTLESS
    for (i : 1 .. DAEMONS - 1) {
        fault(split_promises, daemon[i].promise.timeline == daemon[0].promise.timeline &&
                              daemon[i].promise.candidate != daemon[0].promise.candidate)
    }
#else
    sort_daemons();
#endif
    goal(failover, author(committed) != 0 && (OLD_COMMITS == 0 || has_record(first_record(0))));
    goal(two_failovers, has_record(first_record(1)) && has_record(first_record(2)));
    goal(failover_after_rollback, author(committed) != 0 && rolled_back);
    goal(failover_after_replacement, author(committed) != 0 && replaced);
    goal(two_timelines_of_one_number,
         is_new_primary(1) && is_new_primary(2) && author(committed) != 0 &&
         timeline_of(server[1].end) == timeline_of(server[2].end));
    goal(failover_after_unfence,
         server[1].role == gone && author(committed) == 2 && !has_record(first_record(1)))
}
