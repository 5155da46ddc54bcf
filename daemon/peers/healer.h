/* The healer: the background job that fetches from the daemon's peers what its store lacks, and
 * learns from them of a failover that it has missed. It reports under TOPIC_HEALING. */
#pragma once

#include "admin/healing.h"
#include "admin/request.h"
#include "jobs/rescan.h"

/* What one round leaves to the next about a peer. */
struct peer_memory {
    uint64_t exhausted; /* its state when it was found to have no older WAL, or 0 */
    uint64_t followed;  /* a digest of the last primary that it led the daemon to */
};

struct healer {
    struct job job;
    const struct admin_env *daemon;
    struct rescan_job *rescan;
    struct healing healing;
    atomic_bool reloaded;

    /* The rest is the job's own. */
    uint64_t peers_digest;
    struct peer_memory memories[DAEMONS_MAX - 1];
    bool retains_no_more;    /* retention would not keep older WAL */
    int64_t saw_failover_at; /* 0 unless a peer has a primary to follow */
    int receiver_state;      /* as the last round found it */
    uint64_t damage_count;   /* likewise */
    int64_t next_round;
    int64_t delay;
};

/* It starts as zeros. The environments and the rescan job must outlive it. */
bool healer_start(struct healer *healer, const struct job_env *env, const struct admin_env *daemon,
                  struct rescan_job *rescan, struct error *err);
/* Has it read the settings again, and look at the store and the peers afresh. */
void healer_reload(struct healer *healer);
