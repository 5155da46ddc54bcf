/* The decisions. Where the code has a function for one, this uses its name. */

mtype:rule = {
    nothing,
    runs_rise, run_after_pages, identify_flushes,
    marker_first, flush_before_marker, listed_only, markers_quorum,
    completion, enough_answers, same_identity, longest_tail, sync_before_start, valid_pages,
    run_before_tail, serve_flushed, compare_tail, later_run, flushed_is_final, cut_at_difference,
    cut_first, lost_range, released_run,
    whole_tail, stale_tail, must_differ, agree_below_flushed, higher_flushed, one_timeline,
    winner_only, candidate_wins, replay_first, release
};

/* ---- The store ---- */

#define has_tail(d) (daemon[d].tail_run != 0 && daemon[d].flushed < lsn[daemon[d].wal])
#define flushed_of(d) (has_tail(d) -> daemon[d].flushed : RECORDS)
#define final_wal(d) up_to(daemon[d].wal, flushed_of(d))
#define servable(d) whole((RULE(serve_flushed) -> final_wal(d) : daemon[d].wal))
#define vouches_for_end(d) (daemon[d].lost_to == 0)

/* ---- The handshake ---- */

#define continues_store(d) \
    (is_prefix(daemon[d].wal, primary.flushed) || \
     (!RULE(compare_tail) && is_prefix(final_wal(d), primary.flushed) && \
      lsn[daemon[d].wal] <= lsn[primary.flushed]))

#define is_later_run(d) \
    (primary.this_run > daemon[d].tail_run && \
     (primary.this_run >= daemon[d].flushed || !RULE(flushed_is_final)))
#define may_take_back(d) (has_tail(d) && (is_later_run(d) || !RULE(later_run)))
#define is_rolled_back(d) (!is_prefix(final_wal(d), primary.flushed) && RULE(flushed_is_final))

#define kept_by_cut(d) \
    whole((RULE(cut_at_difference) -> daemon[d].wal & primary.flushed : final_wal(d)))

/* ---- The primary ---- */

#define new_run lsn[(RULE(run_after_pages) -> primary.wal : whole(primary.wal))]

#define may_send(position) \
    (position <= lsn[primary.flushed] || \
     (position <= min(lsn[primary.wal], lsn[primary.flushed] + LEAD) && \
      (lsn[primary.flushed] > primary.this_run || !RULE(runs_rise))))

/* For a commit that so many of the listed receivers have acknowledged. */
#define may_skip_flush(acknowledgements) \
    (marker.listed == 0 -> !RULE(marker_first) \
                         : acknowledgements >= marker.needed || !RULE(markers_quorum))

/* ---- Completion ---- */

#define is_listed_and_sound(d) \
    (daemon[d].listed && daemon[d].wal < TIMELINE_2 && \
     ((!daemon[d].other_identity && vouches_for_end(d)) || !RULE(same_identity)))

#define check_enough(answers) (answers > marker.listed - marker.needed - !RULE(enough_answers))

#define answer_is_of_this_run(d) \
    (daemon[d].tail_run == primary.this_run && (RULE(released_run) || has_tail(d) || !released))

#define valid_end lsn[(RULE(valid_pages) -> primary.flushed : whole(primary.flushed))]

#define shows_rollback(d) \
    (answer_is_of_this_run(d) -> lsn[whole(daemon[d].wal)] > valid_end + LEAD \
                               : lsn[whole(final_wal(d))] > valid_end)

/* ---- The source ---- */

/* Whether this WAL, which is flushed up to that position, shows daemon d's tail to be stale. */
#define supersedes(other, position, d) \
    (has_tail(d) && (position > daemon[d].flushed || !RULE(higher_flushed)) && \
     (differ(daemon[d].wal, (RULE(one_timeline) -> to_switchpoint(other) : other)) || \
      !RULE(must_differ)) && \
     (is_prefix(up_to(other, min(position, daemon[d].flushed)), daemon[d].wal) || \
      !RULE(agree_below_flushed)))

#define stale_tails(w, d) \
    (RULE(stale_tail) && supersedes(daemon[w].wal, flushed_of(w), d) && \
     (daemon[w].tail_run != daemon[d].tail_run || !RULE(must_differ)))

#define final_position(d) (RULE(whole_tail) -> daemon[d].wal : final_wal(d))

/* Sets backers to the daemons among some that count and that the source contains. A tail that the
 * candidate shows to be stale is left out, since the candidate has its commits; 0 is none. */
hidden byte backers;
inline source_backers(source, candidate) {
    backers = 0;
    for (j : 0 .. DAEMONS - 1) {
        copy = (candidate != 0 && supersedes(candidate, RECORDS, j) -> final_wal(j)
                                                                     : final_position(j));
        for (m : 0 .. (RULE(winner_only) -> -1 : DAEMONS - 1)) {
            copy = (stale_tails(m, j) -> final_wal(j) : copy)
        }
        backers = backers | (is_among(j, some) && vouches_for_end(j) &&
                             (is_prefix(copy, daemon[source].wal) || stale_tails(source, j))) << j
    }
}

/* A listed standby is the candidate, and counts for itself. */
#define may_be_source(d) (is_among(d, backers) && DAEMONS - lsn[backers] < NEEDED)

/* ---- The candidate ---- */

#define standby_is_attached \
    ((failover == idle || failover == chosen) && is_prefix(standby, primary.flushed))

/* What it has received but not replayed would be overwritten with the source's WAL. */
#define replayed(source) (RULE(replay_first) -> standby : standby & daemon[source].wal)
