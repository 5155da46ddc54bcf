# Prometheus alert rules for pmwal. They expect a scrape job named "pmwal".
groups:
  - name: pmwal
    rules:
      - alert: PmwalDown
        expr: up{job="pmwal"} == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "pmwal on {{ $labels.instance }} does not answer, so commits may be waiting"
          action: "Run systemctl status pmwal."

      - alert: PmwalNotStreaming
        expr: sum without (state) (pmwal_state{state=~"streaming|archiving|retired"}) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "pmwal on {{ $labels.instance }} acknowledges no commits"
          action: "Run pmwal status for the cause."

      - alert: PmwalNotSynchronous
        expr: pmwal_synchronous + pmwal_potential == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Commits do not wait for pmwal on {{ $labels.instance }}, so it does not protect them"
          action: "Run pmwal check."

      - alert: PmwalNoSpare
        expr: pmwal_quorum_streaming == pmwal_quorum_needed and pmwal_quorum_listed > pmwal_quorum_needed
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The quorum of {{ $labels.instance }} has no spare, so the next failure makes commits wait"
          action: "Run pmwal check, and bring the missing standby back."

      - alert: PmwalQuorumShort
        expr: pmwal_quorum_streaming < pmwal_quorum_needed
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Too few standbys of the quorum of {{ $labels.instance }} stream, so commits wait"
          action: "Run pmwal check, and bring the missing standbys back."

      - alert: PmwalCannotReconnect
        expr: pmwal_cannot_reconnect == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "pmwal on {{ $labels.instance }} streams, but could not connect to the primary again"
          action: "Run pmwal status for the cause."

      - alert: PmwalProblem
        expr: pmwal_problems > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "pmwal on {{ $labels.instance }} reports a problem"
          action: "Run pmwal status for the cause."

      - alert: PmwalAbandonedCommits
        expr: pmwal_abandoned_bytes > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The primary may lack commits that pmwal on {{ $labels.instance }} acknowledged"
          action: "Run pmwal check."

      - alert: PmwalNotPowerSafe
        expr: pmwal_power_safe == 0 and pmwal_ring_size_bytes > 0
        labels: {severity: critical}
        annotations:
          summary: "The ring on {{ $labels.instance }} does not survive a power cut"
          action: "Run pmwal check."

      - alert: PmwalLagging
        expr: pmwal_lag_bytes > 64 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "pmwal on {{ $labels.instance }} is {{ $value | humanize1024 }}B behind"
          action: "Look at the network and at the ring's device."

      - alert: PmwalRingFilling
        expr: pmwal_ring_used_bytes / pmwal_ring_size_bytes > 0.75
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The ring on {{ $labels.instance }} is filling; commits wait once it is full"
          action: "Look for a full or slow archive disk."

      - alert: PmwalArchiveFilling
        expr: >
          pmwal_archive_free_bytes < pmwal_ring_size_bytes
          or (predict_linear(pmwal_archive_free_bytes[1h], 6 * 3600) < 0
              and pmwal_archive_free_bytes < pmwal_archive_capacity_bytes / 4)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The archive's disk on {{ $labels.instance }} will soon be full"
          action: "Free some space, or run pmwal archive-cleanup."

      - alert: PmwalReconnecting
        expr: increase(pmwal_connections_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "pmwal on {{ $labels.instance }} keeps losing the primary"
          action: "Read its log."

      - alert: PmwalSlowAcks
        expr: histogram_quantile(0.99, rate(pmwal_ack_duration_seconds_bucket[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "pmwal on {{ $labels.instance }} takes over 50 ms for one batch in a hundred"
          action: "Look at the ring's device."

      - alert: PmwalPrimaryNotFlushing
        expr: pmwal_unflushed_bytes > 0 and changes(pmwal_flushed_lsn_bytes[5m]) == 0 and on (instance) pmwal_state{state="streaming"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The primary of {{ $labels.instance }} is not flushing its WAL, so pmwal may have the only copy"
          action: "Look at the primary's WAL writer, and at the disk of its pg_wal."

      - alert: PmwalSlotKeepsWal
        expr: pmwal_slot_retained_bytes > 16 * 1024 * 1024 * 1024
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Slot {{ $labels.slot }} on {{ $labels.instance }} keeps over 16 GB of WAL"
          action: "Start its standby, or run pmwal slot drop."

      - alert: PmwalForwardingBehind
        expr: pmwal_forward_lag_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "forward_command on {{ $labels.instance }} is over 15 minutes behind"
          action: "Run pmwal status for the cause."

      - alert: PmwalNoBackup
        expr: pmwal_backup_expected + pmwal_backups > 0 unless pmwal_last_backup_timestamp_seconds
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "pmwal on {{ $labels.instance }} has no backup that can restore the last commit"
          action: "Run pmwal backup list, and pmwal backup create."

      - alert: PmwalBackupLate
        expr: time() - pmwal_last_backup_timestamp_seconds > 2 * pmwal_backup_interval_seconds
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The last backup on {{ $labels.instance }} is {{ $value | humanizeDuration }} old"
          action: "Run pmwal status for the cause."

      - alert: PmwalRehearsalFailed
        expr: pmwal_last_rehearsal_succeeded == 0
        labels: {severity: warning}
        annotations:
          summary: "The last rehearsal of a restore from {{ $labels.instance }} failed"
          action: "Run pmwal status for the cause."

      - alert: PmwalRehearsalLate
        expr: time() - pmwal_last_rehearsal_timestamp_seconds > 35 * 86400
        labels: {severity: warning}
        annotations:
          summary: "No restore from {{ $labels.instance }} has been rehearsed for five weeks"
          action: "Look at the rehearsal's timer, and run pmwal restore --rehearse."

      - alert: PmwalOffsiteBehind
        expr: pmwal_offsite_lag_seconds > pmwal_offsite_late_seconds
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The off-site copy of {{ $labels.instance }} has fallen behind"
          action: "Run pmwal status for the cause."

      - alert: PmwalBadBlocks
        expr: pmwal_device_bad_blocks > 0
        labels: {severity: critical}
        annotations:
          summary: "The device under {{ $labels.path }} on {{ $labels.instance }} has bad blocks"
          action: "Run pmwal check."
