#include "backup/expire.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/text.h"

/* The good backups that are newer than some backup. */
struct successors {
    int count;
    bool cover_window; /* one of them ended before recovery_window began */
};

static bool meet_rules(struct successors successors, const struct settings *settings)
{
    return backup_rules_are_set(settings) && successors.count >= settings->retain_backups &&
           (settings->recovery_window == 0 || successors.cover_window);
}

static void add_successor(struct successors *successors, bool before_window)
{
    successors->count++;
    successors->cover_window |= before_window;
}

/* pmwal cannot see whether an external backup is still there, so none displaces one of its own. */
bool backups_apply_rules(struct backup_set *set, const struct settings *settings, time_t now)
{
    int64_t window_start = now - (settings->recovery_window + NS_PER_S - 1) / NS_PER_S;
    struct successors all = {0}, own = {0};
    /* An unreadable record may be that of any backup's child. It comes first. */
    if (set->count > 0 && set->items[0].unreadable)
        return false;
    for (size_t i = set->count; i-- > 0;) {
        struct known_backup *backup = &set->items[i];
        bool before_window = backup->record->end_time <= window_start;
        backup->expired = meet_rules(backup_is_external(backup->record) ? all : own, settings) &&
                          (settings->recovery_window == 0 || before_window) && !backup->absent;
        for (size_t child = i + 1; child < set->count; child++)
            if (!set->items[child].expired &&
                strcmp(set->items[child].record->parent, backup->id.text) == 0)
                backup->expired = false;
        if (backup_is_good(backup))
            add_successor(&all, before_window);
        if (backup_is_good(backup) && !backup_is_external(backup->record))
            add_successor(&own, before_window);
    }
    return meet_rules(all, settings);
}

static bool remove_directory(const char *directory, struct error *err)
{
    if (path_is_missing(directory))
        return true;
    /* This first, so that a part of a backup cannot be added again. */
    if (!file_remove(path_format("%s/" RECORD_COPY, directory).text, err) ||
        !directory_clear(directory, err))
        return false;
    /* A directory that somebody has put inside is theirs. */
    if (rmdir(directory) != 0 && errno != ENOTEMPTY && errno != ENOENT)
        return fail_errno(err, "could not remove \"%s\"", directory);
    return directory_sync(path_parent(directory).text, err);
}

bool backup_discard(const char *archive_dir, const char *id, const char *directory,
                    struct error *err)
{
    return (!directory || remove_directory(directory, err)) &&
           file_remove(backup_record_path(archive_dir, id, DAMAGED).text, err) &&
           file_remove(backup_record_path(archive_dir, id, UNFINISHED).text, err);
}

bool backup_is_anothers(const char *archive_dir, const Pmwal__Backup *record)
{
    struct stat ours, theirs;
    if (stat(backup_records_directory(record->store).text, &theirs) != 0)
        return errno != ENOENT;
    if (stat(backup_records_directory(archive_dir).text, &ours) == 0 &&
        ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino)
        return false;
    return !path_is_missing(backup_record_path(record->store, record->id, "").text) ||
           !path_is_missing(backup_record_path(record->store, record->id, UNFINISHED).text);
}

/* A copy of a store has the original's records, and must leave it the files that lie outside. The
 * record's path does not tell that: it may lead through a link, or the files may have moved. */
static bool owns_files(const char *archive_dir, const Pmwal__Backup *record, const char *directory)
{
    if (!record->path[0] || backup_is_external(record))
        return false;
    struct path store = path_format("%s/", path_resolved(archive_dir).text);
    return starts_with(path_resolved(directory).text, store.text) ||
           !backup_is_anothers(archive_dir, record);
}

/* 1. rename the record    from here on it does not count, and its WAL may go
 * 2. remove the files     after a crash, backups_expire goes on
 * 3. remove the record */
static bool mark_unfinished(const struct backup_env *env, const char *id, int fd, struct error *err)
{
    const char *archive_dir = env->settings->archive_dir;
    AUTO_BACKUP_SET struct backup_set set = {0};
    struct known_backup *backup;
    HOLD_RECORDS(env->state, wrlock);
    if (!backups_load(archive_dir, &set, err) || !backups_find(&set, id, &backup, err))
        return false;
    FOR_EACH (child, &set) {
        if (backup->unreadable || strcmp(child->record->parent, id) != 0)
            continue;
        fail_as(err, ERROR_CONFLICT, "backup %s builds on backup %s", child->id.text, id);
        return with_hint(err, "Delete that one first.");
    }
    if (flock(fd, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK)
            return fail_errno(err, "could not lock the record of backup %s", id);
        fail_as(err, ERROR_CONFLICT, "backup %s is in use", id);
        return with_hint(err, "A restore, a verification or an incremental backup is reading it. "
                              "Try again when that has ended.");
    }
    return file_rename(backup_record_path(archive_dir, id, "").text,
                       backup_record_path(archive_dir, id, UNFINISHED).text, err);
}

bool backup_delete(const struct backup_env *env, const struct known_backup *backup,
                   struct error *err)
{
    const char *archive_dir = env->settings->archive_dir;
    const char *id = backup->id.text;
    /* NFS takes an exclusive flock only from a writer. */
    AUTO_CLOSE int fd = file_open(backup_record_path(archive_dir, id, "").text, O_RDWR, err);
    const char *directory = backup->directory.text;
    return fd >= 0 && mark_unfinished(env, id, fd, err) &&
           backup_discard(archive_dir, id,
                          owns_files(archive_dir, backup->record, directory) ? directory : NULL,
                          err);
}

/* Under the lock, since a new backup takes its flock only after it has written the record. */
static int claim_unfinished(const struct backup_env *env, const char *path)
{
    struct error ignored;
    HOLD_RECORDS(env->state, rdlock);
    int fd = file_open(path, O_RDWR, &ignored);
    if (fd < 0 || (flock(fd, LOCK_EX | LOCK_NB) == 0 && !path_is_missing(path)))
        return fd;
    close(fd);
    return -1;
}

static bool clear_unfinished(void *context, const char *name, struct error *err)
{
    const struct backup_env *env = context;
    const char *archive_dir = env->settings->archive_dir;
    struct path id = path_format("%.*s", (int)strcspn(name, "."), name);
    if (strcmp(name + strlen(id.text), UNFINISHED) != 0)
        return true;
    struct path path = backup_record_path(archive_dir, id.text, UNFINISHED);
    AUTO_BACKUP_RECORD Pmwal__Backup *record = NULL;
    AUTO_CLOSE int fd = claim_unfinished(env, path.text);
    if (fd < 0)
        return true;
    /* A crash may have come just after the backup began to count. */
    bool with_files =
        path_is_missing(backup_record_path(archive_dir, id.text, "").text) &&
        backup_record_read(path.text, &record, err) &&
        owns_files(archive_dir, record, backup_record_directory(archive_dir, record).text);
    if (!with_files)
        return file_remove(path.text, err);
    log_message(LEVEL_INFO, "removing what is left of backup %s", id.text);
    return backup_discard(archive_dir, id.text, backup_record_directory(archive_dir, record).text,
                          err);
}

bool backups_expire(const struct backup_env *env, struct backup_set *set, struct error *err)
{
    struct path records = backup_records_directory(env->settings->archive_dir);
    env->state->rules_are_met = backups_apply_rules(set, env->settings, time(NULL));
    for (size_t i = set->count; i-- > 0;) {
        const struct known_backup *backup = &set->items[i];
        bool unsent =
            env->settings->offsite[0] && backup->record->start_lsn >= env->state->unsent_from;
        if (!backup->expired || unsent)
            continue;
        if (backup_delete(env, backup, err))
            log_message(LEVEL_INFO, "backup %s has expired", backup->id.text);
        else if (err->kind != ERROR_CONFLICT && err->kind != ERROR_ABSENT)
            return with_context(err, "could not delete backup %s", backup->id.text);
    }
    return path_is_missing(records.text) ||
           directory_each(records.text, clear_unfinished, (void *)env, err);
}

bool backups_oldest_needed(const struct backup_env *env, lsn_t *needed, struct error *err)
{
    AUTO_BACKUP_SET struct backup_set set = {0};
    *needed = env->state && env->state->taking ? env->state->taking_from : UINT64_MAX;
    if (!backups_load(env->settings->archive_dir, &set, err))
        return false;
    FOR_EACH (backup, &set)
        *needed = min_u64(*needed, backup->record->start_lsn);
    return true;
}
