/* Takes a backup once per backup_interval, deletes those that have expired, and reports those that
 * cannot be restored. */
#pragma once

#include "backup/record.h"
#include "jobs/job.h"

struct backup_job {
    struct job job;
    struct backup_state state;
    int cancel_fd; /* readable once the daemon is stopping, for any backup that is being taken */
    atomic_bool cancelled;
    atomic_bool reloaded;

    int64_t not_before; /* by the monotonic clock, for its next backup */
    int64_t retry_delay;
};

bool backup_job_start(struct backup_job *backups, const struct job_env *env, struct error *err);
/* A backup that has failed is tried again at once. */
void backup_job_reload(struct backup_job *backups);
/* These do nothing if it never started. Cancel it before the sessions are ended, and stop it after.
 */
void backup_job_cancel(struct backup_job *backups);
void backup_job_stop(struct backup_job *backups);

/* Expires backups now, on the caller's thread, and brings the warning up to date. */
void backup_job_expire(struct backup_job *backups, const struct settings *settings);
