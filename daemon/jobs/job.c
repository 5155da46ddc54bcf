#include "jobs/job.h"

#include "util/thread.h"

static void *run(void *argument)
{
    struct job *job = argument;
    if (job->low_priority)
        thread_run_in_background();
    while (worker_wait(&job->worker, job->step(job)))
        continue;
    return NULL;
}

bool job_start(struct job *job, struct error *err)
{
    job->started = worker_start(&job->worker, job->name, run, job, err);
    return job->started;
}

void job_wake(struct job *job)
{
    worker_wake(&job->worker);
}

void job_stop(struct job *job)
{
    if (job->started)
        worker_stop(&job->worker);
    job->started = false;
}

bool job_may_continue(const struct job *job, struct error *err)
{
    return !worker_is_stopping(&job->worker) || fail(err, "the daemon is stopping");
}

void job_report(const struct job *job, enum topic topic, const struct error *problem)
{
    if (!problem)
        problem_clear(job->env->problems, topic);
    else if (!worker_is_stopping(&job->worker))
        problem_set(job->env->problems, topic, problem);
}
