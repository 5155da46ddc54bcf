#include "jobs/forwarder.h"

#include <stdatomic.h>

#include "base/worker.h"
#include "jobs/shell.h"
#include "store/forward_queue.h"
#include "util/thread.h"

#define RETRY_FIRST (250 * NS_PER_MS)
#define RETRY_MAX (60 * NS_PER_S)
/* A .partial file becomes finished without entering the archive anew. */
#define LOOK_INTERVAL (5 * NS_PER_S)

struct forwarder {
    const struct job_env *env;
    struct worker worker;
    atomic_bool reloaded;
    _Atomic uint64_t forwarded;
    _Atomic uint64_t failures;
};

static bool forward(struct forwarder *forwarder, const struct settings *settings,
                    const struct catalog_entry *entry, struct error *err)
{
    struct store *store = forwarder->env->store;
    struct wal_name_text name = wal_name_format(entry->name);
    struct error ignored;
    struct path path;
    struct shell_job job = {.command = settings->forward_command,
                            .path = path.text,
                            .name = name.text,
                            .timeout = settings->forward_timeout,
                            .stop_fd = forwarder->worker.stop_fd};
    bool taken =
        (store_export(store, entry, &path, err) ||
         with_context(err, "could not forward \"%s\"", name.text)) &&
        (shell_run(&job, err) || with_context(err, "forward_command failed for \"%s\"", name.text));
    store_clear_export(store, &ignored);
    if (!taken || !store_mark_forwarded(store, entry, err))
        return false;
    log_message(LEVEL_DEBUG, "forwarded \"%s\"", name.text);
    forwarder->forwarded++;
    return true;
}

/* New files do not shorten the wait, but new settings do. */
static bool back_off(struct forwarder *forwarder, int64_t time)
{
    int64_t until = monotonic_ns() + time;
    for (; time > 0 && !forwarder->reloaded; time = until - monotonic_ns()) {
        if (!worker_wait(&forwarder->worker, time))
            return false;
    }
    return true;
}

/* Forwards one file, or waits for one. False once the thread should end. */
static bool step(struct forwarder *forwarder, int64_t *retry_after)
{
    const struct job_env *env = forwarder->env;
    struct settings settings;
    struct forward_queue forward_queue = {0};
    struct error err;
    forwarder->reloaded = false;
    live_settings_get(env->settings, &settings);
    bool enabled = settings.forward_command[0] != '\0';
    if (!enabled ||
        (store_forward_queue_settled(env->store, &forward_queue, &err) &&
         (forward_queue.files == 0 || forward(forwarder, &settings, &forward_queue.next, &err)))) {
        problem_clear(env->problems, TOPIC_FORWARD);
        *retry_after = RETRY_FIRST;
        int64_t idle = enabled ? LOOK_INTERVAL : WORKER_FOREVER;
        return worker_wait(&forwarder->worker, forward_queue.files > 0 ? 0 : idle);
    }
    if (worker_is_stopping(&forwarder->worker))
        return false;
    forwarder->failures++;
    problem_set(env->problems, TOPIC_FORWARD, &err);
    int64_t pause = *retry_after;
    *retry_after = (int64_t)min_u64(2 * (uint64_t)pause, RETRY_MAX);
    return back_off(forwarder, pause);
}

static void *run(void *forwarder)
{
    int64_t retry_after = RETRY_FIRST;
    thread_run_in_background();
    while (step(forwarder, &retry_after))
        continue;
    return NULL;
}

bool forwarder_start(const struct job_env *env, struct forwarder **started, struct error *err)
{
    AUTO_FREE struct forwarder *forwarder = calloc(1, sizeof(*forwarder));
    if (!forwarder)
        return fail_memory(err);
    forwarder->env = env;
    if (!worker_start(&forwarder->worker, "forwarder", run, forwarder, err))
        return false;
    *started = TAKE(forwarder);
    return true;
}

void forwarder_wake(struct forwarder *forwarder)
{
    worker_wake(&forwarder->worker);
}

void forwarder_reload(struct forwarder *forwarder)
{
    forwarder->reloaded = true;
    worker_wake(&forwarder->worker);
}

void forwarder_counts(struct forwarder *forwarder, uint64_t *forwarded, uint64_t *failures)
{
    *forwarded = forwarder->forwarded;
    *failures = forwarder->failures;
}

void forwarder_stop(struct forwarder **forwarder)
{
    worker_stop(&(*forwarder)->worker);
    free(TAKE(*forwarder));
}
