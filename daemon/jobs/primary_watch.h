/* The job that looks at the servers of primary_conninfo: after each new connection, and then every
 * primary_check_interval. It records the primary's synchronous_standby_names (store/seen_rule.h),
 * and reports a primary on a later timeline under TOPIC_SUPERSEDED. */
#pragma once

#include <stdatomic.h>

#include "jobs/job.h"
#include "walreceiver/receiver.h"

struct primary_watch {
    struct job job; /* wake it after a reload */
    /* The store's copy of the rule could not be brought up to date. Any thread may read this. */
    atomic_bool rule_is_stale;
    uint64_t rounds;
    bool saw_rule;

    pthread_mutex_t lock; /* guards these two, and is never held during I/O */
    struct receiver_source source;
    uint64_t changes; /* of the source */
};

/* It must run for longer than the receiver, which calls primary_watch_follow. */
bool primary_watch_start(struct primary_watch *watch, const struct job_env *env, struct error *err);
void primary_watch_stop(struct primary_watch *watch);
void primary_watch_follow(struct primary_watch *watch, const struct receiver_source *source);
