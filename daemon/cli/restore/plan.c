/* Chooses the timeline and the backup. */
#include "admin/offsite_answers.h"
#include "backup/record.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/restore/restore.h"
#include "store/losses.h"

#define TIMELINES_APART_MAX 10000

const struct stored_backup *backup_parent(const struct restore *restore,
                                          const struct stored_backup *backup)
{
    FOR_EACH (other, &restore->backups)
        if (other > backup && other->client == backup->client &&
            strcmp(other->facts->id, backup->facts->parent) == 0)
            return other;
    return NULL;
}

/* ---- The timeline ---- */

static bool has_streamed_wal(const struct restore *restore)
{
    const struct holding *streamed = restore->source->holding;
    const struct wal_branch *branch =
        wal_history_find(&restore->timeline->history, streamed->timeline);
    return branch && branch->end >= streamed->end;
}

static bool choose_timeline(struct restore *restore, struct error *err)
{
    const struct holding *streamed = restore->source->holding;
    FOR_EACH (timeline, &restore->timelines)
        if (!restore->timeline &&
            (restore->given_timeline == 0 || restore->given_timeline == timeline->id))
            restore->timeline = timeline;
    if (!restore->timeline) {
        fail_as(err, ERROR_OPTION, "the store has no WAL of timeline %u", restore->given_timeline);
        return with_hint(err, "\"pmwal list\" shows its timelines.");
    }
    restore->end = restore->timeline->end;
    if (restore->given_timeline || has_streamed_wal(restore))
        return true;
    fail(err,
         "the newest timeline, %u, was pushed to the store, and leaves out WAL that pmwal "
         "acknowledged on timeline %u",
         restore->timeline->id, streamed->timeline);
    return with_hint(err, "Choose with --timeline. Timeline %u has every acknowledged commit.",
                     streamed->timeline);
}

static bool leaves_out(const struct restore *restore, const Pmwal__Loss *loss)
{
    return strcmp(loss->kind, loss_names[LOSS_ABANDONED]) == 0 &&
           loss->timeline != restore->timeline->id;
}

/* A daemon that streams has followed the primary. One that only archives cannot tell a primary's
 * new timeline from that of a copy which was left to archive. */
static bool has_followed_primary(const struct restore *restore)
{
    if (restore->call->offsite)
        return offsite_answers_view()->combination.leader->streamed_timeline >=
               restore->timeline->id;
    return *restore->source->status->slot;
}

static bool check_abandoned(const struct restore *restore, struct error *err)
{
    const Pmwal__Status *status = restore->source->status;
    for (size_t i = 0; i < status->n_losses && !restore->given_timeline; i++) {
        const Pmwal__Loss *loss = status->losses[i];
        if (!leaves_out(restore, loss) || restore->end <= loss->from_lsn)
            continue;
        fail(err,
             "timeline %u leaves out the WAL of timeline %u from " LSN_FORMAT
             " on, which may hold acknowledged commits",
             restore->timeline->id, loss->timeline, LSN_ARGS(loss->from_lsn));
        if (!has_followed_primary(restore))
            return with_hint(err, "Choose with --timeline. \"pmwal list\" shows both.");
        error_set_hint(err, "--timeline %u restores that.", loss->timeline);
        log_report(LEVEL_WARNING, err);
    }
    return true;
}

/* ---- The backup ---- */

static bool check_sound(const struct restore *restore, const struct stored_backup *backup,
                        int *version, struct error *err)
{
    *version = (int)backup->facts->major_version;
    if (*backup->facts->system_id &&
        strcmp(backup->facts->system_id, restore->source->status->system_id) != 0)
        return fail(err, "it is of cluster %s, and the store of cluster %s",
                    backup->facts->system_id, restore->source->status->system_id);
    for (const struct stored_backup *part = backup; part; part = backup_parent(restore, part)) {
        if (*part->facts->fault) {
            fail_as(err, ERROR_DAMAGE, "%s", part->facts->fault);
            return with_hint(err, "%s", part->facts->fault_hint);
        }
        if (*part->facts->parent && !backup_parent(restore, part))
            return fail(err, "it builds on backup %s, which is missing", part->facts->parent);
    }
    return !backup_is_external(backup->facts) || external_check(backup->facts, version, err);
}

static bool check_fits(const struct restore *restore, const struct stored_backup *backup,
                       struct error *err)
{
    const Pmwal__Backup *facts = backup->facts;
    if (!backup_is_on(backup->facts, &restore->timeline->history))
        return fail(err, "timeline %u does not descend from backup %s", restore->timeline->id,
                    facts->id);
    return facts->end_lsn <= restore->end ||
           fail(err,
                "%s, at " LSN_FORMAT ", is before the end of backup %s, at " LSN_FORMAT " (%s)",
                restore->target.kind == TARGET_NONE ? "the end of WAL" : "the target",
                LSN_ARGS(restore->end), facts->id, LSN_ARGS(facts->end_lsn),
                moment_format(facts->end_time_us).text);
}

static bool check_wal(const struct restore *restore, const struct stored_backup *backup,
                      struct error *err)
{
    return wal_is_listed(restore, &restore->timeline->history, backup->facts->start_lsn,
                         restore->end, err);
}

static bool choose_backup(struct restore *restore, struct error *err)
{
    const char *wanted = option_value(restore->call, "backup");
    struct error unfit = {0};
    struct error unsound = {0};
    FOR_EACH (backup, &restore->backups) {
        if ((wanted && strcmp(wanted, backup->facts->id) != 0) ||
            !check_fits(restore, backup, &unfit))
            continue;
        /* Any older one needs this WAL too. */
        if (!check_wal(restore, backup, err))
            return with_context(err, "backup %s cannot be recovered", backup->facts->id);
        if (check_sound(restore, backup, &restore->version, err)) {
            if (*unsound.message)
                log_report(LEVEL_WARNING, &unsound);
            restore->backup = backup;
            return true;
        }
        error_add_context(err, "backup %s cannot be restored", backup->facts->id);
        unsound = *unsound.message ? unsound : *err;
    }
    if (*unsound.message) {
        *err = unsound;
        return false;
    }
    if (!*unfit.message)
        fail_as(err, ERROR_OPTION, "there is no backup \"%s\"", wanted);
    else
        fail(err, "%s%s", wanted ? "" : "no backup leads there: ", unfit.message);
    return with_hint(err,
                     "\"pmwal backup list\" shows the backups, and \"pmwal list\" the spans of "
                     "time that they can restore.");
}

/* ---- The plan ---- */

static bool find_programs(struct restore *restore, int version, struct error *err)
{
    return programs_find(version, option_value(restore->call, "bindir"), NULL, &restore->programs,
                         err);
}

/* A store is of one cluster, so any of its backups tells the version. */
static bool parse_time(struct restore *restore, struct error *err)
{
    int version = 0;
    FOR_EACH (backup, &restore->backups)
        if (version == 0 && !check_sound(restore, backup, &version, err))
            error_add_context(err, "backup %s cannot be restored", backup->facts->id);
    return version != 0 && find_programs(restore, version, err) &&
           moment_parse(restore->target.text, &restore->programs, &restore->target.moment, err);
}

static bool check_end(const struct restore *restore, struct error *err)
{
    if (restore->newest_timeline - restore->timeline->id > TIMELINES_APART_MAX) {
        fail(err, "timeline %u is fenced, which leaves the restored server none near timeline %u",
             restore->newest_timeline, restore->timeline->id);
        return with_hint(err, "Run \"pmwal unfence\", and this again.");
    }
    return restore->target.kind != TARGET_NONE || wal_ends_there(restore, restore->timeline, err);
}

bool plan_make(struct restore *restore, struct error *err)
{
    if (!source_list_backups(restore, err) || !source_list_wal(restore, err))
        return false;
    if (restore->backups.count == 0 && restore->call->offsite) {
        fail(err, "the off-site copy has no backup");
        return with_hint(err, "Unpack one that another tool has made, and recover it with \"pmwal "
                              "archive-get --offsite\" as restore_command.");
    }
    if (restore->backups.count == 0) {
        fail(err, "the store knows no backup");
        FOR_EACH_HOLDER (holder, &restore->agreement)
            if (!holder->status)
                return with_hint(err, "%s does not answer, and may have them. Start it.",
                                 holder->member->label.text);
        return with_hint(err, "Register one that another tool made with \"pmwal backup add DIR\", "
                              "or take one with \"pmwal backup create\".");
    }
    return choose_timeline(restore, err) &&
           (restore->target.kind != TARGET_TIME || parse_time(restore, err)) &&
           (restore->target.kind == TARGET_NONE || target_find(restore, err)) &&
           check_abandoned(restore, err) && choose_backup(restore, err) &&
           check_end(restore, err) && find_programs(restore, restore->version, err);
}

bool plan_renew(struct restore *restore, struct error *err)
{
    return restore->target.kind != TARGET_NONE ||
           (source_list_wal(restore, err) && choose_timeline(restore, err) &&
            check_fits(restore, restore->backup, err) && check_wal(restore, restore->backup, err) &&
            check_end(restore, err));
}

bool plan_is_complete(const struct restore *restore)
{
    const Pmwal__Status *status = restore->source->status;
    for (size_t i = 0; i < status->n_losses; i++)
        if (leaves_out(restore, status->losses[i]))
            return false;
    return restore->target.kind == TARGET_NONE && !restore->doubt && has_streamed_wal(restore);
}

const char *plan_end_name(const struct restore *restore)
{
    if (restore->call->offsite && restore->timeline == restore->timelines.items)
        return "the end of the off-site copy";
    return plan_is_complete(restore) ? "the last acknowledged commit"
                                     : "the end of the timeline's stored WAL";
}

static struct path describe_target(const struct restore *restore)
{
    const struct target *target = &restore->target;
    switch (target->kind) {
    case TARGET_TIME:
        return path_format("%s", moment_describe(&target->moment).text);
    case TARGET_LSN:
        return path_format("position " LSN_FORMAT, LSN_ARGS(target->lsn));
    case TARGET_NAME:
        return path_format("restore point \"%s\"", target->text);
    case TARGET_XID:
        return path_format("just before transaction %u ends", target->xid);
    default:
        return path_format("%s", plan_end_name(restore));
    }
}

void plan_tell(const struct restore *restore)
{
    const Pmwal__Backup *facts = restore->backup->facts;
    const struct holder *source = restore->source;
    if (restore->doubt && !restore->copy && !restore->call->offsite &&
        restore->target.kind == TARGET_NONE)
        log_message(LEVEL_WARNING, "%s, so commits that it never received may be missing",
                    restore->doubt);
    say_to(restore->out, "Restoring cluster %s to %s.", source->status->system_id,
           describe_target(restore).text);
    say_to(restore->out, "Picked backup %s (%s, PostgreSQL %d, ended %s).", facts->id, facts->kind,
           restore->version, moment_format(facts->end_time_us).text);
    say_to(restore->out,
           "Picked timeline %u, on %s: %s of WAL, from " LSN_FORMAT " to " LSN_FORMAT ".",
           restore->timeline->id, source->label, format_size(restore->end - facts->start_lsn).text,
           LSN_ARGS(facts->start_lsn), LSN_ARGS(restore->end));
}
