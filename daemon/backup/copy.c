/* The data directory's tar is verified, and given to the disk, while pg_basebackup writes it. So
 * little is left to do when that ends. */
#include <fcntl.h>
#include <sys/stat.h>

#include "backup/config_files.h"
#include "backup/internal.h"
#include "backup/reach.h"
#include "base/space.h"

#define IDLE_WAIT_MS 10
#define WRITE_BEHIND (4 * MIB)
/* A backup leaves the ring's size and a twentieth of the file system, up to this. It does so on any
 * file system, since ZFS datasets and btrfs subvolumes share their space unseen. */
#define MARGIN_MAX (16 * GIB)

static bool fail_room(const struct taking *taking, struct error *err)
{
    fail(err, "too little space for a backup in \"%s\", beside the room that is kept for WAL",
         backup_home(taking->env->settings).text);
    return with_hint(err, "Delete a backup, free other space, or set backup_dir to a larger file "
                          "system.");
}

bool check_room(const struct taking *taking, const char *directory, uint64_t *spare,
                struct error *err)
{
    const struct settings *settings = taking->env->settings;
    struct disk_space space = disk_space_of(directory);
    uint64_t room = UINT64_MAX, reserve = 0;
    if (space.capacity != 0) {
        room = space.available;
        reserve =
            max_u64(settings->ring_size, 4 * (uint64_t)taking->source.facts.cluster.segment_size) +
            min_u64(space.capacity / 20, MARGIN_MAX);
    }
    if (spare)
        *spare = room - min_u64(room, reserve);
    return room > reserve || fail_room(taking, err);
}

/* The label comes first. With it, older WAL may go, and a lack of newer WAL is known early. */
static bool take_label(struct taking *taking, struct error *err)
{
    Pmwal__Backup start = PMWAL__BACKUP__INIT;
    if (!label_parse(taking->inspection.small[SMALL_LABEL], &start, err))
        return false;
    taking->env->state->taking_from = start.start_lsn;
    return backup_has_wal(taking->env->store, &start, err) || err->kind != ERROR_GAP ||
           with_hint(err, "Run CHECKPOINT on the primary, and then on a standby that is the "
                          "source, so that the next backup starts later.");
}

static bool pass_on(struct taking *taking, struct basebackup *run, struct error *err)
{
    taking->progress.done_bytes = run->done_bytes;
    taking->progress.total_bytes = run->total_bytes;
    if (run->warning[0] && !taking_notice(taking, err, "the server says: %s", run->warning))
        return false;
    run->warning[0] = '\0';
    return check_room(taking, taking->directory.text, NULL, err) &&
           taking_goes_on(taking, run->copying ? "copying" : "checkpoint", err);
}

static bool step(struct inspected_tar *tar, bool *progress, struct error *err)
{
    uint64_t from = align_down(tar->size, WRITE_BEHIND);
    if (!inspect_step(tar, progress, err))
        return false;
    if (align_down(tar->size, WRITE_BEHIND) > from)
        sync_file_range(tar->fd, (off_t)from, WRITE_BEHIND, SYNC_FILE_RANGE_WRITE);
    return true;
}

/* The tar is NULL until pg_basebackup has made it, which it does after the tablespaces'. */
static bool follow(struct taking *taking, struct basebackup *run, const char *name,
                   struct inspected_tar **tar, struct error *err)
{
    for (bool progress = false, labelled = false; run->pid != 0;) {
        if (!basebackup_follow(run, progress ? 0 : IDLE_WAIT_MS, err) || !pass_on(taking, run, err))
            return false;
        if (!*tar && !inspect_open(&taking->inspection, taking->directory.text, name, tar, err) &&
            err->kind != ERROR_ABSENT)
            return false;
        if (*tar && !step(*tar, &progress, err))
            return false;
        if (!labelled && (labelled = taking->inspection.has_label) && !take_label(taking, err))
            return false;
    }
    return true;
}

/* pg_basebackup gives its files the mode of the server's. */
static bool add_file(struct taking *taking, int fd, const char *name, Pmwal__BackupFile message,
                     uint64_t digest, struct error *err)
{
    struct path path = path_format("%s/%s", taking->directory.text, name);
    struct taken_file file = {.message = message, .digest = backup_digest_text(digest)};
    const char *map = taking->inspection.small[SMALL_TABLESPACE_MAP];
    snprintf(file.name, sizeof(file.name), "%s", name);
    if (map && message.tablespace_oid)
        file.location = tablespace_map_find(map, message.tablespace_oid);
    fchmod(fd, FILE_MODE); /* some network shares have no modes */
    return file_sync(fd, path.text, err) && array_add(&taking->files, file, err);
}

/* The tar may be open already. */
static bool add_tar(struct taking *taking, const char *name, struct inspected_tar **tar,
                    struct error *err)
{
    if (!*tar && !inspect_open(&taking->inspection, taking->directory.text, name, tar, err))
        return false;
    for (bool progress = true; progress;) {
        if (!step(*tar, &progress, err) || !taking_goes_on(taking, "verifying", err))
            return false;
    }
    if (!inspect_finish(*tar, err))
        return false;
    Pmwal__BackupFile message = PMWAL__BACKUP_FILE__INIT;
    message.content = (*tar)->oid ? "tablespace" : "data";
    message.size = (*tar)->size;
    message.restored_bytes = (*tar)->restored_bytes;
    message.tablespace_oid = (*tar)->oid;
    return add_file(taking, (*tar)->fd, name, message, (*tar)->digest, err);
}

static bool add_tablespace(void *taking, const char *name, struct error *err)
{
    AUTO_INSPECTED_TAR struct inspected_tar *tar = NULL;
    uint32_t oid;
    return !is_data_tar(name, &oid) || oid == 0 || add_tar(taking, name, &tar, err);
}

static bool add_plain(struct taking *taking, const char *name, const char *content,
                      struct error *err)
{
    struct path path = path_format("%s/%s", taking->directory.text, name);
    Pmwal__BackupFile message = PMWAL__BACKUP_FILE__INIT;
    uint64_t digest;
    message.content = (char *)content;
    AUTO_CLOSE int fd = file_open(path.text, O_RDONLY, err);
    return fd >= 0 && file_size(fd, path.text, &message.size, err) &&
           file_digest(fd, path.text, message.size, &digest, err) &&
           add_file(taking, fd, name, message, digest, err);
}

static bool add_config(struct taking *taking, struct error *err)
{
    struct path path = path_format("%s/" CONFIG_TAR, taking->directory.text);
    struct path lacking;
    return config_files_save(&taking->source, taking->inspection.has_config, path.text, &lacking,
                             err) &&
           (path_is_missing(path.text) || add_plain(taking, CONFIG_TAR, "config", err)) &&
           (!lacking.text[0] ||
            taking_notice(taking, err,
                          "the backup lacks what pmwal may not read outside the data directory: "
                          "%s. Keep a copy elsewhere",
                          lacking.text));
}

static bool copy_data(struct taking *taking, struct compression compression, bool *unsupported,
                      struct error *err)
{
    AUTO_INSPECTED_TAR struct inspected_tar *tar = NULL;
    AUTO_BASEBACKUP struct basebackup run = BASEBACKUP_INIT;
    struct path name = path_format("base.tar%s", codec_suffix(compression.codec));
    struct path label = path_format("pmwal %s", taking->id.text);
    struct basebackup_order order = {
        .conninfo = taking->source.conninfo,
        .password = taking->source.password,
        .directory = taking->directory.text,
        .label = label.text,
        .parent_manifest = taking->parent_manifest.text[0] ? taking->parent_manifest.text : NULL,
        .compression = compression,
        .spread_checkpoint = taking->request->order->spread_checkpoint,
    };
    /* The limit holds between two looks at the room, and while a client keeps this thread waiting.
     */
    bool copied = check_room(taking, order.directory, &order.file_size_max, err) &&
                  basebackup_start(&taking->program, &order, &run, err) &&
                  follow(taking, &run, name.text, &tar, err);
    *unsupported = !copied && compression.codec != CODEC_NONE && (!tar || tar->size == 0) &&
                   basebackup_lacked_compression(&run);
    if (run.too_large)
        return fail_room(taking, err);
    return copied && add_tar(taking, name.text, &tar, err);
}

/* Only running it tells what it was built with. */
static bool copy_compressed(struct taking *taking, struct error *err)
{
    struct compression wanted = taking->env->settings->backup_compression;
    struct compression used = basebackup_compression(&taking->program, wanted);
    for (bool unsupported; !copy_data(taking, used, &unsupported, err);) {
        if (!unsupported || !directory_clear(taking->directory.text, err))
            return false;
        used = (struct compression){used.codec == CODEC_GZIP ? CODEC_NONE : CODEC_GZIP, .level = 1};
    }
    return used.codec == wanted.codec ||
           taking_notice(taking, err, "\"%s\" cannot compress with %s, so it has used %s",
                         taking->program.path.text, codec_name(wanted.codec),
                         codec_name(used.codec));
}

bool copy_files(struct taking *taking, struct error *err)
{
    const char *directory = taking->directory.text;
    struct timespec now;
    taking->inspection.algorithm = "CRC32C";
    if (!copy_compressed(taking, err))
        return false;
    clock_gettime(CLOCK_REALTIME, &now);
    taking->record.end_time = now.tv_sec + 1;
    taking->record.end_time_us = (now.tv_sec * NS_PER_S + now.tv_nsec) / NS_PER_US;
    return directory_each(directory, add_tablespace, taking, err) &&
           inspection_conclude(&taking->inspection,
                               path_format("%s/" MANIFEST_NAME, directory).text, &taking->record,
                               &taking->control, err) &&
           add_plain(taking, MANIFEST_NAME, "manifest", err) && add_config(taking, err);
}
