#include "jobs/rescan.h"

#include "base/text.h"

#define RETRY_INTERVAL (10 * NS_PER_S)

void rescan_log(const struct rescan_result *result)
{
    if (result->adopted > 0)
        log_message(LEVEL_INFO, "checked and took in %" PRIu64 " file%s that the catalog lacked",
                    result->adopted, plural(result->adopted));
    if (result->healed)
        log_message(LEVEL_WARNING, "the catalog was damaged, and is rebuilt from the files");
}

static bool on_progress(void *job, uint64_t done, uint64_t total, struct error *err)
{
    (void)done, (void)total;
    return job_may_continue(job, err);
}

static int64_t rescan_archive(struct job *job)
{
    struct rescan_job *rescan = (struct rescan_job *)job;
    const struct job_env *env = job->env;
    struct rescan_result result;
    struct error err;
    rescan->busy = true;
    bool finished = store_rescan(env->store, &(struct progress){on_progress, job}, &result, &err);
    rescan->busy = false;
    rescan_log(&result);
    if (result.adopted > 0)
        env->file_archived(env->context);
    if (finished && result.rejected > 0) {
        err = result.cause;
        error_add_context(&err, "could not take in %" PRIu64 " file%s", result.rejected,
                          plural(result.rejected));
        error_set_hint(&err, "\"pmwal verify\" names each. Replace or remove them, and reload.");
    }
    job_report(job, TOPIC_RESCAN, finished && result.rejected == 0 ? NULL : &err);
    return finished ? WORKER_FOREVER : RETRY_INTERVAL;
}

bool rescan_start(struct rescan_job *rescan, const struct job_env *env, struct error *err)
{
    rescan->job = (struct job){"rescan", env, rescan_archive, .low_priority = true};
    rescan->busy = true;
    return job_start(&rescan->job, err);
}

void rescan_request(struct rescan_job *rescan)
{
    rescan->busy = true;
    job_wake(&rescan->job);
}
