# For "promtool test rules". Each rule fires for the instance "bad", and not for "good" beside it.
rule_files: [../../conf/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="pmwal",instance="bad"}', values: 0x30}
      - {series: 'up{job="pmwal",instance="good"}', values: 1x30}
      - {series: 'up{job="other",instance="good"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalDown", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_state{state="streaming",instance="bad"}', values: 0x30}
      - {series: 'pmwal_state{state="stalled",instance="bad"}', values: 1x30}
      - {series: 'pmwal_state{state="streaming",instance="good"}', values: 0x30}
      - {series: 'pmwal_state{state="archiving",instance="good"}', values: 1x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalNotStreaming", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_synchronous{instance="bad"}', values: 0x30}
      - {series: 'pmwal_potential{instance="bad"}', values: 0x30}
      - {series: 'pmwal_synchronous{instance="good"}', values: 0x30}
      - {series: 'pmwal_potential{instance="good"}', values: 1x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalNotSynchronous", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_quorum_needed{instance="bad"}', values: 2x30}
      - {series: 'pmwal_quorum_listed{instance="bad"}', values: 3x30}
      - {series: 'pmwal_quorum_streaming{instance="bad"}', values: 2x30}
      - {series: 'pmwal_quorum_needed{instance="good"}', values: 1x30}
      - {series: 'pmwal_quorum_listed{instance="good"}', values: 1x30}
      - {series: 'pmwal_quorum_streaming{instance="good"}', values: 1x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalNoSpare", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_quorum_needed{instance="bad"}', values: 2x30}
      - {series: 'pmwal_quorum_streaming{instance="bad"}', values: 1x30}
      - {series: 'pmwal_quorum_needed{instance="good"}', values: 2x30}
      - {series: 'pmwal_quorum_streaming{instance="good"}', values: 2x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalQuorumShort", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_cannot_reconnect{instance="bad"}', values: 1x30}
      - {series: 'pmwal_cannot_reconnect{instance="good"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalCannotReconnect", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_problems{instance="bad"}', values: 1x30}
      - {series: 'pmwal_problems{instance="good"}', values: 0x19 1 0}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalProblem", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_abandoned_bytes{instance="bad"}', values: 40x30}
      - {series: 'pmwal_abandoned_bytes{instance="good"}', values: 0x19 40 0}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalAbandonedCommits", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_power_safe{instance="bad"}', values: 0x30}
      - {series: 'pmwal_ring_size_bytes{instance="bad"}', values: 100x30}
      - {series: 'pmwal_power_safe{instance="good"}', values: 0x30}
      - {series: 'pmwal_ring_size_bytes{instance="good"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalNotPowerSafe", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_lag_bytes{instance="bad"}', values: 70000000x30}
      - {series: 'pmwal_lag_bytes{instance="good"}', values: 60000000x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalLagging", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_ring_used_bytes{instance="bad"}', values: 80x30}
      - {series: 'pmwal_ring_size_bytes{instance="bad"}', values: 100x30}
      - {series: 'pmwal_ring_used_bytes{instance="good"}', values: 50x30}
      - {series: 'pmwal_ring_size_bytes{instance="good"}', values: 100x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalRingFilling", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_archive_free_bytes{instance="bad"}', values: 2000-10x30}
      - {series: 'pmwal_archive_capacity_bytes{instance="bad"}', values: 10000x30}
      - {series: 'pmwal_archive_free_bytes{instance="good"}', values: 2000-1x30}
      - {series: 'pmwal_archive_capacity_bytes{instance="good"}', values: 10000x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalArchiveFilling", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_connections_total{instance="bad"}', values: 0+1x30}
      - {series: 'pmwal_connections_total{instance="good"}', values: 50x10 1x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalReconnecting", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_ack_duration_seconds_bucket{le="0.032768",instance="bad"}', values: 0+90x30}
      - {series: 'pmwal_ack_duration_seconds_bucket{le="0.131072",instance="bad"}', values: 0+100x30}
      - {series: 'pmwal_ack_duration_seconds_bucket{le="+Inf",instance="bad"}', values: 0+100x30}
      - {series: 'pmwal_ack_duration_seconds_bucket{le="0.032768",instance="good"}', values: 0+100x30}
      - {series: 'pmwal_ack_duration_seconds_bucket{le="+Inf",instance="good"}', values: 0+100x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalSlowAcks", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_unflushed_bytes{instance="bad"}', values: 40x30}
      - {series: 'pmwal_flushed_lsn_bytes{instance="bad"}', values: 100x30}
      - {series: 'pmwal_state{state="streaming",instance="bad"}', values: 1x30}
      - {series: 'pmwal_unflushed_bytes{instance="good"}', values: 40x30}
      - {series: 'pmwal_flushed_lsn_bytes{instance="good"}', values: 100+100x30}
      - {series: 'pmwal_state{state="streaming",instance="good"}', values: 1x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalPrimaryNotFlushing", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_slot_retained_bytes{instance="bad"}', values: 20000000000x30}
      - {series: 'pmwal_slot_retained_bytes{instance="good"}', values: 1000000x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalSlotKeepsWal", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_forward_lag_seconds{instance="bad"}', values: 600+60x30}
      - {series: 'pmwal_forward_lag_seconds{instance="good"}', values: 60x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalForwardingBehind", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_backup_expected{instance="bad"}', values: 1x450}
      - {series: 'pmwal_backups{instance="bad"}', values: 0x450}
      - {series: 'pmwal_backup_expected{instance="good"}', values: 1x450}
      - {series: 'pmwal_backups{instance="good"}', values: 1x450}
      - {series: 'pmwal_last_backup_timestamp_seconds{instance="good"}', values: 1x450}
      - {series: 'pmwal_backup_expected{instance="elsewhere"}', values: 0x450}
      - {series: 'pmwal_backups{instance="elsewhere"}', values: 0x450}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalNoBackup", alertstate="firing"})
        eval_time: 7h
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_last_backup_timestamp_seconds{instance="bad"}', values: 1x30}
      - {series: 'pmwal_backup_interval_seconds{instance="bad"}', values: 60x30}
      - {series: 'pmwal_last_backup_timestamp_seconds{instance="good"}', values: 1+60x30}
      - {series: 'pmwal_backup_interval_seconds{instance="good"}', values: 60x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalBackupLate", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_last_rehearsal_succeeded{instance="bad"}', values: 0x30}
      - {series: 'pmwal_last_rehearsal_succeeded{instance="good"}', values: 1x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalRehearsalFailed", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_last_rehearsal_timestamp_seconds{instance="bad"}', values: -4000000x30}
      - {series: 'pmwal_last_rehearsal_timestamp_seconds{instance="good"}', values: 1x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalRehearsalLate", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_offsite_lag_seconds{instance="bad"}', values: 10+60x30}
      - {series: 'pmwal_offsite_late_seconds{instance="bad"}', values: 40x30}
      - {series: 'pmwal_offsite_lag_seconds{instance="good"}', values: 10x30}
      - {series: 'pmwal_offsite_late_seconds{instance="good"}', values: 40x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalOffsiteBehind", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'pmwal_device_bad_blocks{instance="bad"}', values: 1x30}
      - {series: 'pmwal_device_bad_blocks{instance="good"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="PmwalBadBlocks", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
