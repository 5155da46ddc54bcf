/* Direct commit: who may take which step. docs/direct-commit-protocol.md describes it. */
#include "../common.pml"
#include "bounds.pml"
#include "state.pml"
#include "rules.pml"
#include "properties.pml"

/* Any set of daemons. */
inline choose_some() {
    if
    :: some = 0
    :: some = 1
#if DAEMONS > 1
    :: some = 2 :: some = 3
#endif
#if DAEMONS > 2
    :: some = 4 :: some = 5 :: some = 6 :: some = 7
#endif
    fi
}

/* ---- The primary ---- */

#define written lsn[primary.wal / record_of(primary.life, 0)]

inline write() {
    d_step {
        primary.state == up && written < writes_of(primary.life) ->
        primary.wal = primary.wal | record_of(primary.life, written);
        printf("the primary writes %d\n", lsn[primary.wal])
    }
}

inline flush() {
    d_step {
        primary.flushed != primary.wal ->
        primary.flushed = up_to(primary.wal, lsn[primary.flushed] + 1);
        printf("the primary flushes %d\n", lsn[primary.flushed])
    }
}

inline set_marker(receivers) {
    marker.listed = lsn[receivers];
    marker.needed = (receivers != 0 -> primary.needed : 0);
    for (i : 0 .. DAEMONS - 1) {
        daemon[i].listed = is_among(i, receivers);
        daemon[i].other_identity = false
    }
}

/* No commit skips its flush between this flush and the rename, so the two are one step. */
inline change_marker() {
    primary.state == up;
    choose_some();
    d_step {
        n = 0;
        for (i : 0 .. DAEMONS - 1) {
            n = n + (is_among(i, some) && daemon[i].connected)
        }
        if
        :: some == 0 || (n == lsn[some] && n >= primary.needed) ->
            primary.flushed = (RULE(flush_before_marker) -> primary.wal : primary.flushed);
            set_marker(some);
            printf("the marker lists %d\n", n)
        :: else
        fi
    }
}

inline reload() {
    d_step {
        primary.state == up ->
        primary.needed = NEEDED + 1 - primary.needed;
        printf("a commit now needs %d\n", primary.needed)
    }
}

inline lose_memory() {
    primary.wal = primary.flushed;
    for (i : 0 .. DAEMONS - 1) {
        daemon[i].connected = false
    }
}

/* WAL that outlasts a crash without a flush is like WAL that was flushed just before it. */
inline crash() {
    d_step {
        primary.state == completed || (primary.state == up && primary.life < LIVES - 1) ->
        primary.state = down;
        lose_memory();
        printf("the primary crashes, with WAL up to %d\n", lsn[primary.wal])
    }
}

/* The copy may be older than the marker, so start() may then pass that over. */
inline roll_back() {
    primary.state == down && !rolled_back;
    if
    :: some = 1 :: some = 2 :: some = 3 :: some = 4
    fi;
    d_step {
        rolled_back = true;
        primary.flushed = up_to(primary.flushed, some);
        primary.wal = primary.flushed;
        printf("the primary is rolled back to %d\n", lsn[primary.wal])
    }
}

inline complete_wal() {
    primary.state == down && marker.listed != 0;
    choose_some();
    d_step {
        n = 0;
        m = 0;
        copy = primary.flushed;
        for (i : 0 .. DAEMONS - 1) {
            if
            :: is_among(i, some) && is_listed_and_sound(i) ->
                n++;
                m = m + shows_rollback(i);
                if
                :: answer_is_of_this_run(i) && lsn[whole(daemon[i].wal)] > lsn[copy] &&
                   (RULE(longest_tail) || n == 1) -> copy = whole(daemon[i].wal)
                :: else
                fi
            :: else
            fi
        }
        m = m + !is_prefix(primary.flushed, copy);
        fault(false_refusal, m > 0 && !rolled_back);
        if
        :: m == 0 && (check_enough(n) || OVERRIDE) ->
            goal(completion, !is_prefix(committed, primary.wal) && is_prefix(committed, copy));
            goal(second_completion, primary.life == 1 && !is_prefix(committed, primary.wal));
            primary.wal = copy;
            primary.flushed = (RULE(sync_before_start) -> copy : primary.flushed);
            primary.state = completed;
            printf("the WAL is completed to %d, having heard from %d\n", lsn[copy], n)
        :: else ->
            goal(refused_start, m > 0)
        fi
    }
}

#define looks_like_a_crash(d) \
    (!is_prefix(daemon[(d) % DAEMONS].wal & committed, primary.wal) && \
     is_prefix(final_wal((d) % DAEMONS), primary.wal))
#define is_out_of_bounds \
    (ROLLBACK == BELOW_FLUSHED && rolled_back && \
     (looks_like_a_crash(0) || looks_like_a_crash(1) || looks_like_a_crash(2)))

inline start() {
    d_step {
        (primary.state == completed ||
         (primary.state == down && (marker.listed == 0 || !RULE(completion) || rolled_back))) &&
        !is_out_of_bounds ->
        set_marker(0);
        primary.state = up;
        primary.life++;
        primary.this_run = (ROLLBACK == WITH_MEMORY && rolled_back -> primary.this_run : new_run);
        printf("the primary starts run %d\n", primary.this_run)
    }
}

/* ---- A daemon ---- */

inline forget_tail() {
    daemon[me].tail_run = 0;
    daemon[me].flushed = 0
}

#define may_connect (primary.state == up && !daemon[me].fenced && daemon[me].wal < TIMELINE_2)

inline identify_run() {
    daemon[me].connected = false;
    primary.flushed = (RULE(identify_flushes) -> primary.wal : primary.flushed)
}

/* A cut is a step of its own, so the daemon may crash after it. The next handshake goes on. */
inline handshake() {
    d_step {
        may_connect ->
        identify_run();
        if
        :: continues_store(me) ->
            forget_tail();
            daemon[me].connected = true;
            daemon[me].lost_to =
                (daemon[me].lost_to == NONE -> lsn[primary.flushed] : daemon[me].lost_to);
            printf("%c connects\n", name[me])
        :: else ->
            if
            :: may_take_back(me) && !is_rolled_back(me) ->
                goal(take_back, true);
                goal(take_back_keeps_commit, !is_prefix(daemon[me].wal & committed, final_wal(me)));
                goal(longer_stale_tail, lsn[daemon[me].wal] > lsn[committed] &&
                                        committed >= record_of(LIVES - 1, 0));
                if
                :: RULE(cut_first) -> daemon[me].wal = kept_by_cut(me)
                :: else -> forget_tail()
                fi;
                printf("%c takes back its tail, and ends at %d\n", name[me], lsn[daemon[me].wal])
            :: else ->
                printf("%c refuses the primary\n", name[me]);
                goal(refused_primary, true);
                fault(false_refusal, !rolled_back && !released)
            fi
        fi
    }
}

/* Streaming then stands for the healing and the pushes that bring the range back. */
inline cut_without_comparing() {
    d_step {
        may_connect && may_take_back(me) ->
        identify_run();
        n = (RULE(lost_range) -> min(lsn[daemon[me].wal], primary.this_run) : 0);
        daemon[me].lost_to = max(daemon[me].lost_to, n);
        daemon[me].wal = final_wal(me);
        forget_tail();
        printf("%c cannot compare, and cuts back to %d\n", name[me], lsn[daemon[me].wal])
    }
}

#define next_position (lsn[daemon[me].wal] + 1)

inline receive() {
    d_step {
        daemon[me].connected && may_send(next_position) ->
        n = next_position;
        if
        :: n > lsn[primary.flushed] && daemon[me].tail_run == 0 && RULE(run_before_tail) ->
            daemon[me].tail_run = primary.this_run;
            daemon[me].flushed = lsn[primary.flushed]
        :: else
        fi;
        daemon[me].wal = daemon[me].wal | (up_to(primary.wal, n) ^ up_to(primary.wal, n - 1));
        printf("%c has %d\n", name[me], n)
    }
}

/* This may come late, or never. */
inline record_flushed() {
    d_step {
        daemon[me].connected && daemon[me].tail_run != 0 &&
        daemon[me].flushed < lsn[primary.flushed] ->
        daemon[me].flushed = lsn[primary.flushed];
        printf("%c records that %d is flushed\n", name[me], daemon[me].flushed)
    }
}

inline replace() {
    d_step {
        !replaced ->
        replaced = true;
        forget_tail();
        daemon[me].wal = FIRST_WAL;
        daemon[me].served = 0;
        daemon[me].lost_to = NONE;
        daemon[me].connected = false;
        daemon[me].other_identity = daemon[me].listed;
        printf("%c gets an empty store\n", name[me])
    }
}

/* It takes back a tail that differs, and abandons what goes beyond the switchpoint. The other model
 * has the harm of abandoning WAL for a standby that was promoted by hand. */
inline follow_timeline() {
    d_step {
        standby >= TIMELINE_2 && daemon[me].wal < TIMELINE_2 &&
        !differ(final_wal(me), to_switchpoint(standby)) &&
        (!STRAY || is_prefix(daemon[me].wal, standby)) ->
        goal(take_back_on_new_timeline, differ(daemon[me].wal, to_switchpoint(standby)));
        forget_tail();
        daemon[me].wal = standby;
        daemon[me].served = 0;
        daemon[me].connected = false;
        printf("%c follows timeline 2\n", name[me])
    }
}

/* ---- A failover, with this daemon as its source ---- */

/* A daemon that was fenced earlier is like one that has taken no step since. */
inline fence() {
    failover == idle;
    choose_some();
    d_step {
        source_backers(me, standby);
        if
        :: may_be_source(me) ->
            for (i : 0 .. DAEMONS - 1) {
                daemon[i].fenced = is_among(i, backers);
                daemon[i].connected = daemon[i].connected && !daemon[i].fenced;
                goal(stale_backer, daemon[i].fenced && differ(daemon[i].wal, daemon[me].wal))
            }
            daemon[me].is_source = true;
            failover = chosen;
            printf("%c is the source, with %d fenced\n", name[me], lsn[backers])
        :: else
        fi
    }
}

inline compare_candidate() {
    d_step {
        daemon[me].is_source && failover == chosen ->
        copy = replayed(me);
        if
        :: is_prefix(daemon[me].wal, copy) -> failover = caught_up
        :: is_prefix(copy, daemon[me].wal) && copy != daemon[me].wal ->
            if
            :: has_tail(me) ->
                goal(release, !is_prefix(committed, final_wal(me)));
                released = true;
                daemon[me].served = daemon[me].wal;
                daemon[me].flushed = (RULE(release) -> lsn[daemon[me].wal] : daemon[me].flushed);
                printf("%c releases its tail\n", name[me])
            :: else
            fi;
            failover = catching_up
        :: RULE(candidate_wins) && supersedes(copy, RECORDS, me) ->
            goal(stale_source, true);
            printf("the standby shows the tail of %c to be stale\n", name[me]);
            failover = caught_up
        :: else ->
            printf("the standby differs from %c\n", name[me]);
            fault(false_refusal, !rolled_back && !released)
        fi
    }
}

inline catch_up() {
    d_step {
        daemon[me].is_source && failover == catching_up ->
        standby = daemon[me].served;
        failover = caught_up;
        printf("the standby replays to %d\n", lsn[standby])
    }
}

inline promote() {
    d_step {
        failover == caught_up || (STRAY && standby < TIMELINE_2) ->
        failover = (STRAY -> idle : promoted);
        standby = standby | TIMELINE_2;
        printf("the standby is promoted\n");
        goal(failover_after_crash, committed >= record_of(1, 0))
    }
}

inline withdraw() {
    d_step {
        failover != idle && failover != promoted ->
        for (i : 0 .. DAEMONS - 1) {
            daemon[i].fenced = false;
            daemon[i].is_source = false
        }
        failover = idle;
        printf("the failover is withdrawn\n")
    }
}

/* What a daemon serves before a release is flushed, so the standby could have it from here. */
inline replicate() {
    d_step {
        standby_is_attached && standby != primary.flushed ->
        standby = up_to(primary.flushed, lsn[standby] + 1);
        printf("the standby has %d\n", lsn[standby])
    }
}

/* ---- Who takes them ---- */

proctype servers() {
    do
    :: atomic {
        if
        :: write() :: flush() :: crash() :: start()
#if REMOTE
        :: change_marker() :: complete_wal()
#endif
#if RELOAD
        :: reload()
#endif
#if ROLLBACK
        :: roll_back()
#endif
#if FAILOVER || STRAY
        :: replicate() :: promote()
#endif
#if WITHDRAW
        :: withdraw()
#endif
        fi;
        d_step { check() }
    }
    od
}

proctype daemons(byte me) {
    do
    :: atomic {
        if
        :: handshake() :: receive() :: record_flushed()
#if REMOVED
        :: cut_without_comparing()
#endif
#if REPLACE
        :: replace()
#endif
#if FAILOVER || STRAY
        :: follow_timeline()
#endif
#if FAILOVER
        :: fence() :: compare_candidate() :: catch_up()
#endif
        fi;
        d_step { check() }
    }
    od
}

init {
    d_step { fill_tables(); skip }
    atomic {
        run servers();
        for (i : 0 .. DAEMONS - 1) {
            run daemons(i)
        }
    }
}
