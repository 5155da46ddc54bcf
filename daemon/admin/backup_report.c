#include "admin/backup_report.h"

#include "backup/expire.h"
#include "backup/reach.h"
#include "jobs/backups.h"

/* A backup is late after two intervals, and this many seconds. */
#define GRACE 60

void backup_report_free(struct backup_report *report)
{
    rehearsals_free(&report->rehearsals);
}

static void warn_of_age(const struct call *call, const Pmwal__Backups *backups, struct notes *notes)
{
    time_t since = backups->last_time ? backups->last_time
                   : call->daemon     ? call->daemon->started
                                      : 0;
    int64_t age = time(NULL) - since;
    bool late = backups->interval_seconds && age > 2 * (int64_t)backups->interval_seconds + GRACE;
    struct error note;
    bool lacking = (backups->count > 0 || backups->expected) && (late || !backups->running);
    if (backups->last_time ? !late : !lacking)
        return;
    if (backups->last_time)
        error_set(&note, ERROR_OTHER, "the last backup is %s old, though backup_interval is %s",
                  format_duration(age * NS_PER_S).text,
                  format_duration(call->settings->backup_interval).text);
    else if (backups->count > 0)
        error_set(&note, ERROR_OTHER, "no backup can be restored to the last commit");
    else
        error_set(&note, ERROR_OTHER, "there is no backup, though the settings count on one");
    error_set_hint(&note, backups->running ? "One is being taken. Read pmwal's log."
                                           : "Take one with \"pmwal backup create\".");
    add_warning(notes, "backups", &note);
}

/* One backup, such as the one that setup takes, would otherwise end all pruning in silence. */
static void warn_of_growth(const struct settings *settings, const struct backup_set *set,
                           struct notes *notes)
{
    struct error note;
    if (!settings->retain_time || backup_rules_are_set(settings))
        return;
    FOR_EACH (backup, set) {
        if (backup->unreadable ||
            time(NULL) - backup->record->start_time <= settings->retain_time / NS_PER_S)
            continue;
        error_set(&note, ERROR_OTHER,
                  "backup %s keeps WAL beyond retain_time, and no rule expires backups, so the "
                  "archive only grows",
                  backup->id.text);
        error_set_hint(&note, "Set retain_backups or recovery_window, and take backups regularly. "
                              "Or give it up with \"pmwal backup delete\".");
        add_warning(notes, "retention", &note);
        return;
    }
}

static void report_rehearsals(const struct call *call, struct backup_report *report,
                              struct notes *notes)
{
    struct error note;
    if (rehearsals_read(call->settings->archive_dir, &report->rehearsals, &note)) {
        const Pmwal__Rehearsal *last = report->message.last_rehearsal =
            report->rehearsals->last_rehearsal;
        report->message.last_good_rehearsal_time = report->rehearsals->last_good_rehearsal_time;
        if (!last || last->succeeded)
            return;
        error_set(&note, ERROR_OTHER, "the last rehearsal of a restore failed: %s", last->message);
    } else if (note.kind == ERROR_ABSENT) {
        return;
    }
    error_set_hint(&note, "Remove the cause, and run \"pmwal restore --rehearse\" again.");
    add_warning(notes, "rehearsal", &note);
}

bool report_backups(const struct call *call, bool end_unknown, struct backup_report *report,
                    struct notes *notes, struct error *err)
{
    const struct settings *settings = call->settings;
    Pmwal__Backups *message = &report->message;
    AUTO_BACKUP_SET struct backup_set set = {0};
    pmwal__backups__init(message);
    /* First, so that a backup that ends meanwhile is seen in one way or the other. */
    message->running = call->daemon && call->daemon->backups->state.taking;
    if (!backups_load(settings->archive_dir, &set, err) ||
        (!end_unknown && !backups_check_wal(call->store, &set, err)))
        return false;
    message->count = (uint32_t)set.count;
    message->interval_seconds = (uint64_t)(settings->backup_interval / NS_PER_S);
    message->expected = settings->backup_interval || backup_rules_are_set(settings);
    message->last_id = report->last_id.text;
    FOR_EACH (backup, &set) {
        message->stored_bytes +=
            backup_is_external(backup->record) ? 0 : backup->record->stored_bytes;
        if (backup_is_good(backup)) {
            report->last_id = backup->id;
            message->last_time = backup->record->end_time;
        }
    }
    if (!end_unknown)
        warn_of_age(call, message, notes);
    warn_of_growth(settings, &set, notes);
    report_rehearsals(call, report, notes);
    return true;
}
