#include "jobs/keeper.h"

#include <signal.h>
#include <stdatomic.h>

#include "base/text.h"
#include "base/worker.h"
#include "jobs/retention.h"
#include "store/rescan.h"
#include "util/thread.h"

/* Files age and consumers move on without telling the keeper. */
#define PRUNE_INTERVAL (1 * NS_PER_S)
#define RESCAN_RETRY_INTERVAL (10 * NS_PER_S)
#define PROGRESS_LOG_INTERVAL (10 * NS_PER_S)

struct keeper {
    const struct job_env *env;
    struct worker worker;
    atomic_bool rescan_wanted;
};

static void log_rescan(const struct rescan_result *result)
{
    if (result->adopted > 0)
        log_message(LEVEL_INFO, "checked and took in %" PRIu64 " file%s that the catalog lacked",
                    result->adopted, result->adopted == 1 ? "" : "s");
    if (result->healed)
        log_message(LEVEL_WARNING, "the catalog was damaged, and is rebuilt from the files");
}

struct move {
    void (*report)(const char *progress);
    int64_t last_logged;
    bool interrupted;
};

/* The main loop is not running yet, so the signals that it will take are still pending. */
static bool report_move(void *context, uint64_t done, uint64_t total, struct error *err)
{
    struct move *move = context;
    sigset_t pending;
    sigpending(&pending);
    move->interrupted = sigismember(&pending, SIGINT) || sigismember(&pending, SIGTERM);
    if (monotonic_ns() - move->last_logged >= PROGRESS_LOG_INTERVAL) {
        struct short_text line;
        snprintf(line.text, sizeof(line.text), "checked %" PRIu64 " of %" PRIu64 " files", done,
                 total);
        log_message(LEVEL_INFO, "%s", line.text);
        move->report(line.text);
        move->last_logged = monotonic_ns();
    }
    return !move->interrupted || fail(err, "interrupted");
}

bool keeper_import(struct store *store, void (*report)(const char *progress), bool *interrupted,
                   struct error *err)
{
    struct move move = {.report = report, .last_logged = monotonic_ns()};
    struct rescan_result result;
    bool moved = store_import(store, &(struct progress){report_move, &move}, &result, err);
    *interrupted = !moved && move.interrupted;
    log_rescan(&result);
    return moved;
}

static bool keep_going(const struct keeper *keeper, struct error *err)
{
    return !worker_is_stopping(&keeper->worker) || fail(err, "the daemon is stopping");
}

static bool on_rescanned(void *keeper, uint64_t done, uint64_t total, struct error *err)
{
    (void)done;
    (void)total;
    return keep_going(keeper, err);
}

static bool on_pruned(void *keeper, const struct archive_file *file, struct error *err)
{
    log_message(LEVEL_DEBUG, "removed \"%s\"", file->path.text);
    return keep_going(keeper, err);
}

static bool rescan(struct keeper *keeper)
{
    struct problems *problems = keeper->env->problems;
    struct rescan_result result;
    struct error err;
    bool rescanned =
        store_rescan(keeper->env->store, &(struct progress){on_rescanned, keeper}, &result, &err);
    log_rescan(&result);
    if (result.adopted > 0)
        keeper->env->file_archived(keeper->env->context);
    if (rescanned && result.rejected > 0) {
        err = result.cause;
        error_add_context(&err, "could not take in %" PRIu64 " file%s", result.rejected,
                          result.rejected == 1 ? "" : "s");
        error_set_hint(&err, "\"pmwal verify\" names each. Replace or remove them, and reload.");
    }
    if (rescanned && result.rejected == 0)
        problem_clear(problems, TOPIC_RESCAN);
    else if (!worker_is_stopping(&keeper->worker))
        problem_set(problems, TOPIC_RESCAN, &err);
    return rescanned;
}

/* Only a hold that something outside pmwal must lift is a problem. Forwarding reports its own. */
static bool is_overfull(struct keeper *keeper, const struct settings *settings,
                        const struct prune_result *result, struct error *err)
{
    struct store_status status;
    if (result->hold != HOLD_RETAIN_TIME && result->hold != HOLD_CONSUMER)
        return false;
    if (!settings->retain_size || !store_status(keeper->env->store, &status, err) ||
        status.archive.bytes <= settings->retain_size)
        return false;
    error_set(err, ERROR_OTHER,
              "the archive is larger than retain_size, but its oldest file stays: %s",
              prune_hold_reason(result->hold));
    error_set_hint(err, result->hold == HOLD_CONSUMER ? "\"pmwal slot list\" shows the slots."
                                                      : "Raise retain_size, or lower retain_time.");
    return true;
}

static void prune(struct keeper *keeper, const struct settings *settings)
{
    const struct job_env *env = keeper->env;
    struct prune_rules rules = {
        .consumed = env->oldest_needed(env->context), .removed = on_pruned, .context = keeper};
    struct prune_result result;
    struct error err;
    if (retention_apply(env->store, settings, true, rules, &result, &err) &&
        !is_overfull(keeper, settings, &result, &err))
        problem_clear(env->problems, TOPIC_RETENTION);
    else if (!worker_is_stopping(&keeper->worker))
        problem_set(env->problems, TOPIC_RETENTION, &err);
}

static void *run(void *argument)
{
    struct keeper *keeper = argument;
    struct settings settings;
    int64_t pause;
    thread_run_in_background();
    do {
        pause = WORKER_FOREVER;
        live_settings_get(keeper->env->settings, &settings);
        if (atomic_exchange(&keeper->rescan_wanted, false) && !rescan(keeper)) {
            keeper->rescan_wanted = true;
            pause = RESCAN_RETRY_INTERVAL;
        }
        if (settings.retain_time || settings.retain_size) {
            prune(keeper, &settings);
            pause = keeper->rescan_wanted ? pause : PRUNE_INTERVAL;
        } else {
            problem_clear(keeper->env->problems, TOPIC_RETENTION);
        }
    } while (worker_wait(&keeper->worker, pause));
    return NULL;
}

bool keeper_start(const struct job_env *env, struct keeper **started, struct error *err)
{
    AUTO_FREE struct keeper *keeper = calloc(1, sizeof(*keeper));
    if (!keeper)
        return fail_memory(err);
    keeper->env = env;
    keeper->rescan_wanted = true;
    if (!worker_start(&keeper->worker, "keeper", run, keeper, err))
        return false;
    *started = TAKE(keeper);
    return true;
}

void keeper_reload(struct keeper *keeper)
{
    keeper->rescan_wanted = true;
    worker_wake(&keeper->worker);
}

void keeper_stop(struct keeper **keeper)
{
    worker_stop(&(*keeper)->worker);
    free(TAKE(*keeper));
}
