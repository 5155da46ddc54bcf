/* 1. make the directory            a crash here leaves it empty
 * 2. write the unfinished record   after a crash from here on, backups_expire removes the files
 * 3. copy, verify and sync
 * 4. wait for the WAL
 * 5. write the record              from here on the backup counts
 * 6. remove the unfinished record */
#include <fcntl.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "backup/expire.h"
#include "backup/files.h"
#include "backup/internal.h"
#include "backup/reach.h"
#include "base/text.h"
#include "store/store.h"
#include "util/mount.h"
#include "util/thread.h"

#define REPORT_INTERVAL (100 * NS_PER_MS)
#define WAL_POLL_MS 10
#define WAL_TIMEOUTS 6
#define ID_TRIES 1000

static void taking_free(struct taking **taking)
{
    if (!*taking)
        return;
    backup_source_free(&(*taking)->source);
    inspection_free(&(*taking)->inspection);
    free((*taking)->files.items);
    free((*taking)->record.files);
    free(*taking);
}

bool taking_goes_on(struct taking *taking, const char *phase, struct error *err)
{
    const struct backup_request *request = taking->request;
    if (strcmp(phase, taking->progress.phase) == 0 &&
        monotonic_ns() - taking->reported < REPORT_INTERVAL)
        return true;
    taking->progress.phase = (char *)phase;
    taking->reported = monotonic_ns();
    if (poll(&(struct pollfd){request->cancel_fd, POLLIN, 0}, 1, 0) > 0)
        return fail(err, "the daemon is stopping");
    return request->report(request->context, &taking->progress, err);
}

bool taking_notice(struct taking *taking, struct error *err, const char *format, ...)
{
    Pmwal__BackupProgress progress = taking->progress;
    char text[sizeof(err->message)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    progress.notice = text;
    log_message(LEVEL_WARNING, "backup: %s", text);
    return taking->request->report(taking->request->context, &progress, err);
}

static bool skip_file(void *context, const struct manifest_file *file, struct error *err)
{
    (void)context, (void)file, (void)err;
    return true;
}

/* Leaves the parent empty if there is none to build on. */
static bool choose_parent(struct taking *taking, struct short_text *parent, int *pin,
                          struct error *err)
{
    AUTO_BACKUP_SET struct backup_set set = {0};
    const struct known_backup *newest = NULL;
    if (!backups_examine(taking->env, &set, err))
        return false;
    FOR_EACH (backup, &set) {
        if (backup_is_good(backup) && !backup_is_external(backup->record))
            newest = backup;
    }
    if (!newest)
        return taking_notice(taking, err, "there is no backup to build on, so this is a full one");
    struct manifest_end end;
    *parent = newest->id;
    taking->parent_manifest = path_format("%s/" MANIFEST_NAME, newest->directory.text);
    if ((*pin = backup_pin(taking->env->settings->archive_dir, parent->text, err)) < 0)
        return false;
    return manifest_read(taking->parent_manifest.text, skip_file, NULL, &end, err) ||
           with_hint(err, "Take a full backup.");
}

static bool check_home(const struct taking *taking, const char *home, struct error *err)
{
    const struct settings *settings = taking->env->settings;
    struct path own = path_format("%s/pmwal/", settings->archive_dir);
    if (strlen(home) + sizeof(taking->id) >= DIRECTORY_MAX)
        fail(err, "the path of backup_dir is too long");
    else if (starts_with(path_format("%s/", home).text, own.text))
        fail(err, "backup_dir \"%s\" lies among the store's own files", home);
    else if (!directory_create(home, err))
        error_add_context(err, "could not use backup_dir");
    else if (path_is_volatile(home) && settings->persist != PERSIST_EMULATE)
        fail(err, "backup_dir \"%s\" lives in RAM, and would not survive a power cut", home);
    else
        return check_room(taking, home, NULL, err);
    return with_hint(
        err, "Set backup_dir to a directory on disk that the daemon's user can write, and reload.");
}

static bool make_directory(struct taking *taking, struct error *err)
{
    const char *archive_dir = taking->env->settings->archive_dir;
    struct path home = backup_home(taking->env->settings);
    if (!check_home(taking, home.text, err) ||
        !directory_create(backup_records_directory(archive_dir).text, err))
        return false;
    for (int tries = 1; tries <= ID_TRIES; tries++) {
        const char *id = taking->id.text;
        taking->id = backup_id_at(taking->record.start_time, tries);
        taking->directory = path_format("%s/%s", home.text, id);
        if (!path_is_missing(backup_record_path(archive_dir, id, "").text) ||
            !path_is_missing(backup_record_path(archive_dir, id, UNFINISHED).text))
            continue;
        if (mkdir(taking->directory.text, 0750) == 0)
            return directory_sync(home.text, err);
        if (errno != EEXIST)
            break;
    }
    return fail_errno(err, "could not create directory \"%s\"", taking->directory.text);
}

/* The descriptor's flock tells that the backup is under way. */
static bool begin(struct taking *taking, int *fd, struct error *err)
{
    const struct settings *settings = taking->env->settings;
    HOLD_RECORDS(taking->env->state, wrlock);
    struct path path = backup_record_path(settings->archive_dir, taking->id.text, UNFINISHED);
    taking->record.id = taking->id.text;
    taking->record.store = (char *)settings->archive_dir;
    taking->record.path = backup_recorded_path(settings, taking->directory.text);
    return backup_record_write(path.text, &taking->record, err) &&
           (*fd = file_open(path.text, O_RDWR, err)) >= 0 &&
           file_lock(*fd, "backup", path.text, err);
}

/* The longer the copy took, the longer it is worth waiting. WAL that arrives is a sign of life. */
static bool await_wal(struct taking *taking, int64_t began, struct error *err)
{
    const struct backup_env *env = taking->env;
    int64_t patience =
        (int64_t)max_u64(WAL_TIMEOUTS * env->settings->primary_timeout, monotonic_ns() - began);
    int64_t deadline = 0;
    struct store_wal_end end, before = {0, UINT64_MAX};
    struct error lack;
    while (!backup_has_wal(env->store, &taking->record, &lack)) {
        if (!store_flushed_end(env->store, &end, err))
            return false;
        deadline = end.end != before.end ? monotonic_ns() + patience : deadline;
        before = end;
        if (lack.kind != ERROR_ABSENT || monotonic_ns() > deadline) {
            fail(err, "%s", lack.message);
            return with_hint(err, env->settings->stream
                                      ? "\"pmwal status\" tells why WAL is not arriving."
                                      : "Check archive_command. A backup from a standby also "
                                        "needs archive_timeout on the primary.");
        }
        if (!taking_goes_on(taking, "waiting for WAL", err))
            return false;
        poll(NULL, 0, WAL_POLL_MS);
    }
    return true;
}

static bool list_files(struct taking *taking, struct error *err)
{
    Pmwal__Backup *record = &taking->record;
    if (!(record->files = calloc(taking->files.count, sizeof(Pmwal__BackupFile *))))
        return fail_memory(err);
    FOR_EACH (file, &taking->files) {
        file->message.name = file->name;
        file->message.digest = file->digest.text;
        file->message.tablespace_location = file->location.text;
        record->files[record->n_files++] = &file->message;
        record->stored_bytes += file->message.size;
        record->restored_bytes += file->message.restored_bytes;
    }
    return true;
}

/* Pruning has kept the WAL since taking_from was set, and the record then takes over. */
static bool record_backup(struct taking *taking, struct error *err)
{
    const struct backup_env *env = taking->env;
    if (!backup_prove(env->store, &taking->record, &taking->control, err) ||
        !list_files(taking, err) ||
        !backup_record_write(path_format("%s/" RECORD_COPY, taking->directory.text).text,
                             &taking->record, err))
        return false;
    struct path path = backup_record_path(env->settings->archive_dir, taking->id.text, "");
    struct error ignored;
    HOLD_RECORDS(env->state, wrlock);
    if (backup_record_write(path.text, &taking->record, err))
        return true;
    /* It may be there, though not durably, and the files are about to go. */
    file_remove(path.text, &ignored);
    return false;
}

static bool fill_directory(struct taking *taking, struct error *err)
{
    const char *archive_dir = taking->env->settings->archive_dir;
    int64_t began = monotonic_ns();
    AUTO_CLOSE int unfinished = -1;
    struct error leftover;
    log_message(LEVEL_INFO, "taking %s backup %s from %s", taking->record.kind, taking->id.text,
                taking->source.name.text);
    bool taken = begin(taking, &unfinished, err) && copy_files(taking, err) &&
                 await_wal(taking, began, err) && record_backup(taking, err);
    if (!taken && err->kind == ERROR_DAMAGE && !err->hint[0])
        error_set_hint(err, "It was damaged on its way to the disk. Try again, and if that fails "
                            "too, check the network and backup_dir's device.");
    if (!backup_discard(archive_dir, taking->id.text, taken ? NULL : taking->directory.text,
                        &leftover))
        log_report(LEVEL_WARNING, &leftover);
    if (taken)
        log_message(LEVEL_INFO, "backup %s is complete: %s in %s, after %s", taking->id.text,
                    format_size(taking->record.restored_bytes).text,
                    format_size(taking->record.stored_bytes).text,
                    format_duration(monotonic_ns() - began).text);
    else
        log_message(LEVEL_INFO, "backup %s was given up", taking->id.text);
    return taken;
}

static bool take(struct taking *taking, struct error *err)
{
    const struct backup_request *request = taking->request;
    const Pmwal__BackupOrder *order = request->order;
    const struct server_facts *facts = &taking->source.facts;
    bool from_client = order->bindir[0];
    struct short_text parent = {""};
    AUTO_CLOSE int parent_pin = -1;
    taking->record.start_time = time(NULL);
    if (!backup_source_find(taking->env, request->overrides, order, request->cancel_fd,
                            &taking->source, err) ||
        !basebackup_find(backup_source_version(&taking->source),
                         from_client ? order->bindir : taking->env->settings->backup_bindir,
                         from_client, &taking->program, err) ||
        (order->incremental && !choose_parent(taking, &parent, &parent_pin, err)))
        return false;
    /* A primary starts the backup with a new checkpoint, and a standby with an old one. */
    if (!facts->standby)
        taking->env->state->taking_from = facts->end;
    struct short_text system_id = format_number(facts->cluster.system_id);
    taking->record.system_id = system_id.text;
    taking->record.parent = parent.text;
    taking->record.kind = parent.text[0] ? KIND_INCREMENTAL : KIND_FULL;
    return make_directory(taking, err) && fill_directory(taking, err);
}

/* The lock waits for any pruning that does not know of this backup. */
static bool take_turn(struct backup_state *state, struct error *err)
{
    HOLD_RECORDS(state, wrlock);
    if (state->taking) {
        fail_as(err, ERROR_CONFLICT, "another backup is being taken");
        return with_hint(err, "Wait for it to end. \"pmwal status\" shows when it has.");
    }
    state->taking_from = 0;
    state->taking = true;
    return true;
}

bool backup_take(const struct backup_request *request, struct short_text *id, struct error *err)
{
    CLEANUP(taking_free) struct taking *taking = calloc(1, sizeof(*taking));
    if (!taking)
        return fail_memory(err);
    taking->request = request;
    taking->env = request->env;
    pmwal__backup__init(&taking->record);
    pmwal__backup_progress__init(&taking->progress);
    if (!take_turn(request->env->state, err))
        return false;
    thread_run_in_background();
    bool taken = take(taking, err);
    request->env->state->taking = false;
    *id = taking->id;
    return taken;
}
