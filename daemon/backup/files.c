#include "backup/files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "backup/reach.h"
#include "store/store.h"
#include "util/digest.h"

/* libpq allocates each frame that carries one of these, and a whole chunk would cost a mapping. */
#define PIECE_SIZE (CHUNK_SIZE / 2)
#define REPORT_INTERVAL (100 * NS_PER_MS)

static bool has_size(const char *path, uint64_t size, const Pmwal__BackupFile *file,
                     struct error *err)
{
    return size == file->size ||
           fail_as(err, ERROR_DAMAGE, "\"%s\" has %" PRIu64 " bytes, and should have %" PRIu64,
                   path, size, file->size);
}

static bool has_files(const struct known_backup *backup, struct error *err)
{
    for (size_t i = 0; i < backup->record->n_files; i++) {
        const Pmwal__BackupFile *file = backup->record->files[i];
        struct path path = path_format("%s/%s", backup->directory.text, file->name);
        struct stat status;
        if (stat(path.text, &status) != 0)
            return fail_errno(err, "could not find \"%s\"", path.text);
        if (!has_size(path.text, (uint64_t)status.st_size, file, err))
            return false;
    }
    return true;
}

void backups_check_files(const struct settings *settings, struct backup_set *set)
{
    FOR_EACH (backup, set) {
        struct path moved = path_format("%s/%s", backup_home(settings).text, backup->id.text);
        struct error fault;
        if (backup->unreadable || backup_is_external(backup->record))
            continue;
        if (path_is_missing(backup->directory.text) && access(moved.text, F_OK) == 0)
            backup->directory = moved;
        backup->absent = access(backup->directory.text, X_OK) != 0;
        if (has_files(backup, &fault))
            continue;
        backup->fault = fault;
        error_set_hint(&backup->fault,
                       "%s Or give the backup up with \"pmwal backup delete %s\". Until then its "
                       "WAL stays.",
                       backup->absent ? "Mount its file system, or set backup_dir to where it is."
                                      : "Put the file back.",
                       backup->id.text);
    }
    backups_inherit_faults(set);
}

bool backups_examine(const struct backup_env *env, struct backup_set *set, struct error *err)
{
    if (!backups_load(env->settings->archive_dir, set, err))
        return false;
    if (!store_is_supplied(env->store))
        backups_check_files(env->settings, set);
    return backups_check_wal(env->store, set, err);
}

bool backup_read_file(const char *directory, const Pmwal__BackupFile *file,
                      bool (*take)(void *context, const void *data, size_t size, struct error *err),
                      void *context, struct error *err)
{
    struct path path = path_format("%s/%s", directory, file->name);
    AUTO_CLOSE int fd = file_open(path.text, O_RDONLY | O_NONBLOCK, err);
    uint64_t size, digest = 0;
    if (fd < 0 || !file_size(fd, path.text, &size, err) || !has_size(path.text, size, file, err))
        return false;
    AUTO_FREE char *piece = malloc(PIECE_SIZE);
    if (!piece)
        return fail_memory(err);
    posix_fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    for (uint64_t offset = 0; offset < size; offset += PIECE_SIZE) {
        size_t n = min_u64(PIECE_SIZE, size - offset);
        if (!file_read(fd, path.text, offset, piece, n, err))
            return false;
        digest = digest_add(digest, piece, n);
        if (!take(context, piece, n, err))
            return false;
    }
    return strcmp(backup_digest_text(digest).text, file->digest) == 0 ||
           fail_as(err, ERROR_DAMAGE, "\"%s\" fails its checksum", path.text);
}

struct reading {
    const struct progress *progress;
    uint64_t done;
    uint64_t total;
    int64_t reported;
    bool stopped;
};

static bool report_now_and_then(void *context, const void *data, size_t size, struct error *err)
{
    struct reading *reading = context;
    const struct progress *progress = reading->progress;
    (void)data;
    reading->done += size;
    if (monotonic_ns() - reading->reported < REPORT_INTERVAL)
        return true;
    reading->reported = monotonic_ns();
    reading->stopped = !progress->report(progress->context, reading->done, reading->total, err);
    return !reading->stopped;
}

bool backup_verify_file(const char *directory, const Pmwal__BackupFile *file,
                        const struct progress *progress, bool *stopped, struct error *err)
{
    struct reading reading = {progress, .total = file->size};
    AUTO_CLOSE int fd =
        file_open(path_format("%s/%s", directory, file->name).text, O_RDONLY | O_NONBLOCK, err);
    if (fd >= 0)
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    bool sound = fd >= 0 && backup_read_file(directory, file, report_now_and_then, &reading, err);
    *stopped = reading.stopped;
    return sound;
}

void backup_note_damage(const char *archive_dir, const char *id, bool damaged)
{
    struct path path = backup_record_path(archive_dir, id, DAMAGED);
    struct error err;
    if (damaged != path_is_missing(path.text))
        return;
    AUTO_CLOSE int fd = damaged ? file_open(path.text, O_WRONLY | O_CREAT, &err) : -1;
    if (!(damaged ? fd >= 0 : file_remove(path.text, &err)) ||
        !directory_sync(path_parent(path.text).text, &err))
        log_report(LEVEL_WARNING, &err);
}
