/* The requests on backups, and their part of list. */
#include <poll.h>

#include "admin/handlers.h"
#include "admin/offsite_answers.h"
#include "backup/add.h"
#include "backup/expire.h"
#include "backup/files.h"
#include "backup/reach.h"
#include "backup/take.h"
#include "jobs/backups.h"

#define HOLD_BEAT_MS 100
#define ADD_PATIENCE (3 * NS_PER_S)

/* With the daemon down, this process alone has the store, and needs a state only for its lock. */
#define ENV_OF(call)                                                                               \
    (&(struct backup_env){(call)->store, (call)->settings,                                         \
                          (call)->daemon ? &(call)->daemon->backups->state : &BACKUP_STATE_INIT})

static bool send_backup(const struct call *call, const struct known_backup *backup,
                        struct error *err)
{
    Pmwal__Backup message = *backup->record;
    message.id = (char *)backup->id.text;
    message.path = (char *)backup->directory.text;
    message.fault = (char *)backup->fault.message;
    message.fault_hint = (char *)backup->fault.hint;
    message.on_current_history = backup->on_current_history;
    return call_reply(call, REPLY(BACKUP, backup, &message), err);
}

static void expire(const struct call *call)
{
    if (call->daemon)
        backup_job_expire(call->daemon->backups, call->settings);
}

/* The reply is made first, since the rules may take an added backup away again. */
static bool send_new_backup(const struct call *call, const char *id, struct error *err)
{
    AUTO_BACKUP_SET struct backup_set set = {0};
    struct known_backup *backup;
    bool found = backups_examine(ENV_OF(call), &set, err) && backups_find(&set, id, &backup, err);
    expire(call);
    return found && send_backup(call, backup, err);
}

/* This is also how a client that has gone away is noticed. */
static bool send_backup_progress(void *call, Pmwal__BackupProgress *progress, struct error *err)
{
    return call_reply(call, REPLY(BACKUP_PROGRESS, backup_progress, progress), err);
}

bool handle_backup_create(const struct call *call, struct error *err)
{
    struct backup_request request = {.env = ENV_OF(call),
                                     .overrides = &call->daemon->settings->overrides,
                                     .order = call->request->backup_create,
                                     .cancel_fd = call->daemon->backups->cancel_fd,
                                     .report = send_backup_progress,
                                     .context = (void *)call};
    struct short_text id;
    return backup_take(&request, &id, err) && send_new_backup(call, id.text, err);
}

bool handle_backup_add(const struct call *call, struct error *err)
{
    struct short_text id;
    return backup_add(ENV_OF(call), call->request->backup_add, call->daemon ? ADD_PATIENCE : 0, &id,
                      err) &&
           send_new_backup(call, id.text, err);
}

bool handle_backup_list(const struct call *call, struct error *err)
{
    AUTO_BACKUP_SET struct backup_set set = {0};
    if (!backups_examine(ENV_OF(call), &set, err) || !read_through_backups(call, err))
        return false;
    FOR_EACH (backup, &set) {
        if (!send_backup(call, backup, err))
            return false;
    }
    return true;
}

static bool find_backup(const struct call *call, const char *id, struct backup_set *set,
                        struct known_backup **backup, struct error *err)
{
    if (!backups_load(call->settings->archive_dir, set, err))
        return false;
    backups_check_files(call->settings, set);
    return backups_find(set, id, backup, err);
}

bool handle_backup_delete(const struct call *call, struct error *err)
{
    AUTO_BACKUP_SET struct backup_set set = {0};
    struct known_backup *backup;
    if (!find_backup(call, call->request->backup_delete->id, &set, &backup, err) ||
        !backup_delete(ENV_OF(call), backup, err))
        return false;
    expire(call);
    return true;
}

struct sending {
    const struct call *call;
    bool refused; /* it was the receiver that failed */
};

static bool send_piece(void *context, const void *data, size_t size, struct error *err)
{
    struct sending *sending = context;
    sending->refused = !call_send(sending->call, data, size, err);
    return !sending->refused;
}

bool handle_backup_get(const struct call *call, struct error *err)
{
    const Pmwal__BackupName *wanted = call->request->backup_get;
    AUTO_CLOSE int pin = backup_pin(call->settings->archive_dir, wanted->id, err);
    AUTO_BACKUP_SET struct backup_set set = {0};
    struct known_backup *backup;
    struct sending sending = {call};
    if (pin < 0 || !find_backup(call, wanted->id, &set, &backup, err))
        return read_through_after_miss(call, err);
    for (size_t i = 0; i < backup->record->n_files; i++) {
        const Pmwal__BackupFile *file = backup->record->files[i];
        if (strcmp(file->name, wanted->file) != 0)
            continue;
        if (backup_read_file(backup->directory.text, file, send_piece, &sending, err))
            return true;
        /* So that the next restore takes another. */
        if (call->daemon && !sending.refused && err->kind == ERROR_DAMAGE)
            backup_note_damage(call->settings->archive_dir, wanted->id, true);
        return false;
    }
    return fail_as(err, ERROR_ABSENT, "backup %s has no file \"%.100s\"", wanted->id, wanted->file);
}

bool handle_backup_hold(const struct call *call, struct error *err)
{
    AUTO_CLOSE int pin =
        backup_pin(call->settings->archive_dir, call->request->backup_hold->id, err);
    if (pin < 0)
        return read_through_after_miss(call, err);
    while (
        call_reply(call, REPLY(PROGRESS, progress, &(Pmwal__Progress)PMWAL__PROGRESS__INIT), err))
        poll(NULL, 0, HOLD_BEAT_MS);
    return false;
}

bool handle_rehearsed(const struct call *call, struct error *err)
{
    return rehearsals_add(ENV_OF(call), call->request->rehearsed, err);
}

static bool send_span(void *call, Pmwal__Span *span, struct error *err)
{
    return call_reply(call, REPLY(SPAN, span, span), err);
}

bool send_spans(const struct call *call, struct error *err)
{
    AUTO_BACKUP_SET struct backup_set set = {0};
    return backups_examine(ENV_OF(call), &set, err) &&
           backups_each_span(call->store, &set, send_span, (void *)call, err);
}
