#include "backup/record.h"

#include <fcntl.h>
#include <sys/file.h>

#include "backup/message_file.h"

#define RECORD_MAGIC "PMWALBAK"
#define REHEARSALS_MAGIC "PMWALREH"
#define ID_MAX 32
#define ID_CHARACTERS "0123456789TZ-"

struct path backup_records_directory(const char *archive_dir)
{
    return path_format("%s/pmwal/backups", archive_dir);
}

struct path backup_record_path(const char *archive_dir, const char *id, const char *suffix)
{
    return path_format("%s/%s%s", backup_records_directory(archive_dir).text, id, suffix);
}

struct path backup_home(const struct settings *settings)
{
    return settings->backup_dir[0] ? path_format("%s", settings->backup_dir)
                                   : path_format("%s/backups", settings->archive_dir);
}

struct short_text backup_id_at(time_t when, int tries)
{
    struct short_text id = {""};
    struct tm parts;
    size_t length = strftime(id.text, ID_MAX, "%Y%m%dT%H%M%SZ", gmtime_r(&when, &parts));
    if (tries > 1)
        snprintf(id.text + length, sizeof(id.text) - length, "-%d", tries);
    return id;
}

bool backup_id_is_valid(const char *id)
{
    return id[0] && strlen(id) <= ID_MAX && !id[strspn(id, ID_CHARACTERS)];
}

struct short_text backup_digest_text(uint64_t digest)
{
    struct short_text text;
    snprintf(text.text, sizeof(text.text), "%016" PRIx64, digest);
    return text;
}

char *backup_recorded_path(const struct settings *settings, char *directory)
{
    size_t length = strlen(settings->archive_dir);
    bool inside =
        strncmp(directory, settings->archive_dir, length) == 0 && directory[length] == '/';
    return inside ? directory + length + strspn(directory + length, "/") : directory;
}

struct path backup_record_directory(const char *archive_dir, const Pmwal__Backup *record)
{
    return record->path[0] == '/' ? path_format("%s", record->path)
                                  : path_format("%s/%s", archive_dir, record->path);
}

bool backup_record_write(const char *path, const Pmwal__Backup *record, struct error *err)
{
    return message_file_write(path, RECORD_MAGIC, &record->base, err);
}

/* Its names are used to read and to delete files. */
static bool has_safe_names(const Pmwal__Backup *record)
{
    const char *slash = strrchr(record->path, '/');
    for (size_t i = 0; i < record->n_files; i++) {
        const char *name = record->files[i]->name;
        if (!name[0] || name[0] == '.' || strchr(name, '/') || strlen(name) > NAME_MAX)
            return false;
    }
    return backup_id_is_valid(record->id) && strlen(record->path) < DIRECTORY_MAX &&
           (strcmp(record->kind, KIND_EXTERNAL) == 0 ||
            strcmp(slash ? slash + 1 : record->path, record->id) == 0);
}

bool backup_record_read(const char *path, Pmwal__Backup **record, struct error *err)
{
    ProtobufCMessage *message;
    if (!message_file_read(path, RECORD_MAGIC, &pmwal__backup__descriptor, &message, err))
        return false;
    AUTO_BACKUP_RECORD Pmwal__Backup *read = (Pmwal__Backup *)message;
    if (!has_safe_names(read))
        return fail_as(err, ERROR_DAMAGE, "\"%s\" holds an invalid name", path);
    *record = TAKE(read);
    return true;
}

void backup_record_free(Pmwal__Backup **record)
{
    pmwal__backup__free_unpacked(TAKE(*record), NULL);
}

void backup_set_free(struct backup_set *set)
{
    FOR_EACH (backup, set)
        backup_record_free(&backup->record);
    free(set->items);
    *set = (struct backup_set){0};
}

struct loader {
    const char *archive_dir;
    struct backup_set *set;
};

static bool load_record(void *context, const char *name, struct error *err)
{
    const struct loader *loader = context;
    AUTO_BACKUP_RECORD Pmwal__Backup *record = NULL;
    struct known_backup backup = {0};
    if (!backup_id_is_valid(name))
        return true;
    snprintf(backup.id.text, sizeof(backup.id.text), "%s", name);
    backup.unreadable = !backup_record_read(backup_record_path(loader->archive_dir, name, "").text,
                                            &record, &backup.fault);
    if (backup.unreadable && backup.fault.kind == ERROR_ABSENT)
        return true; /* it was deleted just now */
    if (backup.unreadable) {
        if (backup.fault.kind == ERROR_DAMAGE)
            error_set_hint(&backup.fault,
                           "No WAL is removed meanwhile. \"pmwal backup delete %s\" drops the "
                           "record alone, and \"pmwal backup add\" makes it again.",
                           name);
        if (!(record = pmwal__backup__unpack(NULL, 0, (const uint8_t *)"")))
            return fail_memory(err);
    } else {
        backup.directory = backup_record_directory(loader->archive_dir, record);
    }
    if (!backup.unreadable &&
        access(backup_record_path(loader->archive_dir, name, DAMAGED).text, F_OK) == 0) {
        error_set(&backup.fault, ERROR_DAMAGE,
                  "one of its files has failed its checksum, or could not be read");
        error_set_hint(&backup.fault, "Take another with \"pmwal backup create\", and then delete "
                                      "this one. Or repair its files, and run \"pmwal verify\".");
    }
    backup.record = record;
    if (!array_add(loader->set, backup, err))
        return false;
    record = NULL;
    return true;
}

int backup_record_compare(const Pmwal__Backup *a, const Pmwal__Backup *b)
{
    if (a->end_timeline != b->end_timeline)
        return a->end_timeline < b->end_timeline ? -1 : 1;
    if (a->end_lsn != b->end_lsn)
        return a->end_lsn < b->end_lsn ? -1 : 1;
    return (a->end_time_us > b->end_time_us) - (a->end_time_us < b->end_time_us);
}

static int oldest_first(const void *a, const void *b)
{
    return backup_record_compare(((const struct known_backup *)a)->record,
                                 ((const struct known_backup *)b)->record);
}

void backup_set_sort(struct backup_set *set)
{
    array_sort(set, oldest_first);
}

bool backups_load(const char *archive_dir, struct backup_set *set, struct error *err)
{
    struct path directory = backup_records_directory(archive_dir);
    backup_set_free(set);
    if (path_is_missing(directory.text))
        return true;
    if (!directory_each(directory.text, load_record, &(struct loader){archive_dir, set}, err))
        return false;
    backup_set_sort(set);
    backups_inherit_faults(set);
    return true;
}

static bool fail_unknown(const char *id, struct error *err)
{
    fail_as(err, ERROR_ABSENT, "there is no backup \"%.100s\"", id);
    return with_hint(err, "\"pmwal backup list\" shows the backups.");
}

bool backups_find(const struct backup_set *set, const char *id, struct known_backup **found,
                  struct error *err)
{
    FOR_EACH (backup, set) {
        if (strcmp(backup->id.text, id) == 0) {
            *found = backup;
            return true;
        }
    }
    return fail_unknown(id, err);
}

/* A parent comes before its children. */
void backups_inherit_faults(struct backup_set *set)
{
    FOR_EACH (backup, set) {
        const char *id = backup->record->parent;
        struct known_backup *parent;
        struct error absence;
        if (!id[0] || backup->fault.message[0])
            continue;
        if (!backups_find(set, id, &parent, &absence))
            backup->fault = absence;
        else if (parent->fault.message[0])
            backup->fault = parent->fault;
        else
            continue;
        error_add_context(&backup->fault, "it builds on backup %.40s", id);
    }
}

int backup_pin(const char *archive_dir, const char *id, struct error *err)
{
    struct path path = backup_record_path(archive_dir, id, "");
    int fd = backup_id_is_valid(id) ? file_open(path.text, O_RDONLY, err) : -1;
    if (fd < 0) {
        if (!backup_id_is_valid(id) || err->kind == ERROR_ABSENT)
            fail_unknown(id, err);
        return -1;
    }
    bool locked = flock(fd, LOCK_SH | LOCK_NB) == 0;
    if (locked && !path_is_missing(path.text))
        return fd;
    /* Only a deletion takes the lock exclusively. */
    if (locked || errno == EWOULDBLOCK)
        fail_unknown(id, err);
    else
        error_set_errno(err, "could not lock \"%s\"", path.text);
    close(fd);
    return -1;
}

static struct path rehearsals_path(const char *archive_dir)
{
    return path_format("%s/pmwal/rehearsals", archive_dir);
}

bool rehearsals_read(const char *archive_dir, Pmwal__Backups **rehearsals, struct error *err)
{
    ProtobufCMessage *message;
    if (!message_file_read(rehearsals_path(archive_dir).text, REHEARSALS_MAGIC,
                           &pmwal__backups__descriptor, &message, err))
        return false;
    *rehearsals = (Pmwal__Backups *)message;
    return true;
}

void rehearsals_free(Pmwal__Backups **rehearsals)
{
    pmwal__backups__free_unpacked(TAKE(*rehearsals), NULL);
}

bool rehearsals_add(const struct backup_env *env, const Pmwal__Rehearsal *rehearsal,
                    struct error *err)
{
    const char *archive_dir = env->settings->archive_dir;
    CLEANUP(rehearsals_free) Pmwal__Backups *before = NULL;
    Pmwal__Backups after = PMWAL__BACKUPS__INIT;
    Pmwal__Rehearsal last = *rehearsal;
    struct path message = path_format("%.800s", rehearsal->message);
    struct path backup = path_format("%.*s", ID_MAX, rehearsal->backup);
    last.base.n_unknown_fields = 0;
    last.message = message.text;
    last.backup = backup.text;
    last.time = time(NULL);
    after.last_rehearsal = &last;
    HOLD_RECORDS(env->state, wrlock);
    if (last.succeeded)
        after.last_good_rehearsal_time = last.time;
    else if (rehearsals_read(archive_dir, &before, err))
        after.last_good_rehearsal_time = before->last_good_rehearsal_time;
    return message_file_write(rehearsals_path(archive_dir).text, REHEARSALS_MAGIC, &after.base,
                              err);
}
