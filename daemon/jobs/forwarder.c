#include "jobs/forwarder.h"

#include "jobs/shell.h"
#include "store/forward_queue.h"

#define RETRY_FIRST (250 * NS_PER_MS)
#define RETRY_MAX (60 * NS_PER_S)
/* A .partial file becomes finished without entering the archive anew. */
#define POLL_INTERVAL (5 * NS_PER_S)

static bool forward(struct forwarder *forwarder, const struct settings *settings,
                    const struct catalog_entry *entry, struct error *err)
{
    struct store *store = forwarder->job.env->store;
    struct wal_name_text name = wal_name_format(entry->name);
    struct error ignored;
    struct path path;
    struct shell_job command = {.command = settings->forward_command,
                                .path = path.text,
                                .name = name.text,
                                .timeout = settings->forward_timeout,
                                .stop_fd = forwarder->job.worker.stop_fd};
    bool taken = (store_export(store, entry, &path, err) ||
                  with_context(err, "could not forward \"%s\"", name.text)) &&
                 (shell_run(&command, err) ||
                  with_context(err, "forward_command failed for \"%s\"", name.text));
    store_clear_export(store, &ignored);
    if (!taken && !*err->hint)
        error_set_hint(err, "pmwal tries again, and prunes nothing from this file on. Correct or "
                            "unset forward_command; a reload tries at once.");
    if (!taken || !store_mark_forwarded(store, entry, err))
        return false;
    log_message(LEVEL_DEBUG, "forwarded \"%s\"", name.text);
    forwarder->forwarded++;
    return true;
}

/* New files do not shorten the wait, but new settings do. */
static void back_off(struct forwarder *forwarder)
{
    int64_t left = forwarder->retry_after;
    int64_t until = monotonic_ns() + left;
    forwarder->retry_after = (int64_t)min_u64(2 * (uint64_t)left, RETRY_MAX);
    while (left > 0 && !forwarder->reloaded && worker_wait(&forwarder->job.worker, left))
        left = until - monotonic_ns();
    if (forwarder->reloaded)
        forwarder->retry_after = RETRY_FIRST;
}

static int64_t forward_next(struct job *job)
{
    struct forwarder *forwarder = (struct forwarder *)job;
    struct settings settings;
    struct forward_queue queue = {0};
    struct error err;
    forwarder->reloaded = false;
    live_settings_get(job->env->settings, &settings);
    bool enabled = settings.forward_command[0] != '\0';
    if (enabled && (!store_forward_queue(job->env->store, 1, &queue, &err) ||
                    (queue.files > 0 && !forward(forwarder, &settings, &queue.next, &err)))) {
        forwarder->failures++;
        job_report(job, TOPIC_FORWARD, &err);
        back_off(forwarder);
        return 0;
    }
    job_report(job, TOPIC_FORWARD, NULL);
    forwarder->retry_after = RETRY_FIRST;
    if (!enabled)
        return WORKER_FOREVER;
    return queue.files > 0 ? 0 : POLL_INTERVAL;
}

bool forwarder_start(struct forwarder *forwarder, const struct job_env *env, struct error *err)
{
    forwarder->job = (struct job){"forwarder", env, forward_next, .low_priority = true};
    forwarder->retry_after = RETRY_FIRST;
    return job_start(&forwarder->job, err);
}

void forwarder_reload(struct forwarder *forwarder)
{
    forwarder->reloaded = true;
    job_wake(&forwarder->job);
}
