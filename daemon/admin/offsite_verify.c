/* Downloads all that a remote's heads name, and checks it. */
#include "admin/offsite_answers.h"
#include "backup/files.h"
#include "store/verify.h"

struct verifier {
    const struct call *call;
    Pmwal__Totals totals;
    uint64_t files; /* in all */
};

static bool send_finding(const struct verifier *verifier, const char *file, enum fault fault,
                         const struct error *cause, struct error *err)
{
    Pmwal__Finding finding = PMWAL__FINDING__INIT;
    finding.file = (char *)file;
    finding.fault = (char *)fault_names[fault];
    finding.message = (char *)cause->message;
    return call_reply(verifier->call, REPLY(FINDING, finding, &finding), err);
}

/* An outage says nothing of the file, and ends the check. */
static bool count_file(struct verifier *verifier, const char *file, bool sound, struct error *err)
{
    Pmwal__Progress progress = PMWAL__PROGRESS__INIT;
    struct error cause = sound ? (struct error){0} : *err;
    enum fault fault = strstr(cause.message, "is missing") ? FAULT_MISSING : FAULT_DAMAGED;
    progress.done = ++verifier->totals.files;
    progress.total = verifier->files;
    return (sound ||
            (cause.kind == ERROR_DAMAGE && send_finding(verifier, file, fault, &cause, err))) &&
           call_reply(verifier->call, REPLY(PROGRESS, progress, &progress), err);
}

static bool discard(void *context, const void *data, size_t size, struct error *err)
{
    (void)context, (void)data, (void)size, (void)err;
    return true;
}

static bool verify_backup(struct verifier *verifier, const struct offsite_view *view,
                          const struct known_backup *backup, struct error *err)
{
    const char *id = backup->id.text;
    struct error fault = backup->fault;
    for (size_t i = 0; i < backup->record->n_files; i++) {
        const Pmwal__BackupFile *file = backup->record->files[i];
        bool sound = offsite_view_read_backup(view, id, file->name, discard, NULL, err);
        verifier->totals.bytes += file->size;
        if (!count_file(verifier, offsite_backup_object(backup->record, file).text, sound, err))
            return false;
    }
    error_add_context(&fault, "backup %s", id);
    return !*backup->fault.message ||
           send_finding(verifier, path_format("backups/%s", id).text, FAULT_GAP, &fault, err);
}

static bool verify_ranges(const struct verifier *verifier, struct error *err)
{
    AUTO_INVENTORY struct inventory inventory = {0};
    if (!store_inventory(verifier->call->store, INVENTORY_LISTED, &inventory, err))
        return false;
    FOR_EACH (loss, &inventory.losses) {
        struct wal_name first =
            wal_name_at(&inventory.cluster, loss->timeline, loss->from, WAL_SEGMENT);
        struct error text;
        if (!loss_is_reported(loss) || loss->kind == LOSS_ABANDONED)
            continue;
        loss_explain(loss, &inventory.cluster, &text);
        if (!send_finding(verifier, wal_name_format(first).text,
                          loss->kind == LOSS_GAP ? FAULT_GAP : FAULT_DAMAGED, &text, err))
            return false;
    }
    return true;
}

bool verify_view(struct offsite_view *view, const struct call *call, struct error *err)
{
    const struct combination *combination = &view->combination;
    struct verifier verifier = {call, PMWAL__TOTALS__INIT, combination->copies.count};
    AUTO_BACKUP_SET struct backup_set backups = {0};
    if (!backups_examine(&(struct backup_env){call->store, call->settings}, &backups, err))
        return false;
    FOR_EACH (backup, &backups)
        verifier.files += backup->record->n_files;
    FOR_EACH (warning, &combination->warnings)
        if (warning->kind == ERROR_DAMAGE &&
            !send_finding(&verifier, HEADS_DIRECTORY, FAULT_DAMAGED, warning, err))
            return false;
    FOR_EACH (copy, &combination->copies) {
        verifier.totals.bytes += offsite_file_size(copy->file);
        if (!count_file(&verifier, copy->file->name, supply_verify(view->supply, copy, err), err))
            return false;
    }
    FOR_EACH (backup, &backups)
        if (!verify_backup(&verifier, view, backup, err))
            return false;
    return verify_ranges(&verifier, err) &&
           call_reply(call, REPLY(TOTALS, totals, &verifier.totals), err);
}
