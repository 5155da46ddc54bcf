# Patroni on node db1, with pmwal on host wal1 as the synchronous standby. patroni.md explains it.
# On each node, change the names, addresses, paths and passwords.

scope: main
name: db1

restapi:
  listen: db1:8008
  connect_address: db1:8008

etcd3:
  hosts: etcd1:2379,etcd2:2379,etcd3:2379

bootstrap:
  # Patroni reads this once. For a cluster that exists, enter it with "patronictl edit-config".
  dcs:
    # Otherwise Patroni overwrites synchronous_standby_names.
    synchronous_mode: false

    # No limit: the hook fills in whatever a replica lacks.
    maximum_lag_on_failover: 4611686018427387904

    # Patroni drops a slot that it does not know, as soon as pmwal disconnects.
    slots:
      pmwal:
        type: physical

    postgresql:
      # Fences the old primary, and gives this node every acknowledged commit. If it fails, Patroni
      # does not promote. --follow is this node's address for pmwal.
      pre_promote: >-
        sh -c 'exec pmwal promote --no-promote --server "host=wal1 user=patroni"
        --standby "host=/var/run/postgresql user=postgres" --follow "host=$(hostname)"'

      # For pg_rewind and lagging replicas, when the WAL that they need has been recycled.
      recovery_conf:
        restore_command: pmwal archive-get --server "host=wal1 user=patroni" %f %p

      use_slots: true
      use_pg_rewind: true
      parameters:
        synchronous_standby_names: pmwal
        wal_log_hints: "on"
        max_slot_wal_keep_size: 50GB

postgresql:
  listen: db1:5432
  connect_address: db1:5432
  data_dir: /var/lib/postgresql/15/main
  bin_dir: /usr/lib/postgresql/15/bin
  authentication:
    superuser:
      username: postgres
      password: change-me
    replication:
      username: replicator
      password: change-me-too
  parameters:
    unix_socket_directories: /var/run/postgresql
  pg_hba:
    - local all postgres peer
    - host all all samenet scram-sha-256
    - host replication replicator samenet scram-sha-256
