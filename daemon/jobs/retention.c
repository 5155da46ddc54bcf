#include "jobs/retention.h"

#include "backup/expire.h"
#include "backup/files.h"
#include "base/text.h"
#include "jobs/offsite.h"

/* Files age and consumers move on without waking the job. */
#define PRUNE_INTERVAL NS_PER_S
#define RESCAN_POLL_INTERVAL (100 * NS_PER_MS)

static struct prune_holds holds_of(const struct settings *settings)
{
    return (struct prune_holds){settings->retain_time, settings->forward_command[0] != '\0'};
}

void retention_record_holds(struct store *store, const struct settings *settings)
{
    struct prune_holds holds = holds_of(settings);
    struct error err;
    if (!store_record(store, holds, holds, &err))
        log_report(LEVEL_WARNING, &err);
}

/* A command with -D has read no settings file, and none sees what "run --set" was given. */
static bool add_recorded_holds(struct store *store, struct prune_holds *holds, struct error *err)
{
    struct store_status status;
    if (!store_status(store, &status, err))
        return false;
    holds->retain_time = (int64_t)max_u64(holds->retain_time, status.control.holds.retain_time);
    holds->forwarding |= status.control.holds.forwarding;
    return true;
}

bool retention_is_set(const struct settings *settings)
{
    return settings->retain_time || settings->retain_size || backup_rules_are_set(settings);
}

/* The daemon's job on backups knows this, so pruning never waits for backup_dir's disk. */
static bool find_rules_met(const struct backup_env *env, struct error *err)
{
    AUTO_BACKUP_SET struct backup_set set = {0};
    if (!backup_rules_are_set(env->settings))
        return true;
    if (!backups_examine(env, &set, err))
        return false;
    env->state->rules_are_met = backups_apply_rules(&set, env->settings, time(NULL));
    return true;
}

static bool prune_for_backups(const struct backup_env *env, struct prune_rules rules,
                              struct prune_result *result, struct error *err)
{
    lsn_t needed;
    HOLD_RECORDS(env->state, rdlock);
    if (!backups_oldest_needed(env, &needed, err))
        return false;
    rules.has_backups = needed != UINT64_MAX;
    rules.backups = needed;
    rules.follow_backups = backup_rules_are_set(env->settings) && env->state->rules_are_met;
    return store_prune(env->store, &rules, result, err);
}

bool retention_apply(struct store *store, const struct settings *settings,
                     struct backup_state *backups, struct prune_rules rules,
                     struct prune_result *result, struct error *err)
{
    struct prune_holds holds = holds_of(settings);
    bool in_daemon = backups != NULL;
    struct backup_env env = {store, settings, in_daemon ? backups : &BACKUP_STATE_INIT};
    *result = (struct prune_result){0};
    if (!in_daemon && !find_rules_met(&env, err))
        return false;
    bool tries_settings = rules.dry_run && rules.before == 0;
    if (!in_daemon && !tries_settings && !add_recorded_holds(store, &holds, err))
        return false;
    rules.retain_time = holds.retain_time;
    rules.retain_size = settings->retain_size;
    rules.forwarding = holds.forwarding;
    bool pruned = prune_for_backups(&env, rules, result, err);
    if (in_daemon && !rules.dry_run && result->files > 0)
        log_message(LEVEL_INFO, "pruned %" PRIu64 " file%s, %s", result->files,
                    plural(result->files), format_size(result->bytes).text);
    return pruned;
}

static bool on_removed(void *job, const struct archive_file *file, struct error *err)
{
    log_message(LEVEL_DEBUG, "removed \"%s\"", file->path.text);
    return job_may_continue(job, err);
}

/* Only a hold that something outside pmwal must lift is a problem. Forwarding and abandoned
 * WAL report their own. */
static bool is_overfull(struct store *store, const struct settings *settings,
                        const struct prune_result *result, struct error *err)
{
    struct store_status status;
    if (result->hold != HOLD_RETAIN_TIME && result->hold != HOLD_CONSUMER &&
        result->hold != HOLD_BACKUP)
        return false;
    if (!settings->retain_size || !store_status(store, &status, err) ||
        status.archive.bytes <= settings->retain_size)
        return false;
    error_set(err, ERROR_OTHER,
              "the archive is larger than retain_size, but its oldest file stays: %s",
              prune_hold_reason(result->hold));
    if (result->hold == HOLD_BACKUP)
        return !with_hint(err, "Take a new backup, and delete the oldest. Or raise retain_size.");
    error_set_hint(
        err,
        result->hold == HOLD_CONSUMER
            ? "\"pmwal slot list\" shows the slots, and \"pmwal slot drop\" frees the WAL of one."
            : "Raise retain_size, or lower retain_time.");
    return true;
}

static bool is_held_by_its_date(const struct prune_result *result, struct error *err)
{
    if (result->hold != HOLD_FUTURE)
        return false;
    error_set(err, ERROR_OTHER, "pruning has stopped at \"%s\": %s",
              wal_name_format(result->held).text, prune_hold_reason(result->hold));
    error_set_hint(err, "Check the clock. If it is right now, run \"pmwal archive-cleanup --force "
                        "NAME\" with the oldest segment that you still need.");
    return true;
}

static int64_t prune(struct job *job)
{
    const struct job_env *env = job->env;
    struct settings settings;
    struct prune_result result;
    struct error err;
    live_settings_get(env->settings, &settings);
    if (!retention_is_set(&settings)) {
        job_report(job, TOPIC_RETENTION, NULL);
        return WORKER_FOREVER;
    }
    /* The rescan may be about to list older files. Pruning now would leave a gap after them. */
    if (((struct retention_job *)job)->rescan->busy)
        return RESCAN_POLL_INTERVAL;
    struct prune_rules rules = {
        .consumed = env->oldest_needed(env->context), .removed = on_removed, .context = job};
    bool within_limits =
        offsite_job_sent(env->offsite, &settings, &rules.sent, &err) &&
        retention_apply(env->store, &settings, env->backups, rules, &result, &err) &&
        !is_held_by_its_date(&result, &err) && !is_overfull(env->store, &settings, &result, &err);
    job_report(job, TOPIC_RETENTION, within_limits ? NULL : &err);
    return PRUNE_INTERVAL;
}

bool retention_start(struct retention_job *retention, const struct job_env *env,
                     const struct rescan_job *rescan, struct error *err)
{
    *retention = (struct retention_job){{"retention", env, prune, .low_priority = true}, rescan};
    return job_start(&retention->job, err);
}
