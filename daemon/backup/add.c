#include "backup/add.h"

#include <poll.h>

#include "backup/expire.h"
#include "backup/reach.h"
#include "store/store.h"

#define WAL_POLL_MS 20

static bool is_in_home(const struct settings *settings, const char *directory)
{
    AUTO_FREE char *home = realpath(backup_home(settings).text, NULL);
    AUTO_FREE char *parent = realpath(path_parent(directory).text, NULL);
    return home && parent && strcmp(home, parent) == 0;
}

/* The client has held the files against the manifest. Restore and verify check the digests. */
static bool read_own_record(const struct settings *settings, const Pmwal__Backup *examined,
                            Pmwal__Backup **own, struct error *err)
{
    struct path copy = path_format("%s/" RECORD_COPY, examined->path);
    if (!is_in_home(settings, examined->path) || path_is_missing(copy.text))
        return true;
    if (!backup_record_read(copy.text, own, err))
        return false;
    if (strcmp(strrchr(examined->path, '/') + 1, (*own)->id) == 0 &&
        (*own)->start_lsn == examined->start_lsn)
        return true;
    fail(err, "it holds the record of backup %s", (*own)->id);
    return with_hint(err, "Give the directory that name again.");
}

static bool check_is_new(const struct backup_set *set, const Pmwal__Backup *record,
                         struct error *err)
{
    struct known_backup *parent;
    FOR_EACH (known, set) {
        if (strcmp(known->id.text, record->id) == 0 ||
            (strcmp(known->directory.text, record->path) == 0 &&
             known->record->start_lsn == record->start_lsn)) {
            fail_as(err, ERROR_CONFLICT, "the store knows it already, as backup %s",
                    known->id.text);
            return with_hint(err, "\"pmwal backup list\" shows it.");
        }
    }
    if (!record->parent[0] || backups_find(set, record->parent, &parent, err))
        return true;
    fail(err, "it builds on backup %.40s, which the store does not know", record->parent);
    return with_hint(err, "Add that one first.");
}

/* Another tool's incremental backup names its parent only by where that starts. */
static bool link_parent(struct backup_set *set, Pmwal__Backup *record, struct error *err)
{
    if (record->parent[0] || record->parent_lsn == 0)
        return true;
    FOR_EACH (known, set) {
        if (known->record->start_lsn == record->parent_lsn &&
            known->record->start_timeline == record->parent_timeline) {
            record->parent = known->id.text;
            return true;
        }
    }
    fail(err,
         "it is incremental, and the store knows no backup that starts at " LSN_FORMAT
         " on timeline %u, as its parent does",
         LSN_ARGS(record->parent_lsn), record->parent_timeline);
    return with_hint(err,
                     "Add the backups that it builds on first, beginning with the full one. Or "
                     "add what pg_combinebackup makes of them all.");
}

static struct short_text unused_id(const char *archive_dir, time_t when)
{
    for (int tries = 1;; tries++) {
        struct short_text id = backup_id_at(when, tries);
        if (access(backup_record_path(archive_dir, id.text, "").text, F_OK) != 0 &&
            access(backup_record_path(archive_dir, id.text, UNFINISHED).text, F_OK) != 0)
            return id;
    }
}

static bool check_wal(const struct backup_env *env, const Pmwal__BackupAddition *addition,
                      struct error *err)
{
    struct control_file control = {.known = addition->control.len == sizeof(control.bytes)};
    if (control.known)
        memcpy(control.bytes, addition->control.data, sizeof(control.bytes));
    if (!backup_is_of_cluster(env->store, &control, err))
        return false;
    if (!backup_has_wal(env->store, addition->backup, err))
        return with_hint(err, "Wait for that WAL, supply it with \"pmwal archive-push\", or take a "
                              "new backup.");
    return backup_prove(env->store, addition->backup, &control, err);
}

/* The backup may have ended a moment ago. */
static void await_wal(const struct backup_env *env, const Pmwal__Backup *backup, int64_t patience)
{
    struct error lack;
    for (int64_t deadline = monotonic_ns() + patience; !backup_has_wal(env->store, backup, &lack) &&
                                                       lack.kind == ERROR_ABSENT &&
                                                       monotonic_ns() < deadline;)
        poll(NULL, 0, WAL_POLL_MS);
}

static bool is_plausible(const Pmwal__Backup *backup)
{
    static const int64_t year_10000 = 253402300800;
    return backup && backup->path[0] == '/' && strlen(backup->path) < DIRECTORY_MAX &&
           backup->start_lsn != 0 && backup->start_lsn <= backup->checkpoint_lsn &&
           backup->checkpoint_lsn < backup->end_lsn && backup->end_timeline != 0 &&
           backup->start_time >= 0 && backup->start_time < year_10000;
}

bool backup_add(const struct backup_env *env, const Pmwal__BackupAddition *addition,
                int64_t patience, struct short_text *id, struct error *err)
{
    const char *archive_dir = env->settings->archive_dir;
    AUTO_BACKUP_RECORD Pmwal__Backup *own = NULL;
    AUTO_BACKUP_SET struct backup_set set = {0};
    if (!is_plausible(addition->backup))
        return fail(err, "its description is invalid");
    if (!read_own_record(env->settings, addition->backup, &own, err) ||
        !directory_create(backup_records_directory(archive_dir).text, err))
        return false;
    await_wal(env, addition->backup, patience);

    /* No pruning may come between the look at the WAL and the record. */
    HOLD_RECORDS(env->state, wrlock);
    Pmwal__Backup record = own ? *own : *addition->backup;
    struct short_text system_id = format_number(store_cluster(env->store).system_id);
    struct path directory = path_format("%s/%s", backup_home(env->settings).text, record.id);
    *id = unused_id(archive_dir, record.start_time);
    if (own) {
        snprintf(id->text, sizeof(id->text), "%s", own->id);
        record.path = backup_recorded_path(env->settings, directory.text);
    } else {
        record.kind = KIND_EXTERNAL;
        record.parent = record.fault = "";
        record.n_files = 0;
    }
    record.id = id->text;
    record.system_id = system_id.text;
    /* Two stores may share a backup_dir, and the files stay those of the one that took them. */
    if (!own || !backup_is_anothers(archive_dir, own))
        record.store = (char *)archive_dir;
    /* A deletion that was cut short would go on with the files. */
    return backups_load(archive_dir, &set, err) && check_is_new(&set, &record, err) &&
           link_parent(&set, &record, err) && check_wal(env, addition, err) &&
           file_remove(backup_record_path(archive_dir, id->text, UNFINISHED).text, err) &&
           backup_record_write(backup_record_path(archive_dir, id->text, "").text, &record, err);
}
