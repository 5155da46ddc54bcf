#include "jobs/backups.h"

#include <sys/eventfd.h>

#include "backup/expire.h"
#include "backup/files.h"
#include "backup/take.h"
#include "store/store.h"

#define LOOK_INTERVAL (10 * NS_PER_S)
#define START_POLL_INTERVAL (250 * NS_PER_MS)
#define RETRY_MIN NS_PER_S
#define RETRY_MAX (3600 * NS_PER_S)
/* A spread checkpoint spares the server's disks, and takes minutes. */
#define SPREAD_FROM_INTERVAL (3600 * NS_PER_S)

static struct backup_env env_of(struct backup_job *backups, const struct settings *settings)
{
    return (struct backup_env){backups->job.env->store, settings, &backups->state};
}

static bool has_no_fault(const struct backup_set *set, struct error *err)
{
    FOR_EACH (backup, set) {
        if (!backup->fault.message[0] || backup->expired)
            continue;
        *err = backup->fault;
        return with_context(err, "backup %s cannot be restored", backup->id.text);
    }
    return true;
}

/* False if the backups could not be examined. */
static bool expire(struct backup_job *backups, const struct settings *settings,
                   struct backup_set *set)
{
    struct backup_env env = env_of(backups, settings);
    struct store_status status;
    struct error err;
    /* Until the ring is recovered, every backup would seem to lack WAL. */
    if (!store_status(env.store, &status, &err) || status.end_unknown)
        return false;
    bool examined = backups_examine(&env, set, &err);
    bool sound = examined && backups_expire(&env, set, &err) && has_no_fault(set, &err);
    job_report(&backups->job, TOPIC_BACKUP_FAULT, sound ? NULL : &err);
    return examined;
}

void backup_job_expire(struct backup_job *backups, const struct settings *settings)
{
    AUTO_BACKUP_SET struct backup_set set = {0};
    expire(backups, settings, &set);
    job_wake(&backups->job);
}

/* The start of the newest good full backup, or 0. One from the future shows a wrong clock. */
static time_t last_full_backup(const struct backup_set *set)
{
    time_t last = 0;
    FOR_EACH (backup, set) {
        if (backup_is_good(backup) && strcmp(backup->record->kind, KIND_FULL) == 0 &&
            backup->record->start_time <= time(NULL))
            last = backup->record->start_time;
    }
    return last;
}

static bool ignore_progress(void *context, Pmwal__BackupProgress *progress, struct error *err)
{
    (void)context, (void)progress, (void)err;
    return true;
}

static void take_due_backup(struct backup_job *backups, const struct settings *settings,
                            bool is_first)
{
    struct backup_env env = env_of(backups, settings);
    Pmwal__BackupOrder order = PMWAL__BACKUP_ORDER__INIT;
    struct backup_request request = {&env, &backups->job.env->settings->overrides, &order,
                                     backups->cancel_fd, ignore_progress};
    struct short_text id;
    struct error err;
    int64_t began = monotonic_ns();
    order.spread_checkpoint = !is_first && settings->backup_interval >= SPREAD_FROM_INTERVAL;
    if (backup_take(&request, &id, &err)) {
        /* Even if this one does not count as good, the next must wait its turn. */
        backups->not_before = began + (int64_t)min_u64(settings->backup_interval, RETRY_MAX);
        backups->retry_delay = 0;
        job_report(&backups->job, TOPIC_BACKUP, NULL);
        return;
    }
    /* A failure late in a long copy must not keep the server reading all day. */
    backups->retry_delay = (int64_t)min_u64(
        max_u64(max_u64(2 * backups->retry_delay, RETRY_MIN), 4 * (monotonic_ns() - began)),
        min_u64(settings->backup_interval, RETRY_MAX));
    backups->not_before = monotonic_ns() + backups->retry_delay;
    error_add_context(&err, "could not take the backup that backup_interval asks for");
    if (!backups->state.taking && !backups->cancelled)
        job_report(&backups->job, TOPIC_BACKUP, &err);
}

/* A backup that began before the first stream would lack its WAL. */
static bool awaits_first_wal(struct store *store, const struct settings *settings)
{
    struct store_status status;
    struct error ignored;
    return settings->stream && store_status(store, &status, &ignored) && store_is_new(&status);
}

static int64_t step(struct job *job)
{
    struct backup_job *backups = (struct backup_job *)job;
    AUTO_BACKUP_SET struct backup_set set = {0};
    struct settings settings;
    live_settings_get(job->env->settings, &settings);
    if (!expire(backups, &settings, &set))
        return START_POLL_INTERVAL;
    int64_t pause = backup_rules_are_set(&settings) ? NS_PER_S : LOOK_INTERVAL;
    if (!settings.backup_interval &&
        path_is_missing(backup_records_directory(settings.archive_dir).text))
        pause = WORKER_FOREVER;
    time_t last = last_full_backup(&set);
    int64_t age = (time(NULL) - last) * NS_PER_S;
    if (!settings.backup_interval || (last && age < settings.backup_interval)) {
        job_report(job, TOPIC_BACKUP, NULL);
        return settings.backup_interval ? (int64_t)min_u64(pause, settings.backup_interval - age)
                                        : pause;
    }
    if (awaits_first_wal(job->env->store, &settings))
        return START_POLL_INTERVAL;
    if (backups->state.taking || backups->cancelled)
        return NS_PER_S;
    int64_t wait = backups->not_before - monotonic_ns();
    if (wait > 0 && !atomic_exchange(&backups->reloaded, false))
        return (int64_t)min_u64(pause, wait);
    backups->reloaded = false;
    take_due_backup(backups, &settings, last == 0);
    return 0;
}

bool backup_job_start(struct backup_job *backups, const struct job_env *env, struct error *err)
{
    *backups = (struct backup_job){{"backups", env, step, .low_priority = true},
                                   .state = BACKUP_STATE_INIT,
                                   .cancel_fd = eventfd(0, EFD_CLOEXEC)};
    if (backups->cancel_fd < 0)
        return fail_errno(err, "could not start the backups thread");
    return job_start(&backups->job, err);
}

void backup_job_reload(struct backup_job *backups)
{
    backups->state.rules_are_met = false;
    backups->reloaded = true;
    job_wake(&backups->job);
}

void backup_job_cancel(struct backup_job *backups)
{
    backups->cancelled = true;
    if (backups->job.started)
        eventfd_write(backups->cancel_fd, 1);
}

void backup_job_stop(struct backup_job *backups)
{
    job_stop(&backups->job);
    if (backups->job.name)
        cleanup_close(&backups->cancel_fd);
}
