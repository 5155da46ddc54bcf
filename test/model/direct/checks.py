"""The checks of direct commit. run.py says what the tables mean."""

SCENARIOS = {
    "direct_any_2_of_3": (
        "WRITES=322",
        "remote_commit second_completion longer_stale_tail take_back_keeps_commit",
    ),
    "direct_any_1_of_2": (
        "DAEMONS=2 NEEDED=1 WRITES=322 REMOVED=1",
        "second_completion commit_in_last_life",
    ),
    "direct_reload": ("DAEMONS=2 RELOAD=1 REPLACE=1 WRITES=31", "completion"),
    "direct_replace": ("REPLACE=1 REMOVED=1 WRITES=31", "completion"),
    "direct_long_record": ("DAEMONS=1 NEEDED=1 LONG_RECORD=1 LEAD=1", "completion take_back"),
    "direct_rollback": ("ROLLBACK=BELOW_FLUSHED", "refused_start refused_primary"),
    "direct_resumed": ("ROLLBACK=WITH_MEMORY WRITES=22", "refused_primary"),
    "direct_failover": (
        "FAILOVER=1 WRITES=31",
        "stale_backer stale_source release failover_after_crash take_back_on_new_timeline",
    ),
    "direct_withdrawal": ("DAEMONS=1 NEEDED=1 LISTED=1 FAILOVER=1 WITHDRAW=1", "release"),
    "direct_two_attempts": ("DAEMONS=2 FAILOVER=1 WITHDRAW=1", "release stale_backer"),
    "direct_stray": ("STRAY=1 WRITES=31", "take_back"),
}

RULES = {
    "runs_rise": ("false_refusal", "direct_any_1_of_2"),
    "run_after_pages": ("false_refusal", "direct_long_record"),
    "identify_flushes": ("false_refusal", "direct_any_1_of_2"),
    "marker_first": ("lost_commit", "direct_any_1_of_2"),
    "flush_before_marker": ("lost_commit", "direct_any_1_of_2"),
    "listed_only": ("lost_commit", "direct_any_1_of_2"),
    "markers_quorum": ("lost_commit", "direct_reload"),
    "completion": ("lost_commit", "direct_any_1_of_2"),
    "enough_answers": ("lost_commit", "direct_any_1_of_2"),
    "same_identity": ("lost_commit", "direct_replace"),
    "longest_tail": ("lost_commit", "direct_any_1_of_2"),
    "sync_before_start": ("lost_commit", "direct_any_1_of_2"),
    "valid_pages": ("false_refusal", "direct_long_record"),
    "released_run": ("false_refusal", "direct_withdrawal"),
    "run_before_tail": ("changed_wal", "direct_any_1_of_2"),
    "serve_flushed": ("changed_wal", "direct_any_1_of_2"),
    "compare_tail": ("lost_commit", "direct_any_1_of_2"),
    "later_run": ("two_histories", "direct_resumed"),
    "flushed_is_final": ("changed_wal", "direct_rollback"),
    "cut_at_difference": ("lost_commit", "direct_any_1_of_2"),
    "cut_first": ("changed_wal", "direct_any_1_of_2"),
    "lost_range": ("lost_commit", "direct_any_1_of_2"),
    "whole_tail": ("lost_commit", "direct_any_1_of_2"),
    "stale_tail": ("false_refusal", "direct_any_1_of_2"),
    "must_differ": ("lost_commit", "direct_any_1_of_2"),
    "agree_below_flushed": ("lost_commit", "direct_rollback"),
    "higher_flushed": ("lost_commit", "direct_any_1_of_2"),
    "one_timeline": ("lost_commit", "direct_stray"),
    "winner_only": ("lost_commit", "direct_any_2_of_3"),
    "candidate_wins": ("false_refusal", "direct_withdrawal"),
    "replay_first": ("lost_commit", "direct_withdrawal"),
    "release": ("changed_wal", "direct_withdrawal"),
}

LIMITS = {
    "rollback_above_flushed": ("two_histories", "DAEMONS=1 NEEDED=1 ROLLBACK=ANYWHERE"),
    "resumed_primary": ("lost_commit", "ROLLBACK=WITH_MEMORY"),
    "incomplete_wal": ("lost_commit", "OVERRIDE=1"),
    "released_tail": ("diverged_daemon", "DAEMONS=1 NEEDED=1 REMOTE=0 FAILOVER=1 WITHDRAW=1"),
    "stale_source": ("diverged_daemon", "REMOTE=0 FAILOVER=1"),
    "restarted_old_primary": ("diverged_primary", "DAEMONS=1 NEEDED=1 REMOTE=0 FAILOVER=1"),
}
