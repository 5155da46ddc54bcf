/* Sends backups and audits the remote, while the sender goes on. It takes the lock only between its
 * runs of rclone, and what it has learnt counts only if the ledger is still the same one. */
#include "backup/files.h"
#include "jobs/offsite.h"
#include "offsite/audit.h"
#include "offsite/combine.h"
#include "util/thread.h"

/* In units of offsite_interval: an hour and a minute, by default. */
#define AUDIT_PERIOD 360
#define AUDIT_AGAIN 6
#define BACKUP_RETRY_MAX 60

struct task {
    struct offsite_job *offsite;
    struct job *job;
    struct backup_env env;
    struct remote remote;
    struct config_pin pin;
    struct control control;
    uint64_t epoch;
    struct short_text backup; /* to send */
};

static bool is_current(const struct task *task)
{
    return task->offsite->loaded && task->offsite->epoch == task->epoch;
}

static bool begin_task(struct task *task)
{
    struct offsite_job *offsite = task->offsite;
    struct store_status status;
    struct error ignored;
    if (!store_status(task->env.store, &status, &ignored))
        return false;
    HOLD(&offsite->lock);
    task->control = status.control;
    task->epoch = offsite->epoch;
    task->pin = offsite->pin;
    if (!ledger_backup(&offsite->ledger, offsite->expiry.next.text))
        task->backup = offsite->expiry.next;
    return offsite->loaded && strcmp(offsite->remote, task->remote.name) == 0;
}

static bool keep_going(void *job, uint64_t done, uint64_t total, struct error *err)
{
    (void)done, (void)total;
    return job_may_continue(job, err);
}

static bool send_files(struct task *task, const struct known_backup *backup, struct error *err)
{
    const Pmwal__Backup *record = backup->record;
    AUTO_ARRAY struct remote_objects objects = {0};
    bool stopped = false;
    for (size_t i = 0; i < record->n_files; i++) {
        const Pmwal__BackupFile *file = record->files[i];
        if (!offsite_name_is_ours(offsite_backup_object(record, file).text))
            return fail(err, "its file \"%s\" has an unexpected name", file->name);
        if (!backup_verify_file(backup->directory.text, file,
                                &(struct progress){keep_going, task->job}, &stopped, err)) {
            if (!stopped && err->kind == ERROR_DAMAGE)
                backup_note_damage(task->env.settings->archive_dir, record->id, true);
            return false;
        }
        if (!remote_objects_add(&objects, file->name, file->size, err))
            return false;
    }
    struct path directory =
        path_format("%s/backups/%s", control_store_id(&task->control).text, record->id);
    return rclone_upload(&task->remote, backup->directory.text, &objects, directory.text, true,
                         err);
}

static bool send_backup(struct task *task, struct error *err)
{
    const struct settings *settings = task->env.settings;
    AUTO_BACKUP_SET struct backup_set set = {0};
    struct known_backup *backup;
    AUTO_CLOSE int pin = backup_pin(settings->archive_dir, task->backup.text, err);
    if (pin < 0)
        return err->kind == ERROR_ABSENT;
    if (!backups_load(settings->archive_dir, &set, err) ||
        !backups_find(&set, task->backup.text, &backup, err))
        return false;
    backups_check_files(settings, &set);
    *err = backup->fault;
    if (err->message[0] || !send_files(task, backup, err))
        return false;

    /* Where the remote is a new one, this backup is not in it. */
    HOLD(&task->offsite->lock);
    if (!task->offsite->loaded || strcmp(task->offsite->remote, task->remote.name) != 0)
        return true;
    log_message(LEVEL_INFO, "sent backup %s off-site", backup->id.text);
    return ledger_put_backup(&task->offsite->ledger, backup->record, err);
}

static void send_due_backup(struct offsite_upkeep *upkeep, struct task *task)
{
    int64_t interval = task->env.settings->offsite_interval;
    struct error err;
    if (task->backup.text[0] && monotonic_ns() < upkeep->backup_at)
        return;
    if (!task->backup.text[0] || send_backup(task, &err)) {
        upkeep->backup_delay = 0;
        job_report(task->job, TOPIC_OFFSITE_BACKUP, NULL);
        return;
    }
    error_add_context(&err, "could not send backup %s off-site", task->backup.text);
    job_report(task->job, TOPIC_OFFSITE_BACKUP, &err);
    upkeep->backup_delay =
        (int64_t)min_u64(2 * upkeep->backup_delay + interval, BACKUP_RETRY_MAX * interval);
    upkeep->backup_at = monotonic_ns() + upkeep->backup_delay;
}

static bool begin_audit(struct task *task, struct audit *audit, struct error *err)
{
    HOLD(&task->offsite->lock);
    return !is_current(task) || audit_begin(audit, &task->offsite->ledger, err);
}

/* An object goes once two audits in a row have found it unneeded, so that a reader with the head of
 * a while ago still finds it. */
static bool doom(struct offsite_upkeep *upkeep, const struct audit *audit, struct error *err)
{
    struct offsite_job *offsite = upkeep->offsite;
    AUTO_ARRAY struct remote_objects earlier = upkeep->unneeded;
    upkeep->unneeded = (struct remote_objects){0};
    offsite->doomed.count = 0;
    if (!audit_unneeded(audit, &offsite->ledger, &offsite->expiry, &upkeep->unneeded, err))
        return false;
    FOR_EACH (object, &upkeep->unneeded) {
        if (remote_objects_find(&earlier, object->name) &&
            !array_add(&offsite->doomed, *object, err))
            return false;
    }
    return true;
}

struct verdict {
    bool reached;
    bool shared; /* another store has a head there */
    struct error damage;
    bool repairable;            /* the damage may be over soon */
    struct short_text outlived; /* a store */
};

static bool conclude_audit(struct task *task, struct audit *audit, struct verdict *verdict,
                           struct error *err)
{
    struct offsite_job *offsite = task->offsite;
    HOLD(&offsite->lock);
    if (!is_current(task))
        return true;
    verdict->reached = true;
    if (!audit_repair(audit, &offsite->ledger, &task->env, &task->control, &verdict->damage,
                      &verdict->repairable, err)) {
        if (err->kind == ERROR_CONFLICT)
            offsite->rival = *err;
        return false;
    }
    verdict->shared = offsite->ledger.others.count > 0;
    if (!verdict->damage.message[0] && !check_continues(&offsite->ledger, &verdict->damage))
        verdict->repairable = true;
    if (verdict->damage.message[0] && verdict->repairable)
        return true;
    FOR_EACH (other, &offsite->ledger.others) {
        if (other->head && !verdict->damage.message[0] &&
            head_is_outlived(other->head, &offsite->ledger, &offsite->expiry))
            verdict->outlived = other->store_id;
    }
    return doom(&offsite->upkeep, audit, err);
}

/* A restore would refuse such a remote, and that must not be learnt only then. A failover may look
 * so for a moment, so it is looked at again soon, but without an audit, which hastens deletions. */
static void look_for_rival(struct offsite_upkeep *upkeep, const struct task *task)
{
    const struct settings *settings = task->env.settings;
    AUTO_STAGE struct stage stage = {settings->archive_dir, "offsite-rival"};
    CLEANUP(combination_free) struct combination combination = {0};
    struct error err;
    bool combined =
        stage_open(&stage, &err) && offsite_combine(&task->remote, (struct leader_choice){0},
                                                    stage.directory.text, &combination, &err);
    if (!combined && err.kind == ERROR_CONFLICT) {
        error_set_hint(&err, "Two primaries may have taken commits. Stop the wrong one, and see "
                             "\"Several daemons\" in the manual's offsite.md.");
        job_report(task->job, TOPIC_OFFSITE_AUDIT, &err);
    } else if (combined || !upkeep->rival_at) {
        job_report(task->job, TOPIC_OFFSITE_AUDIT, NULL);
        upkeep->rival_at = 0;
        return;
    }
    upkeep->rival_at = monotonic_ns() + AUDIT_AGAIN * settings->offsite_interval;
}

/* It may be another cluster's, so this cannot be more than a warning. */
static void warn_of_other_key(const struct task *task)
{
    struct error warning;
    bool found;
    if (!rclone_has_foreign_names(&task->remote, &found, &warning) || !found)
        return;
    error_set(&warning, ERROR_OTHER, "the storage of \"%s\" also has objects of another key",
              task->remote.name);
    error_set_hint(&warning, "If this daemon is to continue an earlier copy, its crypt password is "
                             "wrong, and it has begun a second one.");
    log_report(LEVEL_WARNING, &warning);
}

static void audit_remote(struct offsite_upkeep *upkeep, struct task *task)
{
    const struct settings *settings = task->env.settings;
    AUTO_STAGE struct stage stage = {settings->archive_dir, "offsite-audit"};
    AUTO_AUDIT struct audit audit = {0};
    struct verdict verdict = {0};
    struct error err;
    bool done = begin_audit(task, &audit, &err) &&
                audit_look(&audit, &task->remote, &task->control, &stage, &upkeep->turn, &err) &&
                conclude_audit(task, &audit, &verdict, &err) &&
                (!verdict.outlived.text[0] ||
                 remove_outlived_store(&task->remote, verdict.outlived.text, &err));
    if (done && !verdict.reached)
        return;
    if (done && !verdict.shared && upkeep->epoch == 0)
        warn_of_other_key(task);
    bool damaged = verdict.damage.message[0] != '\0';
    if (done && !damaged && verdict.shared) {
        look_for_rival(upkeep, task);
    } else {
        upkeep->rival_at = 0;
        job_report(task->job, TOPIC_OFFSITE_AUDIT, !done ? &err : damaged ? &verdict.damage : NULL);
    }
    bool again = !done || (damaged && verdict.repairable);
    upkeep->audit_at =
        monotonic_ns() + (again ? AUDIT_AGAIN : AUDIT_PERIOD) * settings->offsite_interval;
    upkeep->epoch = task->epoch;
    log_message(LEVEL_DEBUG, "audited the off-site copy");
}

/* The sender wakes it after each round. */
int64_t offsite_upkeep_step(struct job *job)
{
    struct offsite_upkeep *upkeep = (struct offsite_upkeep *)job;
    struct settings settings;
    live_settings_get(job->env->settings, &settings);
    struct task task = {
        upkeep->offsite, job, {job->env->store, &settings}, remote_for(job, &settings, &task.pin)};
    thread_run_without_preempting();
    if (!settings.offsite[0]) {
        /* A step that was under way when offsite was unset may have left these. */
        job_report(job, TOPIC_OFFSITE_BACKUP, NULL);
        job_report(job, TOPIC_OFFSITE_AUDIT, NULL);
    }
    if (!settings.offsite[0] || !begin_task(&task))
        return WORKER_FOREVER;
    if (task.epoch != upkeep->epoch)
        upkeep->backup_at = 0;
    if (task.epoch != upkeep->epoch || monotonic_ns() >= upkeep->audit_at)
        audit_remote(upkeep, &task);
    else if (upkeep->rival_at && monotonic_ns() >= upkeep->rival_at)
        look_for_rival(upkeep, &task);
    send_due_backup(upkeep, &task);
    return WORKER_FOREVER;
}
