#include "jobs/drainer.h"

#define RETRY_INTERVAL (500 * NS_PER_MS)

static int64_t drain_one(struct job *job)
{
    struct drainer *drainer = (struct drainer *)job;
    const struct job_env *env = job->env;
    struct error err;
    bool progress;
    drainer->busy = true;
    if (!store_drain(env->store, &progress, &err)) {
        error_add_context(&err, "could not archive from the ring");
        if (err.kind == ERROR_FULL)
            error_set_hint(&err, FULL_ARCHIVE_HINT);
        problem_set(env->problems, TOPIC_DRAIN, &err);
        drainer->busy = false;
        /* Not woken early: every new segment would bring the same failure. */
        worker_rest(&job->worker, RETRY_INTERVAL);
        return 0;
    }
    problem_clear(env->problems, TOPIC_DRAIN);
    if (progress) {
        env->file_archived(env->context);
        return 0;
    }
    drainer->busy = false;
    return WORKER_FOREVER;
}

bool drainer_start(struct drainer *drainer, const struct job_env *env, struct error *err)
{
    drainer->job = (struct job){"drain", env, drain_one, .low_priority = true};
    return job_start(&drainer->job, err);
}

void drainer_wake(struct drainer *drainer)
{
    drainer->busy = true;
    job_wake(&drainer->job);
}
