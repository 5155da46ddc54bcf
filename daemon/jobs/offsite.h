/* The two jobs that keep the off-site copy. The sender runs a round every offsite_interval, and
 * alone writes the head. Upkeep does what may take long: it sends backups, and audits the remote.
 */
#pragma once

#include "jobs/job.h"
#include "offsite/progress.h"
#include "offsite/round.h"

struct offsite_upkeep {
    struct job job;
    struct offsite_job *offsite;
    int64_t audit_at;
    int64_t rival_at; /* 0 unless the stores' copies contradict each other */
    int64_t backup_at;
    int64_t backup_delay;
    size_t turn;
    uint64_t epoch;                 /* of the last audit */
    struct remote_objects unneeded; /* as it found them */
};

struct offsite_job {
    struct job job;
    struct offsite_upkeep upkeep;
    atomic_bool reloaded;
    atomic_int finished_fd; /* -1 until the last round is asked for, whose end it then signals */
    int64_t retry_after;
    uint64_t batch_bytes;

    /* The sender has this throughout a round. */
    pthread_mutex_t lock;
    struct ledger ledger;
    bool loaded;
    struct config_pin pin; /* under which it was */
    uint64_t epoch;        /* rises with each load */
    char remote[DIRECTORY_MAX];
    Pmwal__OffsiteHead *published;
    struct expiry expiry;
    struct remote_objects doomed; /* for the sender to delete, unless it names them again */
    struct error rival;           /* why it may not write; else its message is empty */

    /* Nobody waits for I/O under this one. */
    pthread_mutex_t progress_lock;
    struct offsite_progress progress;
};

bool offsite_job_start(struct offsite_job *offsite, const struct job_env *env, struct error *err);
/* Has both try again now, and audit the remote. */
void offsite_job_reload(struct offsite_job *offsite);
/* Sends what is left, for a few seconds at most. Only offsite_job_stop may follow. */
void offsite_job_finish(struct offsite_job *offsite);
/* Ends any run of rclone. */
void offsite_job_stop(struct offsite_job *offsite);
/* With the daemon down, the job is NULL. */
bool offsite_job_progress(struct offsite_job *offsite, const struct settings *settings,
                          struct offsite_progress *progress, struct error *err);
bool offsite_job_sent(struct offsite_job *offsite, const struct settings *settings,
                      struct sent_wal *sent, struct error *err);

/* ---- Between the two ---- */

int64_t offsite_upkeep_step(struct job *job);

static inline struct remote remote_for(const struct job *job, const struct settings *settings,
                                       const struct config_pin *pin)
{
    return (struct remote){settings->offsite, settings->rclone_config, job->worker.stop_fd, pin};
}
