/* What is checked, after every step. */

mtype:property = {
    any_fault, lost_commit, two_histories, changed_wal, false_refusal,
    diverged_daemon, diverged_primary
};

/* What the rules allow, so only a search for it stops there. */
#define limit(property, condition) fault(property, FIND == property && (condition))

/* No commit waits for this position or an earlier one. */
#define last_settled max(primary.this_run, lsn[committed & primary.wal])

/* Every acknowledgement that could be sent is taken as sent and received at once. */
inline acknowledge() {
    for (j : 0 .. DAEMONS - 1) {
        if
        :: daemon[j].connected ->
            daemon[j].acknowledged = max(daemon[j].acknowledged, lsn[whole(daemon[j].wal)])
        :: else
        fi
    }
    if
    :: LISTED && standby_is_attached -> standby_acknowledged = lsn[standby]
    :: else
    fi;
    for (i : last_settled + 1 .. lsn[primary.wal]) {
        n = standby_acknowledged >= i;
        m = 0;
        for (j : 0 .. DAEMONS - 1) {
            n = n + (daemon[j].acknowledged >= i);
            m = m + (daemon[j].acknowledged >= i && (daemon[j].listed || !RULE(listed_only)))
        }
        copy = up_to(primary.wal, i);
        if
        :: copy == whole(copy) && n >= primary.needed &&
           (i <= lsn[primary.flushed] || may_skip_flush(m)) ->
            printf("    the commit at %d returns\n", i);
            fault(two_histories, !is_prefix(committed, primary.wal));
            committed = copy
        :: else
        fi
    }
}

/* A position that no commit waits for would only make more states. */
inline forget(position) {
    position = (primary.state == up && position > last_settled -> position : 0)
}

inline check_daemons() {
    for (i : 0 .. DAEMONS - 1) {
        forget(daemon[i].acknowledged);
        daemon[i].lost_to = (lsn[daemon[i].wal] < daemon[i].lost_to -> daemon[i].lost_to : 0);
        daemon[i].served = daemon[i].served | servable(i);
        fault(changed_wal, !is_prefix(daemon[i].served, daemon[i].wal) ||
                           (!rolled_back && !released &&
                            differ(to_switchpoint(daemon[i].served), primary.wal)));
        limit(diverged_daemon, failover == idle && differ(final_wal(i), primary.wal));
        limit(diverged_daemon,
              failover == promoted && differ(final_wal(i), to_switchpoint(standby)))
    }
}

/* A listed standby may be alone with a commit, and a failover needs a quorum that is known. */
#define source_is_checked (!LISTED && !RELOAD && (ROLLBACK != WITH_MEMORY || FIND == lost_commit))

/* Whichever source a failover or a restore might choose now has every commit. And unless something
 * has gone wrong, one daemon contains all those that count. */
hidden byte most;
inline check_sources() {
    some = (1 << DAEMONS) - 1;
    n = 0;
    most = 0;
    for (i : 0 .. DAEMONS - 1) {
        source_backers(i, 0);
        if
        :: may_be_source(i) && !is_prefix(committed, final_position(i)) && source_is_checked ->
            printf("a failover may choose %c\n", name[i]);
            fault(lost_commit, true)
        :: else
        fi;
        n = n + vouches_for_end(i);
        most = max(most, lsn[backers])
    }
    fault(false_refusal, most < n && !rolled_back && !released && standby < TIMELINE_2)
}

inline check() {
    if
    :: primary.state == up -> acknowledge()
    :: else
    fi;
    forget(standby_acknowledged);
    check_daemons();
    check_sources();
    fault(lost_commit, primary.state == up && !rolled_back && !is_prefix(committed, primary.wal));
    fault(lost_commit, failover == promoted && !is_prefix(committed, standby));
    limit(diverged_primary, failover == promoted && differ(primary.wal, to_switchpoint(standby)));
    sort_daemons();
    goal(remote_commit, !is_prefix(committed, primary.flushed) && !rolled_back);
    goal(commit_in_last_life, committed >= record_of(LIVES - 1, 0))
}
