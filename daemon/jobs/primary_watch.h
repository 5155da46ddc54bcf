/* The job that looks at the servers of primary_conninfo: after each new connection, and then every
 * primary_check_interval. It records the primary's synchronous_standby_names (store/seen_rule.h),
 * reports a primary on a later timeline under TOPIC_SUPERSEDED, and finds whether commits are
 * protected. */
#pragma once

#include <stdatomic.h>

#include "jobs/job.h"
#include "jobs/protection.h"
#include "walreceiver/receiver.h"

/* Of the current stream. It is all zeros while there is none, and until the job knows. */
struct watch_verdict {
    struct protection protection;
    struct error unreachable; /* a warning that a new connection fails; else its message is empty */
};

struct primary_watch {
    struct job job; /* wake it after a reload */
    /* The store's copy of the rule could not be brought up to date. Any thread may read this. */
    atomic_bool rule_is_stale;
    /* Ends the look under way, so that an old primary that hangs cannot delay the new one's rule.
     */
    int outdated_fd;
    uint64_t rounds;
    bool saw_rule;
    unsigned misses;        /* looks in a row that could not reach the source */
    struct error uncounted; /* why the standbys could not be counted */
    int64_t count_after;    /* when to try that again */

    /* Held while the daemon examines the primary for a client, so that clients cannot use up the
     * primary's connections. */
    pthread_mutex_t examining;

    pthread_mutex_t lock; /* guards the rest, and is never held during I/O */
    struct receiver_source source;
    uint64_t changes; /* of the source */
    int64_t changed_at;
    struct watch_verdict verdict;
};

/* It must run for longer than the receiver, which calls primary_watch_follow. */
bool primary_watch_start(struct primary_watch *watch, const struct job_env *env, struct error *err);
/* Ends the looks and any examination, so that a server that hangs cannot delay a stop. */
void primary_watch_interrupt(struct primary_watch *watch);
void primary_watch_stop(struct primary_watch *watch);
void primary_watch_follow(struct primary_watch *watch, const struct receiver_source *source);
/* Any thread may call this. It never waits for a server. */
struct watch_verdict primary_watch_verdict(struct primary_watch *watch);
