/* Copies a backup that another tool made, if it is a plain directory on this host. Root reads it as
 * its owner, so that a link in it shows nothing which that user could not read. */
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "base/text.h"
#include "cli/restore/meter.h"
#include "cli/restore/restore.h"

#define PIECE_SIZE (64 * MIB)
#define LABEL_START "START WAL LOCATION: "

static bool read_member(const Pmwal__Backup *backup, const char *name, char **text,
                        struct error *err)
{
    size_t size;
    return file_read_text(path_format("%s/%s", backup->path, name).text, MIB, text, &size, err);
}

static bool check_plain(const Pmwal__Backup *backup, int *version, struct error *err)
{
    AUTO_FREE char *label = NULL;
    AUTO_FREE char *major = NULL;
    const char *rest;
    lsn_t start;
    if (strlen(backup->path) >= DIRECTORY_MAX || !read_member(backup, "PG_VERSION", &major, err) ||
        !read_member(backup, "backup_label", &label, err))
        return with_context(err, "\"%.300s\" is not a plain backup that can be read here",
                            backup->path);
    *version = (int)strtol(major, NULL, 10);
    if (strstr(label, "\nINCREMENTAL FROM"))
        return fail(err, "\"%s\" is an incremental backup of another tool's", backup->path);
    return (starts_with(label, LABEL_START) &&
            lsn_parse(label + strlen(LABEL_START), &start, &rest) && start == backup->start_lsn) ||
           fail(err, "\"%s\" now holds another backup than the one that was added", backup->path);
}

bool external_check(const Pmwal__Backup *backup, int *version, struct error *err)
{
    return check_plain(backup, version, err) ||
           with_hint(err, "Restore it with the tool that made it, as the manual's "
                          "recovery-by-hand.md shows. pmwal has its WAL.");
}

/* ---- Walking it ---- */

struct tree {
    struct restore *restore;
    struct stat owner;
    struct meter meter;
    uint64_t size; /* of the files so far */
    uint64_t total;
};

struct branch {
    struct tree *tree;
    struct path from;
    struct path to; /* empty if the files are only measured */
};

static void act_as_reader(const struct tree *tree)
{
    user_switch(tree->owner.st_uid, tree->owner.st_gid);
}

static void act_as_writer(const struct tree *tree)
{
    user_switch(tree->restore->user, tree->restore->group);
}

static struct tree tree_of(const struct restore *restore)
{
    struct tree tree = {.restore = (struct restore *)restore};
    user_switch(geteuid(), getegid());
    if (stat(restore->backup->facts->path, &tree.owner) != 0)
        tree.owner = (struct stat){.st_uid = restore->user, .st_gid = restore->group};
    act_as_reader(&tree);
    return tree;
}

static bool copy_file(const struct branch *file, mode_t mode, struct error *err)
{
    struct tree *tree = file->tree;
    AUTO_CLOSE int from = file_open(file->from.text, O_RDONLY, err);
    if (from < 0)
        return false;
    act_as_writer(tree);
    AUTO_CLOSE int to = open(file->to.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    ssize_t copied = -1;
    while (to >= 0 && (copied = TEMP_FAILURE_RETRY(sendfile(to, from, NULL, PIECE_SIZE))) > 0) {
        tree->size += (uint64_t)copied;
        meter_show(&tree->meter, "Copying", tree->size, tree->total);
    }
    if (copied < 0)
        return fail_errno(err, "could not copy \"%s\" to \"%s\"", file->from.text, file->to.text);
    act_as_reader(tree);
    return true;
}

static bool walk_directory(const struct branch *directory, mode_t mode, struct error *err);

static bool walk_entry(void *context, const char *name, struct error *err)
{
    const struct branch *parent = context;
    struct tree *tree = parent->tree;
    bool copies = *parent->to.text;
    struct branch entry = {tree, path_format("%s/%s", parent->from.text, name)};
    struct stat status;
    if (copies)
        entry.to = path_format("%s/%s", parent->to.text, name);
    if (strlen(entry.from.text) >= DIRECTORY_MAX || strlen(entry.to.text) >= DIRECTORY_MAX)
        return fail(err, "path \"%.200s...\" is too long", entry.from.text);
    if (lstat(entry.from.text, &status) != 0)
        return fail_errno(err, "could not examine \"%s\"", entry.from.text);
    /* All WAL comes from the store. */
    if (strcmp(name, "lost+found") == 0 || strcmp(name, "pg_wal") == 0)
        return true;
    if (S_ISDIR(status.st_mode))
        return walk_directory(&entry, status.st_mode, err);
    if (S_ISLNK(status.st_mode) && strcmp(basename(parent->from.text), "pg_tblspc") != 0)
        return fail(err, "the backup holds a symbolic link, \"%s\"", entry.from.text);
    if (!S_ISREG(status.st_mode))
        return true;
    tree->size += copies ? 0 : (uint64_t)status.st_size;
    return !copies || copy_file(&entry, 0600 | (status.st_mode & 0140), err);
}

static bool walk_directory(const struct branch *directory, mode_t mode, struct error *err)
{
    act_as_writer(directory->tree);
    if (*directory->to.text && mkdir(directory->to.text, 0700 | (mode & 0050)) != 0 &&
        errno != EEXIST)
        return fail_errno(err, "could not create directory \"%s\"", directory->to.text);
    act_as_reader(directory->tree);
    return directory_each(directory->from.text, walk_entry, (void *)directory, err);
}

static struct path root_of(const struct restore *restore, uint32_t oid)
{
    const char *path = restore->backup->facts->path;
    return oid ? path_format("%s/pg_tblspc/%u", path, oid) : path_format("%s", path);
}

uint64_t external_size(const struct restore *restore, uint32_t oid)
{
    struct tree tree = tree_of(restore);
    struct error ignored;
    walk_directory(&(struct branch){&tree, root_of(restore, oid)}, 0, &ignored);
    act_as_writer(&tree);
    return tree.size;
}

/* A plain backup knows only where its own copy of a tablespace is, so that stands for the original
 * location. It is never empty, so a restore that is no copy needs a mapping. */
static bool place_linked(void *context, const char *name, struct error *err)
{
    const struct tree *tree = context;
    char location[DIRECTORY_MAX + 1] = "";
    uint32_t oid = (uint32_t)strtoul(name, NULL, 10);
    if (oid == 0 || readlink(root_of(tree->restore, oid).text, location, DIRECTORY_MAX) < 0)
        return true;
    act_as_writer(tree);
    bool placed = tablespace_place(tree->restore, oid, location, err);
    act_as_reader(tree);
    return placed;
}

bool external_place_tablespaces(struct restore *restore, struct error *err)
{
    struct tree tree = tree_of(restore);
    bool placed = directory_each(path_format("%s/pg_tblspc", root_of(restore, 0).text).text,
                                 place_linked, &tree, err);
    act_as_writer(&tree);
    return placed;
}

static bool copy_all(struct tree *tree, struct error *err)
{
    const struct restore *restore = tree->restore;
    if (!walk_directory(&(struct branch){tree, root_of(restore, 0), restore->data}, 0, err))
        return false;
    FOR_EACH (tablespace, &restore->tablespaces) {
        struct branch root = {tree, root_of(restore, tablespace->oid), tablespace->location};
        if (!walk_directory(&root, 0, err))
            return false;
        act_as_writer(tree);
        if (!tablespace_link(restore->data.text, tablespace->oid, tablespace->location.text, err))
            return false;
    }
    return true;
}

/* People edit a backup's configuration, so that is not held against it. */
static bool verify_copy(const struct restore *restore, struct error *err)
{
    const char *data = restore->data.text;
    if (path_is_missing(path_format("%s/backup_manifest", data).text) ||
        user_run(restore,
                 WORDS("pg_verifybackup", "--no-parse-wal", "--exit-on-error", "--quiet",
                       "--ignore=postgresql.conf", "--ignore=pg_hba.conf", "--ignore=pg_ident.conf",
                       "--ignore=conf.d", "--ignore=lost+found", "--ignore=tablespace_map", data),
                 NULL, err))
        return true;
    error_add_context(err, "backup %s is damaged", restore->backup->facts->id);
    return with_hint(err, "Give --backup another; \"pmwal backup list\" shows them.");
}

bool external_check_links(const struct restore *restore, struct error *err)
{
    AUTO_FREE char *map = NULL;
    size_t size;
    if (!file_read_text(path_format("%s/tablespace_map", restore->data.text).text, MIB, &map, &size,
                        err))
        return err->kind == ERROR_ABSENT;
    for (char *rest = map; rest;) {
        uint32_t oid = (uint32_t)strtoul(strsep(&rest, "\n"), NULL, 10);
        struct path link = path_format("%s/pg_tblspc/%u", restore->data.text, oid);
        if (oid == 0 || !path_is_missing(link.text))
            continue;
        fail(err, "backup %s has no link to its copy of tablespace %u", restore->backup->facts->id,
             oid);
        return with_hint(err, "Make that link, as \"%s\".", root_of(restore, oid).text);
    }
    return true;
}

bool external_copy(struct restore *restore, struct error *err)
{
    uint64_t total = external_size(restore, 0);
    FOR_EACH (tablespace, &restore->tablespaces)
        total += external_size(restore, tablespace->oid);
    struct tree tree = tree_of(restore);
    tree.total = total;
    bool copied = copy_all(&tree, err);
    act_as_writer(&tree);
    meter_erase(&tree.meter);
    return copied && external_check_links(restore, err) && verify_copy(restore, err);
}
