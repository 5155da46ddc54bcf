/* Turns a backup, or a chain of incremental ones, into a data directory that is ready for replay.
 */
#include "backup/unpack.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/text.h"
#include "cli/restore/meter.h"
#include "cli/restore/restore.h"

#define LINKS_FROM_VERSION 18 /* pg_combinebackup --link */

struct transfer {
    struct restore *restore;
    struct meter meter;
    uint64_t done; /* before the current file */
    uint64_t total;
    struct unpacker *unpacker; /* NULL for a file that is only copied */
    int fd;
    uint64_t offset;
};

static bool take_data(void *context, const void *data, size_t size, struct error *err)
{
    struct transfer *transfer = context;
    transfer->offset += size;
    meter_show(&transfer->meter, "Unpacking", transfer->done + transfer->offset, transfer->total);
    return transfer->unpacker ? unpacker_write(transfer->unpacker, data, size, err)
                              : file_write(transfer->fd, "backup_manifest", transfer->offset - size,
                                           data, size, err);
}

static bool fetch(struct transfer *transfer, const struct stored_backup *backup,
                  const Pmwal__BackupFile *file, struct error *err)
{
    Pmwal__BackupName name = PMWAL__BACKUP_NAME__INIT;
    name.id = backup->facts->id;
    name.file = file->name;
    transfer->done += transfer->offset;
    transfer->offset = 0;
    return source_call(backup->client, reading_through(REQUEST(BACKUP_GET, backup_get, &name)),
                       &(struct exchange){.on_data = take_data, .context = transfer}, err);
}

static bool fetch_manifest(struct transfer *transfer, const struct stored_backup *backup,
                           const Pmwal__BackupFile *file, const char *data, struct error *err)
{
    AUTO_CLOSE int fd =
        file_open(path_format("%s/backup_manifest", data).text, O_WRONLY | O_CREAT | O_TRUNC, err);
    transfer->fd = fd;
    return fd >= 0 && fetch(transfer, backup, file, err);
}

static bool unpack_file(struct transfer *transfer, const struct stored_backup *backup,
                        const Pmwal__BackupFile *file, const char *directory, struct error *err)
{
    AUTO_UNPACKER struct unpacker *unpacker = NULL;
    if (!directory_create(directory, err) || !unpacker_open(file->name, directory, &unpacker, err))
        return false;
    transfer->unpacker = unpacker;
    bool unpacked = fetch(transfer, backup, file, err) && unpacker_finish(unpacker, err);
    transfer->unpacker = NULL;
    return unpacked;
}

static bool holds(const Pmwal__BackupFile *file, const char *content)
{
    return strcmp(file->content, content) == 0;
}

/* A part of a chain waits under the run's mark, on the file system that it is meant for. */
static struct path home_of(const struct restore *restore, const struct tablespace *tablespace,
                           const char *part)
{
    return part ? path_format("%s/%s/%s", tablespace->location.text, restore->mark.text, part)
                : tablespace->location;
}

static bool unpack_tablespace(struct transfer *transfer, const struct stored_backup *backup,
                              const Pmwal__BackupFile *file, const char *data, const char *part,
                              struct error *err)
{
    uint32_t oid = file->tablespace_oid;
    const struct tablespace *tablespace = tablespace_find(transfer->restore, oid);
    if (!*file->tablespace_location)
        return unpack_file(transfer, backup, file, path_format("%s/pg_tblspc/%u", data, oid).text,
                           err);
    if (!tablespace)
        return true; /* it was dropped before the chain's last backup */
    struct path home = home_of(transfer->restore, tablespace, part);
    return unpack_file(transfer, backup, file, home.text, err) &&
           tablespace_link(data, oid, home.text, err);
}

/* The part is NULL for a backup that stands alone. */
static bool unpack_one(struct transfer *transfer, const struct stored_backup *backup,
                       const char *data, const char *part, struct error *err)
{
    const struct restore *restore = transfer->restore;
    const Pmwal__Backup *facts = backup->facts;
    bool sound = true;
    for (size_t i = 0; i < facts->n_files && sound; i++)
        if (holds(facts->files[i], "data"))
            sound = unpack_file(transfer, backup, facts->files[i], data, err);
    for (size_t i = 0; i < facts->n_files && sound; i++) {
        const Pmwal__BackupFile *file = facts->files[i];
        if (holds(file, "tablespace"))
            sound = unpack_tablespace(transfer, backup, file, data, part, err);
        else if (holds(file, "manifest") && part)
            sound = fetch_manifest(transfer, backup, file, data, err);
        else if (holds(file, "config") && backup == restore->backup)
            sound = unpack_file(transfer, backup, file,
                                path_format("%s/config", restore->work.text).text, err);
    }
    if (sound)
        return true;
    error_add_context(err, "could not unpack backup %s", facts->id);
    return (err->kind == ERROR_DAMAGE || err->kind == ERROR_ABSENT) &&
           with_hint(err, "The backup is damaged. Give --backup an older one; \"pmwal backup "
                          "list\" shows them.");
}

/* ---- A chain ---- */

struct words {
    ARRAY_MEMBERS(char *);
};

static void words_free(struct words *words)
{
    FOR_EACH (word, words)
        free(*word);
    free(words->items);
}

static bool add_word(struct words *words, const char *text, struct error *err)
{
    char *word = strdup(text);
    if (word && array_add(words, word, err))
        return true;
    free(word);
    return fail_memory(err);
}

static char *append_escaped(char *to, const char *path)
{
    for (; *path; path++)
        to = stpcpy(to, *path == '=' ? "\\=" : (char[]){*path, '\0'});
    return to;
}

static bool add_mapping(struct words *words, const char *from, const char *to, struct error *err)
{
    char mapping[4 * sizeof(struct path)];
    append_escaped(stpcpy(append_escaped(stpcpy(mapping, "-T"), from), "="), to);
    return add_word(words, mapping, err);
}

static bool move_up(void *context, const char *name, struct error *err)
{
    const char *home = context;
    struct path location = path_parent(path_parent(home).text);
    return file_rename(path_format("%s/%s", home, name).text,
                       path_format("%s/%s", location.text, name).text, err);
}

static bool take_combined(const struct restore *restore, const struct tablespace *tablespace,
                          struct error *err)
{
    struct path home = home_of(restore, tablespace, "combined");
    struct path mark = path_parent(home.text);
    return directory_each(home.text, move_up, home.text, err) &&
           user_remove_tree(restore, home_of(restore, tablespace, "parts").text, err) &&
           (rmdir(home.text) == 0 || fail_errno(err, "could not clear \"%s\"", mark.text)) &&
           tablespace_link(restore->data.text, tablespace->oid, tablespace->location.text, err);
}

/* Unpacks the backup's parents and then itself, and adds their directories to the words. */
static bool unpack_parts(struct transfer *transfer, const struct stored_backup *backup,
                         size_t depth, struct words *words, struct error *err)
{
    const struct stored_backup *parent = backup_parent(transfer->restore, backup);
    struct short_text part;
    snprintf(part.text, sizeof(part.text), "parts/%zu", depth);
    if (parent && !unpack_parts(transfer, parent, depth + 1, words, err))
        return false;
    return add_word(words, path_format("%s/%s", transfer->restore->work.text, part.text).text,
                    err) &&
           unpack_one(transfer, backup, words->items[words->count - 1], part.text, err);
}

static bool unpack_chain(struct transfer *transfer, struct error *err)
{
    const struct restore *restore = transfer->restore;
    CLEANUP(words_free) struct words words = {0};
    const char *const options[] = {"pg_combinebackup", "--no-sync",        "--no-manifest",
                                   "--output",         restore->data.text, "--link"};
    for (size_t i = 0; i < COUNT_OF(options) - (restore->version < LINKS_FROM_VERSION); i++)
        if (!add_word(&words, options[i], err))
            return false;
    FOR_EACH (tablespace, &restore->tablespaces)
        if (!add_mapping(&words, home_of(restore, tablespace, "parts/0").text,
                         home_of(restore, tablespace, "combined").text, err))
            return false;
    if (!unpack_parts(transfer, restore->backup, 0, &words, err) || !array_add(&words, NULL, err))
        return false;
    meter_erase(&transfer->meter);
    say_to(restore->out, "Combining the incremental backups.");
    if (!user_run(restore, (const char *const *)words.items, NULL, err))
        return false;
    FOR_EACH (tablespace, &restore->tablespaces)
        if (!take_combined(restore, tablespace, err))
            return false;
    return user_remove_tree(restore, path_format("%s/parts", restore->work.text).text, err);
}

/* ---- Any backup ---- */

bool unpack_place_tablespaces(struct restore *restore, struct error *err)
{
    const Pmwal__Backup *facts = restore->backup->facts;
    if (backup_is_external(restore->backup->facts))
        return external_place_tablespaces(restore, err);
    for (size_t i = 0; i < facts->n_files; i++) {
        const Pmwal__BackupFile *file = facts->files[i];
        if (*file->tablespace_location &&
            !tablespace_place(restore, file->tablespace_oid, file->tablespace_location, err))
            return false;
    }
    return true;
}

/* The server would go by tablespace_map, and link to the original's directories. */
static bool prepare_for_replay(const struct restore *restore, struct error *err)
{
    static const char *const unwanted[] = {"tablespace_map",  "standby.signal", "recovery.signal",
                                           "backup_manifest", "postmaster.pid", "postmaster.opts"};
    const char *data = restore->data.text;
    struct stat version;
    if (path_is_missing(path_format("%s/backup_label", data).text) ||
        stat(path_format("%s/PG_VERSION", data).text, &version) != 0)
        return fail_as(err, ERROR_DAMAGE, "backup %s lacks backup_label or PG_VERSION",
                       restore->backup->facts->id);
    for (size_t i = 0; i < COUNT_OF(unwanted); i++)
        if (!file_remove(path_format("%s/%s", data, unwanted[i]).text, err))
            return false;
    /* A restore that was killed at its very end has left this in the original. */
    struct path work = path_format("%s/" RESTORE_WORK_NAME, data);
    if (!path_is_missing(work.text) && !user_remove_tree(restore, work.text, err))
        return false;
    return (chmod(data, version.st_mode & S_IRGRP ? 0750 : 0700) == 0 ||
            fail_errno(err, "could not set the mode of \"%s\"", data)) &&
           directory_create(path_format("%s/pg_wal/archive_status", data).text, err);
}

bool unpack_backup(struct restore *restore, struct error *err)
{
    const struct stored_backup *backup = restore->backup;
    bool is_chain = *backup->facts->parent;
    struct transfer transfer = {.restore = restore};
    for (const struct stored_backup *part = backup; part; part = backup_parent(restore, part))
        transfer.total += part->facts->stored_bytes;
    say_to(restore->out, "%s the backup.",
           backup_is_external(backup->facts) ? "Copying" : "Unpacking");
    bool unpacked = backup_is_external(backup->facts) ? external_copy(restore, err)
                    : is_chain                        ? unpack_chain(&transfer, err)
                               : unpack_one(&transfer, backup, restore->data.text, NULL, err);
    meter_erase(&transfer.meter);
    return unpacked && prepare_for_replay(restore, err);
}
