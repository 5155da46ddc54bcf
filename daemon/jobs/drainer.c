#include "jobs/drainer.h"

#include <stdatomic.h>

#include "base/worker.h"
#include "util/thread.h"

#define RETRY_INTERVAL (500 * NS_PER_MS)

struct drainer {
    const struct job_env *env;
    struct worker worker;
    atomic_bool busy;
};

/* Drains a segment, or waits for one. False once the thread should end. */
static bool take_turn(struct drainer *drainer)
{
    const struct job_env *env = drainer->env;
    struct error err;
    bool progress;
    drainer->busy = true;
    if (!store_drain(env->store, &progress, &err)) {
        error_add_context(&err, "could not archive from the ring");
        problem_set(env->problems, TOPIC_DRAIN, &err);
        drainer->busy = false;
        /* Not woken early: every new segment would bring the same failure. */
        return worker_rest(&drainer->worker, RETRY_INTERVAL);
    }
    problem_clear(env->problems, TOPIC_DRAIN);
    if (progress) {
        env->file_archived(env->context);
        return !worker_is_stopping(&drainer->worker);
    }
    drainer->busy = false;
    return worker_wait(&drainer->worker, WORKER_FOREVER);
}

static void *run(void *drainer)
{
    thread_run_in_background();
    while (take_turn(drainer))
        continue;
    return NULL;
}

bool drainer_start(const struct job_env *env, struct drainer **started, struct error *err)
{
    AUTO_FREE struct drainer *drainer = calloc(1, sizeof(*drainer));
    if (!drainer)
        return fail_memory(err);
    drainer->env = env;
    if (!worker_start(&drainer->worker, "drain", run, drainer, err))
        return false;
    *started = TAKE(drainer);
    return true;
}

void drainer_wake(struct drainer *drainer)
{
    drainer->busy = true;
    worker_wake(&drainer->worker);
}

bool drainer_is_busy(const struct drainer *drainer)
{
    return drainer->busy;
}

void drainer_stop(struct drainer **drainer)
{
    worker_stop(&(*drainer)->worker);
    free(TAKE(*drainer));
}
