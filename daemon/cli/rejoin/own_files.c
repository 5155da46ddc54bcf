/* pg_rewind replaces or removes every file that is not a relation's. What must outlast it waits in
 * a work directory outside the data directory. */
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "base/text.h"
#include "cli/rejoin/rejoin.h"
#include "wal/name.h"

static bool matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}

static bool lacks_configuration(void *found, const char *name, struct error *err)
{
    (void)err;
    *(bool *)found = matches("*.@(conf|crt|key|pem)", name);
    return !*(bool *)found;
}

/* Whether an entry of the data directory describes the server rather than the cluster. An unknown
 * directory may be an extension's data, which must be rewound with the rest. */
static bool is_own(const char *name)
{
    struct stat status;
    struct error ignored;
    bool found = false;
    if (stat(name, &status) != 0 || !S_ISDIR(status.st_mode))
        return !matches("@(PG_VERSION|backup_label*|backup_manifest|tablespace_map*|postmaster.pid|"
                        "recovery.conf|*.signal)",
                        name);
    if (matches("@(log|pg_log|*.d)", name))
        return true;
    if (!matches("@(base|global|pg_*)", name))
        directory_each(name, lacks_configuration, &found, &ignored);
    return found;
}

static struct path in_work(const struct rejoin *rejoin, const char *name)
{
    return path_format("%s/%s", rejoin->work.text, name);
}

static bool copy(const char *from, const char *to, struct error *err)
{
    return program_run(WORDS("cp", "-a", "--remove-destination", "--", from, to), NULL, err);
}

static bool sync_file_system(const char *path, struct error *err)
{
    AUTO_CLOSE int fd = file_open(path, O_RDONLY | O_DIRECTORY, err);
    return fd >= 0 && (syncfs(fd) == 0 || fail_errno(err, "could not sync \"%s\"", path));
}

static bool make_directory(const char *path, struct error *err)
{
    return mkdir(path, S_IRWXU) == 0 || fail_errno(err, "could not create \"%s\"", path);
}

bool work_open(struct rejoin *rejoin, bool create, struct error *err)
{
    const char *data = rejoin->data.path.text;
    struct path beside = path_parent(data);
    const char *named = rejoin->work_parent ? rejoin->work_parent : beside.text;
    AUTO_FREE char *parent = realpath(named, NULL);
    struct stat status;
    if (!parent || stat(".", &status) != 0)
        return fail_errno(err, "could not find \"%s\"", named);
    /* The inode tells apart the clusters that share a --work-dir. */
    struct path name =
        path_format("%s/%s.rejoin-%ju", parent, strrchr(data, '/') + 1, (uintmax_t)status.st_ino);
    if (!path_absolute(name.text, &rejoin->work, err))
        return false;
    if (!create && path_is_missing(in_work(rejoin, "files").text)) {
        fail(err, "an earlier run was interrupted, but \"%s\" does not have what it saved",
             rejoin->work.text);
        return with_hint(err, "Give that run's --work-dir, or take a new base backup.");
    }
    if (starts_with(name.text, data) && name.text[strlen(data)] == '/')
        fail(err, "\"%s\" is inside the data directory", parent);
    else if (!create || (work_remove(rejoin, err) && make_directory(rejoin->work.text, err) &&
                         make_directory(in_work(rejoin, "files").text, err) &&
                         make_directory(in_work(rejoin, "wal").text, err)))
        return true;
    return with_hint(err,
                     "Give --work-dir another directory in which the server's user can write.");
}

static bool save_own_file(void *context, const char *name, struct error *err)
{
    return !is_own(name) || copy(name, in_work(context, "files").text, err);
}

/* pmwal has what precedes the switchpoint. What follows the last record is only recycled files. */
static bool save_wal_file(void *context, const char *text, struct error *err)
{
    const struct rejoin *rejoin = context;
    const struct data_directory *data = &rejoin->data;
    lsn_t end = max_u64(data->checkpoint, data->min_recovery_point) + data->cluster.page_size;
    struct wal_name name;
    struct error ignored;
    if (!wal_name_parse(text, &name, &ignored))
        return true;
    lsn_t start = name.kind == WAL_SEGMENT ? wal_name_start(&data->cluster, name) : UINT64_MAX;
    bool needed = name.kind == WAL_HISTORY ||
                  (start <= end && start + data->cluster.segment_size > rejoin->switchpoint);
    return !needed || copy(path_format("pg_wal/%s", text).text, in_work(rejoin, "wal").text, err);
}

bool work_save(const struct rejoin *rejoin, struct error *err)
{
    return (directory_each(".", save_own_file, (void *)rejoin, err) &&
            directory_each("pg_wal", save_wal_file, (void *)rejoin, err) &&
            copy("global/pg_control", rejoin->work.text, err) &&
            sync_file_system(rejoin->work.text, err)) ||
           with_hint(err, "Remove the cause, or give another --work-dir, and run this again.");
}

static bool remove_own_file(void *context, const char *name, struct error *err)
{
    (void)context;
    return !is_own(name) || remove_tree(name, err);
}

bool own_files_remove(struct error *err)
{
    return directory_each(".", remove_own_file, NULL, err);
}

static bool put_back_own_file(void *context, const char *name, struct error *err)
{
    struct path saved = path_format("%s/%s", in_work(context, "files").text, name);
    return remove_tree(name, err) && copy(saved.text, ".", err);
}

bool own_files_put_back(const struct rejoin *rejoin, struct error *err)
{
    return own_files_remove(err) &&
           directory_each(in_work(rejoin, "files").text, put_back_own_file, (void *)rejoin, err) &&
           sync_file_system(".", err);
}

/* pg_rewind restores a file that is missing, but not one that it has copied in part. */
static bool remove_short_segment(void *context, const char *text, struct error *err)
{
    const struct rejoin *rejoin = context;
    struct path path = path_format("pg_wal/%s", text);
    struct wal_name name;
    struct stat status;
    struct error ignored;
    return !wal_name_parse(text, &name, &ignored) || name.kind != WAL_SEGMENT ||
           (stat(path.text, &status) == 0 && status.st_size == rejoin->data.cluster.segment_size) ||
           file_remove(path.text, err);
}

static bool put_back_wal_file(void *context, const char *name, struct error *err)
{
    return copy(path_format("%s/%s", in_work(context, "wal").text, name).text, "pg_wal/", err);
}

bool own_wal_put_back(const struct rejoin *rejoin, struct error *err)
{
    return directory_each("pg_wal", remove_short_segment, (void *)rejoin, err) &&
           directory_each(in_work(rejoin, "wal").text, put_back_wal_file, (void *)rejoin, err);
}

bool own_control_file_put_back(const struct rejoin *rejoin, struct error *err)
{
    struct path saved = in_work(rejoin, "pg_control");
    return copy(saved.text, "global/pg_control.new", err) &&
           file_rename("global/pg_control.new", "global/pg_control", err) &&
           file_remove("backup_label", err);
}

bool work_remove(const struct rejoin *rejoin, struct error *err)
{
    return remove_tree(rejoin->work.text, err);
}
