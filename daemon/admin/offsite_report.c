#include "admin/offsite_report.h"

#include "jobs/offsite.h"

/* Beyond this many intervals and seconds, the copy is late. */
#define LATE_INTERVALS 3
#define LATE_MARGIN 10

/* A copy that has nothing yet trails from the store's oldest WAL on. */
static void find_oldest(const struct call *call, lsn_t *lsn, int64_t *time)
{
    AUTO_STORE_CONTENTS struct store_contents contents = {0};
    struct error ignored;
    if (!store_contents(call->store, &contents, &ignored))
        return;
    *lsn = contents.from;
    FOR_EACH (entry, contents.listing) {
        if (!wal_name_holds_wal(entry->name))
            continue;
        *lsn = wal_name_start(&contents.control.owner.cluster, entry->name);
        *time = entry->time;
        return;
    }
}

/* The copy's WAL beyond a promotion is not the store's. */
static lsn_t find_shared_end(const struct call *call, uint32_t timeline,
                             const struct offsite_progress *progress)
{
    AUTO_HISTORY struct wal_history history = {0};
    struct error ignored;
    if (progress->timeline >= timeline || !store_history(call->store, timeline, &history, &ignored))
        return progress->end;
    const struct wal_branch *branch = wal_history_find(&history, progress->timeline);
    return min_u64(progress->end, branch ? branch->end : wal_history_last(&history)->begin);
}

static uint32_t count_waiting_backups(const struct call *call,
                                      const struct offsite_progress *progress)
{
    AUTO_BACKUP_SET struct backup_set set = {0};
    uint32_t count = progress->waiting_backups;
    struct error ignored;
    if (!backups_load(call->settings->archive_dir, &set, &ignored))
        return count;
    FOR_EACH (backup, &set)
        count += !backup_is_external(backup->record) &&
                 backup->record->start_lsn >= progress->new_backups;
    return count;
}

static void note_lateness(const struct call *call, const Pmwal__Offsite *offsite,
                          struct notes *notes)
{
    struct error note;
    if (!call->daemon || offsite->lag_seconds <= offsite->late_seconds ||
        problem_get(call->daemon->problems, TOPIC_OFFSITE, &note))
        return;
    error_set(&note, ERROR_OTHER,
              "the off-site copy trails by %s and %s: the link to the remote is slow, or it is "
              "catching up",
              format_duration((int64_t)offsite->lag_seconds * NS_PER_S).text,
              format_size(offsite->lag_bytes).text);
    error_set_hint(&note,
                   "If the lag does not fall, give it more bandwidth, or raise compression.");
    add_problem(notes, topic_names[TOPIC_OFFSITE], &note);
}

void report_offsite(const struct call *call, Pmwal__Status *status, struct offsite_report *report,
                    struct notes *notes)
{
    struct offsite_progress *progress = &report->progress;
    Pmwal__Offsite *offsite = &report->message;
    struct error err;
    if (!offsite_job_progress(call->daemon ? call->daemon->offsite : NULL, call->settings, progress,
                              &err))
        add_warning(notes, topic_names[TOPIC_OFFSITE], &err);
    if (!progress->remote[0])
        return;
    pmwal__offsite__init(status->offsite = offsite);
    offsite->remote = progress->remote;
    offsite->timeline = progress->timeline;
    offsite->lsn = progress->end;
    offsite->waiting_backups = count_waiting_backups(call, progress);
    offsite->encryption = !progress->examined ? "" : progress->encrypted ? "crypt" : "none";
    offsite->late_seconds =
        (uint64_t)(LATE_INTERVALS * call->settings->offsite_interval / NS_PER_S + LATE_MARGIN);
    offsite->sent_bytes = progress->sent_bytes;
    offsite->failures = progress->failures;

    lsn_t end = 0;
    int64_t since = progress->time ? progress->time : (int64_t)status->start_time;
    if (progress->timeline == 0)
        find_oldest(call, &end, &since);
    else
        end = find_shared_end(call, status->timeline, progress);
    offsite->lag_bytes = status->durable_lsn - min_u64(end, status->durable_lsn);
    if (offsite->lag_bytes > 0 && since > 0 && time(NULL) > since)
        offsite->lag_seconds = (uint64_t)(time(NULL) - since);
    note_lateness(call, offsite, notes);
}
