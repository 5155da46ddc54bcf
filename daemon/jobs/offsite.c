#include "jobs/offsite.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/random.h>

#include "util/thread.h"

/* A batch counts only once all of it has arrived, so on a slow link it shrinks. */
#define BATCH_MIN MIB
#define BATCH_FIRST (128 * MIB)
#define BATCH_MAX GIB
#define ROUND_SHORT (10 * NS_PER_S)
#define ROUND_LONG (30 * NS_PER_S)
#define DELETIONS_A_ROUND 500
#define RETRY_FIRST (250 * NS_PER_MS)
#define RETRY_MAX (30 * NS_PER_S)
#define FINISH_SECONDS 5
/* A round begins early by the time that the last one took, up to this share of the interval. */
#define HEAD_START_SHARE 5
#define START_POLL_INTERVAL (100 * NS_PER_MS)

static void set_progress(struct offsite_job *offsite, const struct offsite_progress *progress)
{
    HOLD(&offsite->progress_lock);
    offsite->progress = *progress;
}

bool offsite_job_progress(struct offsite_job *offsite, const struct settings *settings,
                          struct offsite_progress *progress, struct error *err)
{
    if (!offsite)
        return progress_read(settings, progress, NULL, err);
    HOLD(&offsite->progress_lock);
    bool current = strcmp(offsite->progress.remote, settings->offsite) == 0;
    *progress = current ? offsite->progress : progress_at_start(settings->offsite);
    return true;
}

bool offsite_job_sent(struct offsite_job *offsite, const struct settings *settings,
                      struct sent_wal *sent, struct error *err)
{
    struct offsite_progress progress;
    bool known = offsite_job_progress(offsite, settings, &progress, err);
    *sent = progress.sent;
    return known;
}

/* An older record only holds more WAL back, so a full disk does not stop the copy. */
static void record_progress(struct offsite_job *offsite, const struct settings *settings)
{
    struct error err;
    if (!(settings->offsite[0]
              ? progress_write(settings->archive_dir, &offsite->progress, offsite->published, &err)
              : progress_remove(settings->archive_dir, &err)))
        log_report(err.kind == ERROR_FULL ? LEVEL_DEBUG : LEVEL_WARNING, &err);
}

static void unload(struct offsite_job *offsite)
{
    ledger_free(&offsite->ledger);
    offsite->loaded = false;
}

static void turn_to_remote(struct offsite_job *offsite, const struct settings *settings)
{
    struct offsite_progress progress = progress_at_start("");
    struct error err;
    unload(offsite);
    message_release(&offsite->published);
    if (settings->offsite[0] && !progress_read(settings, &progress, &offsite->published, &err))
        log_report(LEVEL_WARNING, &err);
    memcpy(offsite->remote, settings->offsite, sizeof(offsite->remote));
    offsite->batch_bytes = BATCH_FIRST;
    offsite->doomed.count = 0;
    offsite->job.env->backups->unsent_from = 0;
    set_progress(offsite, &progress);
    record_progress(offsite, settings);
    job_report(&offsite->job, TOPIC_OFFSITE, NULL);
    job_report(&offsite->job, TOPIC_OFFSITE_BACKUP, NULL);
    job_report(&offsite->job, TOPIC_OFFSITE_AUDIT, NULL);
}

static bool load(struct offsite_job *offsite, struct round *round, struct error *err)
{
    struct error damage = {0};
    if (!stage_open(&round->stage, err) ||
        !ledger_load(&offsite->ledger, round->remote, &round->contents.control, offsite->published,
                     round->stage.directory.text, &damage, err))
        return false;
    if (damage.message[0]) {
        error_set_hint(&damage, "pmwal sends again what the store has. Then run \"pmwal verify "
                                "--offsite\", and take a new backup if that finds a gap.");
        job_report(&offsite->job, TOPIC_OFFSITE_AUDIT, &damage);
    }
    offsite->loaded = true;
    offsite->epoch++;
    return true;
}

static void note_published(struct offsite_job *offsite, const struct round *round,
                           struct offsite_progress *progress)
{
    const Pmwal__OffsiteHead *head = offsite->ledger.head;
    bool changed = !offsite->published || offsite->published->sequence != head->sequence;
    progress->timeline = head->timeline;
    progress->end = head->end_lsn;
    progress->time = round->more ? head->end_time : round->began;
    progress->sent = (struct sent_wal){true, min_u64(round->unsent, head->end_lsn), round->began};
    progress->waiting_backups = offsite->expiry.waiting;
    progress->new_backups = offsite->expiry.new_from;
    offsite->job.env->backups->unsent_from = offsite->expiry.unsent_from;
    set_progress(offsite, progress);
    if (!changed)
        return;
    /* Expired backups are wanted again. */
    if (offsite->published && head->kept_lsn < offsite->published->kept_lsn)
        offsite->doomed.count = 0;
    message_release(&offsite->published);
    offsite->published = message_copy(&head->base);
    record_progress(offsite, round->settings);
}

static bool delete_doomed(struct offsite_job *offsite, const struct remote *remote,
                          struct error *err)
{
    AUTO_ARRAY struct remote_objects named = {0}, batch = {0};
    struct remote_objects *doomed = &offsite->doomed;
    size_t left = doomed->count - min_u64(doomed->count, DELETIONS_A_ROUND);
    if (doomed->count == 0)
        return true;
    if (!ledger_objects(&offsite->ledger, &named, err))
        return false;
    for (size_t i = left; i < doomed->count; i++)
        if (!remote_objects_find(&named, doomed->items[i].name) &&
            !array_add(&batch, doomed->items[i], err))
            return false;
    if (!rclone_delete(remote, offsite->ledger.head->store_id, &batch, err))
        return false;
    doomed->count = left;
    return true;
}

static bool copy(struct offsite_job *offsite, struct round *round,
                 struct offsite_progress *progress, struct error *err)
{
    if (!offsite->loaded && !config_pin_take(round->remote, &offsite->pin, err))
        return false;
    if (!progress->examined && !rclone_is_encrypted(round->remote, &progress->encrypted, err))
        return false;
    progress->examined = true;
    if ((!offsite->loaded && !load(offsite, round, err)) || !round_gather(round, err) ||
        !round_expire(round, &offsite->expiry, err) ||
        !round_publish(round, &progress->sent_bytes, err))
        return false;
    note_published(offsite, round, progress);
    return round->more || round_repeat_head(round, &progress->sent_bytes, err);
}

static bool run_round(struct offsite_job *offsite, struct round *round, bool reloaded,
                      struct error *err)
{
    struct offsite_progress progress = offsite->progress;
    progress.examined &= !reloaded;
    uint64_t sent_before = progress.sent_bytes;
    *err = offsite->rival;
    bool copied = !err->message[0] && copy(offsite, round, &progress, err);
    progress.failures += !copied;
    set_progress(offsite, &progress);
    if (!copied) {
        struct error cause;
        if (err->kind == ERROR_FULL && !round_make_room(round, offsite->published, &cause))
            log_report(LEVEL_DEBUG, &cause);
        unload(offsite);
        return false;
    }
    if (progress.sent_bytes > sent_before && !round->more)
        log_message(LEVEL_DEBUG, "the off-site copy has caught up, at " LSN_FORMAT,
                    LSN_ARGS(progress.end));
    /* A backlog that goes quickly has the link to itself. */
    if (!round->more || time(NULL) - round->began >= ROUND_SHORT / NS_PER_S)
        job_wake(&offsite->upkeep.job);
    if (!round->more && !delete_doomed(offsite, round->remote, err))
        return false;
    *err = round->skipped;
    return !err->message[0];
}

static void fit_batch(struct offsite_job *offsite, bool copied, int64_t duration)
{
    if (duration > ROUND_LONG || !copied)
        offsite->batch_bytes = max_u64(offsite->batch_bytes / 2, BATCH_MIN);
    else if (duration < ROUND_SHORT)
        offsite->batch_bytes = min_u64(offsite->batch_bytes * 4, BATCH_MAX);
}

static int64_t back_off(struct offsite_job *offsite, const struct settings *settings,
                        struct error *err)
{
    if (!err->hint[0])
        error_set_hint(err, "pmwal tries again, and prunes nothing that it has not sent.");
    job_report(&offsite->job, TOPIC_OFFSITE, err);
    offsite->retry_after = (int64_t)min_u64(max_u64(2 * offsite->retry_after, RETRY_FIRST),
                                            min_u64(10 * settings->offsite_interval, RETRY_MAX));
    return offsite->retry_after;
}

/* Returns the time until the next round. */
static int64_t send_batch(struct offsite_job *offsite, bool *more)
{
    struct job *job = &offsite->job;
    struct settings settings;
    struct store_status status;
    struct error err;
    bool reloaded = atomic_exchange(&offsite->reloaded, false);
    live_settings_get(job->env->settings, &settings);
    HOLD(&offsite->lock);
    if (strcmp(offsite->remote, settings.offsite) != 0)
        turn_to_remote(offsite, &settings);
    if (!settings.offsite[0]) {
        job_wake(&offsite->upkeep.job);
        return WORKER_FOREVER;
    }
    /* The configuration may now lead to another place, or have another key. */
    reloaded |= !config_pin_holds(&offsite->pin);
    if (reloaded) {
        unload(offsite);
        offsite->rival.message[0] = '\0';
    }
    if (!store_status(job->env->store, &status, &err) || status.end_unknown)
        return START_POLL_INTERVAL;

    int64_t began = monotonic_ns();
    struct remote remote = remote_for(job, &settings, &offsite->pin);
    AUTO_ROUND struct round round = {job->env->store, &settings, &remote, &offsite->ledger,
                                     offsite->batch_bytes};
    if (!round_begin(&round, &err))
        return back_off(offsite, &settings, &err);
    if (round.end.timeline == 0)
        return START_POLL_INTERVAL;
    bool sound = run_round(offsite, &round, reloaded, &err);
    int64_t duration = monotonic_ns() - began;
    fit_batch(offsite, offsite->loaded, duration);
    if (!offsite->loaded)
        return back_off(offsite, &settings, &err);
    job_report(job, TOPIC_OFFSITE, sound ? NULL : &err);
    offsite->retry_after = 0;
    *more = round.more;
    int64_t interval = settings.offsite_interval;
    int64_t spent = duration + (int64_t)min_u64(duration, interval / HEAD_START_SHARE);
    return round.more || spent > interval ? 0 : interval - spent;
}

static int64_t step(struct job *job)
{
    struct offsite_job *offsite = (struct offsite_job *)job;
    int finished_fd = offsite->finished_fd;
    bool more = false;
    /* The sender keeps the usual priority, or a busy host would keep it from its interval. */
    thread_run_without_preempting();
    int64_t rest = send_batch(offsite, &more);
    if (finished_fd < 0 || more)
        return rest;
    eventfd_write(finished_fd, 1);
    while (worker_rest(&job->worker, WORKER_FOREVER))
        continue;
    return WORKER_FOREVER;
}

bool offsite_job_start(struct offsite_job *offsite, const struct job_env *env, struct error *err)
{
    struct settings settings;
    *offsite = (struct offsite_job){
        {"offsite", env, step},
        {{"offsite upkeep", env, offsite_upkeep_step, .low_priority = true}, offsite},
        .finished_fd = -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .progress_lock = PTHREAD_MUTEX_INITIALIZER};
    /* So that a daemon that is often restarted does not always check the same objects. */
    if (getrandom(&offsite->upkeep.turn, sizeof(uint32_t), GRND_NONBLOCK) < 0)
        offsite->upkeep.turn = 0;
    live_settings_get(env->settings, &settings);
    turn_to_remote(offsite, &settings);
    return job_start(&offsite->upkeep.job, err) && job_start(&offsite->job, err);
}

void offsite_job_reload(struct offsite_job *offsite)
{
    offsite->reloaded = true;
    job_wake(&offsite->job);
}

void offsite_job_finish(struct offsite_job *offsite)
{
    AUTO_CLOSE int finished_fd = eventfd(0, EFD_CLOEXEC);
    if (finished_fd < 0)
        return;
    worker_interrupt(&offsite->upkeep.job.worker);
    offsite->finished_fd = finished_fd;
    job_wake(&offsite->job);
    if (poll(&(struct pollfd){finished_fd, POLLIN}, 1, FINISH_SECONDS * 1000) == 0)
        log_message(LEVEL_WARNING, "stopping, though the off-site copy has not caught up in %d s",
                    FINISH_SECONDS);
    job_stop(&offsite->job);
}

void offsite_job_stop(struct offsite_job *offsite)
{
    /* The sender wakes upkeep, so it ends first. */
    if (offsite->upkeep.job.started)
        worker_interrupt(&offsite->upkeep.job.worker);
    job_stop(&offsite->job);
    job_stop(&offsite->upkeep.job);
    unload(offsite);
    message_release(&offsite->published);
    free(offsite->doomed.items);
    free(offsite->upkeep.unneeded.items);
}
