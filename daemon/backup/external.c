#include "backup/external.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "backup/inspect.h"
#include "backup/record.h"

#define LABEL_MAX (16 * KIB)

/* The file was the last that the tool wrote, or is all that there is to go by. */
static bool set_times(const char *path, Pmwal__Backup *backup, struct error *err)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return fail_errno(err, "could not examine \"%s\"", path);
    backup->start_time = status.st_mtim.tv_sec;
    backup->end_time = status.st_mtim.tv_sec + 1;
    backup->end_time_us = status.st_mtim.tv_sec * 1000000 + status.st_mtim.tv_nsec / NS_PER_US;
    return true;
}

/* Reads the start of a file, to whose name a tool may have added a codec's suffix. */
static bool read_start(const char *name, void *data, size_t size, size_t *got, struct path *path,
                       struct error *err)
{
    for (enum codec codec = 0; codec < CODEC_COUNT; codec++) {
        *path = path_format("%s%s", name, codec_suffix(codec));
        AUTO_CLOSE int fd = file_open(path->text, O_RDONLY | O_NONBLOCK, err);
        AUTO_DECOMPRESSOR struct decompressor *reader = NULL;
        if (fd >= 0 || err->kind != ERROR_ABSENT)
            return fd >= 0 && decompressor_open(codec, fd, path->text, &reader, err) &&
                   decompressor_read(reader, data, size, got, err);
    }
    return false;
}

static bool read_label(const char *name, Pmwal__Backup *backup, struct error *err)
{
    char text[LABEL_MAX + 1] = "";
    struct path path;
    size_t got;
    return read_start(name, text, LABEL_MAX, &got, &path, err) && label_parse(text, backup, err) &&
           set_times(path.text, backup, err);
}

struct plain_backup {
    const char *directory;
    Pmwal__Backup *backup;
    char *chunk;
};

static bool check_file(void *context, const struct manifest_file *file, struct error *err)
{
    const struct plain_backup *plain = context;
    struct path path = path_format("%s/%s", plain->directory, file->path);
    AUTO_CHECKSUM struct file_checksum checksum = {0};
    AUTO_CLOSE int fd = file_open(path.text, O_RDONLY | O_NONBLOCK, err);
    uint64_t size;
    if (fd < 0 || !file_size(fd, path.text, &size, err) ||
        !checksum_start(&checksum, file->algorithm, err))
        return false;
    for (uint64_t offset = 0; file->algorithm[0] && offset < size; offset += CHUNK_SIZE) {
        size_t n = min_u64(CHUNK_SIZE, size - offset);
        if (!file_read(fd, path.text, offset, plain->chunk, n, err))
            return false;
        checksum_add(&checksum, plain->chunk, n);
    }
    plain->backup->restored_bytes += size;
    plain->backup->stored_bytes += size;
    return (size == file->size && strcmp(checksum_finish(&checksum).text, file->checksum) == 0) ||
           fail_as(err, ERROR_DAMAGE, "\"%s\" does not match the backup's manifest", path.text);
}

static bool check_plain(const char *directory, Pmwal__Backup *backup, struct error *err)
{
    struct path manifest = path_format("%s/" MANIFEST_NAME, directory);
    struct manifest_end end;
    if (path_is_missing(manifest.text))
        return true;
    AUTO_FREE char *chunk = malloc(CHUNK_SIZE);
    if (!chunk)
        return fail_memory(err);
    if (!manifest_read(manifest.text, check_file, &(struct plain_backup){directory, backup, chunk},
                       &end, err))
        return false;
    backup->end_timeline = end.timeline;
    backup->end_lsn = end.lsn;
    return set_times(manifest.text, backup, err);
}

/* A tool may keep the small files in bundles of its own, or in an earlier backup. */
static bool examine_plain(const char *directory, Pmwal__Backup *backup,
                          struct control_file *control, struct error *err)
{
    char version[16] = "";
    struct path path;
    struct error ignored;
    size_t got;
    read_start(path_format("%s/PG_VERSION", directory).text, version, sizeof(version) - 1, &got,
               &path, &ignored);
    backup->major_version = (uint32_t)strtoul(version, NULL, 10);
    control->known = read_start(path_format("%s/global/pg_control", directory).text, control->bytes,
                                sizeof(control->bytes), &got, &path, &ignored) &&
                     got == sizeof(control->bytes);
    return check_plain(directory, backup, err);
}

struct tar_backup {
    const char *directory;
    Pmwal__Backup *backup;
    struct short_text algorithm;
    struct path base; /* empty until it is found */
    struct inspection inspection;
};

static void tar_backup_free(struct tar_backup *tars)
{
    inspection_free(&tars->inspection);
}

static bool note_algorithm(void *context, const struct manifest_file *file, struct error *err)
{
    struct tar_backup *tars = context;
    (void)err;
    snprintf(tars->algorithm.text, sizeof(tars->algorithm.text), "%s", file->algorithm);
    return true;
}

static bool read_tar(void *context, const char *name, struct error *err)
{
    struct tar_backup *tars = context;
    AUTO_INSPECTED_TAR struct inspected_tar *tar = NULL;
    uint32_t oid;
    if (!is_data_tar(name, &oid))
        return true;
    if (!inspect_open(&tars->inspection, tars->directory, name, &tar, err))
        return false;
    for (bool progress = true; progress;)
        if (!inspect_step(tar, &progress, err))
            return false;
    if (!inspect_finish(tar, err))
        return false;
    if (oid == 0)
        tars->base = tar->path;
    tars->backup->stored_bytes += tar->size;
    tars->backup->restored_bytes += tar->restored_bytes;
    return true;
}

static bool examine_tars(const char *directory, Pmwal__Backup *backup, struct control_file *control,
                         struct error *err)
{
    CLEANUP(tar_backup_free) struct tar_backup tars = {directory, backup};
    struct path manifest = path_format("%s/" MANIFEST_NAME, directory);
    struct manifest_end end;
    bool has_manifest = !path_is_missing(manifest.text);
    tars.inspection.algorithm = tars.algorithm.text;
    if ((has_manifest && !manifest_read(manifest.text, note_algorithm, &tars, &end, err)) ||
        !directory_each(directory, read_tar, &tars, err))
        return false;
    if (!tars.base.text[0]) {
        fail(err, "it has neither a backup_label nor a base.tar");
        return with_hint(err, "Name one backup's own directory, or its backup_label. A directory "
                              "in which a server has run is no longer a backup.");
    }
    return inspection_conclude(&tars.inspection, has_manifest ? manifest.text : NULL, backup,
                               control, err) &&
           set_times(has_manifest ? manifest.text : tars.base.text, backup, err);
}

bool external_examine(const char *path, Pmwal__Backup *backup, struct control_file *control,
                      struct error *err)
{
    /* Where pg_basebackup, pgBackRest and Barman put the data directory. */
    static const char *const places[] = {"", "/pg_data", "/data"};
    struct stat status;
    if (stat(path, &status) != 0)
        return fail_errno(err, "could not find it");
    if (!S_ISDIR(status.st_mode))
        return read_label(path, backup, err);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        struct path directory = path_format("%s%s", path, places[i]);
        if (read_label(path_format("%s/backup_label", directory.text).text, backup, err))
            return examine_plain(directory.text, backup, control, err);
        if (err->kind != ERROR_ABSENT)
            return false;
    }
    return examine_tars(path, backup, control, err);
}
