/* A backup's files matched its manifest when their digests were taken, so those suffice. */
#include "admin/handlers.h"
#include "backup/files.h"
#include "backup/reach.h"
#include "jobs/backups.h"
#include "store/verify.h"

struct verifier {
    const struct call *call;
    Pmwal__Totals *totals;
    uint64_t files; /* in all, with the archive's */
};

static bool send_finding(const struct call *call, const struct known_backup *backup,
                         const char *file, enum fault fault, const struct error *cause,
                         struct error *err)
{
    Pmwal__Finding finding = PMWAL__FINDING__INIT;
    struct path name = path_format("backups/%s%s%s", backup->id.text, file[0] ? "/" : "", file);
    struct path text = path_format("backup %s: %s", backup->id.text, cause->message);
    finding.file = name.text;
    finding.fault = (char *)fault_names[fault];
    finding.message = text.text;
    return call_reply(call, REPLY(FINDING, finding, &finding), err);
}

static enum fault fault_of(const struct error *cause)
{
    return cause->kind == ERROR_ABSENT   ? FAULT_MISSING
           : cause->kind == ERROR_DAMAGE ? FAULT_DAMAGED
           : cause->kind == ERROR_GAP    ? FAULT_GAP
                                         : FAULT_UNREADABLE;
}

static bool send_file_count(void *context, uint64_t done, uint64_t total, struct error *err)
{
    const struct verifier *verifier = context;
    Pmwal__Progress progress = PMWAL__PROGRESS__INIT;
    (void)done, (void)total;
    progress.done = verifier->totals->files;
    progress.total = verifier->files;
    return call_reply(verifier->call, REPLY(PROGRESS, progress, &progress), err);
}

static bool verify_files(struct verifier *verifier, const struct known_backup *backup,
                         struct error *err)
{
    bool damaged = false;
    bool sound = true;
    for (size_t i = 0; i < backup->record->n_files; i++) {
        const Pmwal__BackupFile *file = backup->record->files[i];
        struct error cause;
        bool stopped;
        bool whole =
            backup_verify_file(backup->directory.text, file,
                               &(struct progress){send_file_count, verifier}, &stopped, &cause);
        verifier->totals->files++;
        verifier->totals->bytes += file->size;
        if (whole)
            continue;
        *err = cause;
        if (stopped ||
            !send_finding(verifier->call, backup, file->name, fault_of(&cause), &cause, err))
            return false;
        sound = false;
        /* Every listing sees a missing file for itself, and sees it come back. */
        damaged |= access(path_format("%s/%s", backup->directory.text, file->name).text, F_OK) == 0;
    }
    /* Only the daemon may write that down. */
    if (verifier->call->daemon && (damaged || sound))
        backup_note_damage(verifier->call->settings->archive_dir, backup->id.text, damaged);
    return true;
}

/* A store too damaged to open has been reported, and its backups' files can still be checked. */
static void check_wal(const struct call *call, struct backup_set *set)
{
    AUTO_STORE struct store *own = NULL;
    struct store_options options = settings_store_options(call->settings, STORE_READ_ONLY);
    struct error ignored;
    FOR_EACH (backup, set) {
        if (!backup->unreadable)
            backup->fault = (struct error){0};
    }
    if (call->store || (set->count > 0 && store_open(&options, &own, &ignored)))
        backups_check_wal(call->store ? call->store : own, set, &ignored);
}

bool verify_backups(const struct call *call, Pmwal__Totals *totals, struct error *err)
{
    AUTO_BACKUP_SET struct backup_set set = {0};
    struct verifier verifier = {call, totals, totals->files};
    if (!backups_load(call->settings->archive_dir, &set, err))
        return false;
    backups_check_files(call->settings, &set);
    check_wal(call, &set);
    FOR_EACH (backup, &set)
        verifier.files += backup->record->n_files;
    FOR_EACH (backup, &set) {
        struct known_backup *parent;
        struct error cause;
        AUTO_CLOSE int pin = backup_pin(call->settings->archive_dir, backup->id.text, &cause);
        if (pin < 0 && cause.kind == ERROR_ABSENT)
            continue; /* it has expired meanwhile */
        if (backup->record->parent[0] &&
            !backups_find(&set, backup->record->parent, &parent, &cause))
            error_set(&backup->fault, ERROR_ABSENT, "the store does not know its parent, %.40s",
                      backup->record->parent);
        if (!verify_files(&verifier, backup, err) ||
            (backup->fault.message[0] &&
             !send_finding(call, backup, "", fault_of(&backup->fault), &backup->fault, err)))
            return false;
    }
    if (call->daemon)
        backup_job_expire(call->daemon->backups, call->settings);
    return true;
}
