/* A background job: a thread that repeats one step, and sleeps in between. */
#pragma once

#include "base/problems.h"
#include "base/worker.h"
#include "config/live.h"

/* What the jobs work on, and whom they tell. It must outlive them. */
struct job_env {
    struct store *store;
    struct problems *problems;
    struct live_settings *settings;
    struct backup_state *backups;
    struct offsite_job *offsite;

    void *context;
    void (*file_archived)(void *context);
    /* The lowest position that a slot or a streaming consumer needs, or UINT64_MAX. */
    lsn_t (*oldest_needed)(void *context);
};

/* The first member of each job's own struct, which starts as zeros. */
struct job {
    const char *name;
    const struct job_env *env;
    /* Returns the longest time to sleep before the next step, or WORKER_FOREVER. */
    int64_t (*step)(struct job *job);
    bool low_priority;

    struct worker worker;
    bool started;
};

/* The fields before the worker must be set. */
bool job_start(struct job *job, struct error *err);
/* Ends its sleep. Any thread may call this, and it never waits. */
void job_wake(struct job *job);
/* Waits for the step that is under way. Does nothing if the job never started. */
void job_stop(struct job *job);

/* For a long step: fails once the job is asked to stop. */
bool job_may_continue(const struct job *job, struct error *err);
/* Sets the topic's problem, or with NULL clears it. A failure while stopping is not reported. */
void job_report(const struct job *job, enum topic topic, const struct error *problem);
