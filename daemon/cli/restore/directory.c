/* The directory that is restored to, and the work directory in it.
 *
 * The work directory's journal lists what the run makes outside it, each ended by a zero. A bare
 * name is in the directory itself, and is removed whole. A path is the run's mark in a tablespace's
 * location, which is emptied only while that mark is still there. */
#include <fcntl.h>
#include <poll.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/text.h"
#include "cli/restore/restore.h"

#define MARK_PREFIX "pmwal-restore."
#define JOURNAL_MAX (16 * MIB)
/* The server of a run that was killed has the lock until it has stopped. */
#define LOCK_WAIT (5 * NS_PER_S)
#define LOCK_PAUSE_MS 20

static struct path inside(const char *directory, const char *name)
{
    return path_format("%s/%s", directory, name);
}

static struct path work_of(const struct restore *restore)
{
    return inside(restore->directory.text, RESTORE_WORK_NAME);
}

static struct path journal_of(const struct restore *restore)
{
    return inside(work_of(restore).text, "journal");
}

static bool refuse_entry(void *path, const char *name, struct error *err)
{
    return strcmp(name, "lost+found") == 0 ||
           fail_as(err, ERROR_CONFLICT, "directory \"%s\" is not empty: it has \"%s\"",
                   (const char *)path, name);
}

bool directory_is_empty(const char *path, struct error *err)
{
    return path_is_missing(path) || directory_each(path, refuse_entry, (void *)path, err);
}

/* With PG_VERSION it is whole, and a server may have run in it. */
static bool is_unfinished(const struct restore *restore)
{
    return access(work_of(restore).text, F_OK) == 0 &&
           path_is_missing(inside(restore->directory.text, "PG_VERSION").text);
}

bool directory_check(const struct restore *restore, struct error *err)
{
    if (is_unfinished(restore) || directory_is_empty(restore->directory.text, err))
        return true;
    return err->kind == ERROR_CONFLICT &&
           with_hint(err, "Name another. Or move this one away, and keep it until you are done.");
}

/* ---- The journal ---- */

bool directory_note(const struct restore *restore, const char *path, struct error *err)
{
    struct path journal = journal_of(restore);
    AUTO_CLOSE int fd = file_open(journal.text, O_WRONLY, err);
    uint64_t size;
    return fd >= 0 && file_size(fd, journal.text, &size, err) &&
           file_write(fd, journal.text, size, path, strlen(path) + 1, err) &&
           file_sync(fd, journal.text, err);
}

struct location {
    const struct restore *restore;
    struct path path;
};

static bool remove_version_directory(void *context, const char *name, struct error *err)
{
    const struct location *location = context;
    return !starts_with(name, "PG_") ||
           user_remove_tree(location->restore, inside(location->path.text, name).text, err);
}

static bool clear_path(const struct restore *restore, const char *path, struct error *err)
{
    struct location location = {restore, path_parent(path)};
    bool is_mark = starts_with(basename(path), MARK_PREFIX);
    if (!strchr(path, '/'))
        return user_remove_tree(restore, inside(restore->directory.text, path).text, err);
    return !is_mark || path_is_missing(path) ||
           (directory_each(location.path.text, remove_version_directory, &location, err) &&
            user_remove_tree(restore, path, err));
}

static bool clear_unfinished(const struct restore *restore, struct error *err)
{
    AUTO_FREE char *paths = NULL;
    size_t size = 0;
    if (!is_unfinished(restore))
        return true;
    if (!file_read_text(journal_of(restore).text, JOURNAL_MAX, &paths, &size, err) &&
        err->kind != ERROR_ABSENT)
        return false;
    /* A last path without its zero was torn, and nothing was made under it. */
    for (size_t at = 0; at < size && at + strlen(paths + at) < size; at += strlen(paths + at) + 1)
        if (paths[at] && !clear_path(restore, paths + at, err))
            return false;
    return user_remove_tree(restore, work_of(restore).text, err);
}

/* ---- Claiming ---- */

size_t path_existing_length(const char *path)
{
    struct path part = path_format("%s", path);
    while (strlen(part.text) > 1 && path_is_missing(part.text))
        part = path_parent(part.text);
    return strlen(part.text);
}

/* Whatever is not empty stays. */
static void remove_made(struct path path, size_t existed)
{
    for (; strlen(path.text) > existed; path = path_parent(path.text))
        rmdir(path.text);
}

static bool is_reached_without_links(const char *path, const struct stat *wanted)
{
    struct path names = path_format("%s", path);
    AUTO_CLOSE int fd = open("/", O_PATH | O_CLOEXEC);
    struct stat found;
    for (char *rest = names.text; rest && fd >= 0;) {
        const char *name = strsep(&rest, "/");
        AUTO_CLOSE int parent = fd;
        fd = openat(parent, *name ? name : ".", O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    }
    return fd >= 0 && fstat(fd, &found) == 0 && found.st_dev == wanted->st_dev &&
           found.st_ino == wanted->st_ino;
}

/* Whoever owns a directory on the path could link it to any of root's, and be given that. */
static bool give_to_user(struct restore *restore, struct error *err)
{
    const char *path = restore->directory.text;
    struct stat status;
    if (fstat(restore->lock_fd, &status) != 0)
        return fail_errno(err, "could not examine \"%s\"", path);
    restore->found = status;
    if (geteuid() != 0 || status.st_uid == restore->user)
        return true;
    if (!restore->made_directory && !is_reached_without_links(path, &status)) {
        fail(err, "\"%s\" leads through a symbolic link to a directory of root's", path);
        return with_hint(err, "If you mean \"%s\", give that to --to.", path_resolved(path).text);
    }
    return fchown(restore->lock_fd, restore->user, restore->group) == 0 ||
           fail_errno(err, "could not change the owner of \"%s\"", path);
}

/* Through the parent's descriptor, so that a directory which it has made is the one it opens. */
static bool open_directory(struct restore *restore, const char *parent, struct error *err)
{
    const char *path = restore->directory.text;
    AUTO_CLOSE int above = file_open(parent, O_PATH | O_DIRECTORY, err);
    if (above < 0)
        return false;
    restore->made_directory = mkdirat(above, basename(path), S_IRWXU) == 0;
    if (!restore->made_directory && errno != EEXIST)
        return fail_errno(err, "could not create directory \"%s\"", path);
    restore->lock_fd =
        openat(above, basename(path),
               O_RDONLY | O_DIRECTORY | O_CLOEXEC | (restore->made_directory ? O_NOFOLLOW : 0));
    return restore->lock_fd >= 0 || fail_errno(err, "could not open \"%s\"", path);
}

static bool make_directory(struct restore *restore, struct error *err)
{
    const char *path = restore->directory.text;
    struct path parent = path_parent(path);
    restore->existed = path_existing_length(path);
    if (path_is_missing(parent.text) &&
        !program_run(WORDS("mkdir", "-p", "--", parent.text), NULL, err))
        return false;
    if (!open_directory(restore, parent.text, err))
        return false;
    for (int64_t deadline = monotonic_ns() + LOCK_WAIT;
         !file_lock(restore->lock_fd, "directory", path, err); poll(NULL, 0, LOCK_PAUSE_MS))
        if (errno != EWOULDBLOCK || monotonic_ns() > deadline)
            return false;
    return directory_check(restore, err) && give_to_user(restore, err) &&
           (!restore->made_directory || directory_sync(parent.text, err));
}

bool directory_claim(struct restore *restore, struct error *err)
{
    uint64_t token;
    if (getrandom(&token, sizeof(token), 0) != sizeof(token))
        return fail_errno(err, "could not get a random number");
    restore->work = work_of(restore);
    restore->data = inside(restore->work.text, "data");
    restore->mark = path_format(MARK_PREFIX "%016" PRIx64, token);
    if (!make_directory(restore, err)) {
        err->kind = option_given(restore->call, "to") ? ERROR_OPTION : err->kind;
        return false;
    }
    if (!user_assume(restore, err))
        return false;
    umask(S_IWGRP | S_IRWXO);
    if (is_unfinished(restore))
        say_to(restore->out, "Removing what an interrupted restore has left.");
    if (!clear_unfinished(restore, err) || !directory_check(restore, err))
        return false;
    if (mkdir(restore->work.text, S_IRWXU) != 0)
        return fail_errno(err, "could not create directory \"%s\"", restore->work.text);
    restore->claimed = true;
    return file_replace(journal_of(restore).text, FILE_MODE, NULL, 0, err) &&
           directory_sync(restore->directory.text, err);
}

bool directory_discard(struct restore *restore, struct error *err)
{
    const struct stat *found = &restore->found;
    bool claimed = restore->claimed;
    struct error ignored;
    restore->claimed = false;
    if (claimed && !clear_unfinished(restore, err))
        return false;
    /* Files that stay are a whole data directory, or another run's. */
    if (!found->st_mode || !directory_is_empty(restore->directory.text, &ignored))
        return true;
    for (size_t i = restore->tablespaces.count; i-- > 0;) {
        const struct tablespace *tablespace = &restore->tablespaces.items[i];
        if (tablespace->mode)
            chmod(tablespace->location.text, tablespace->mode & ALLPERMS);
        remove_made(tablespace->location, tablespace->existed);
    }
    user_switch(geteuid(), getegid());
    if (restore->made_directory)
        remove_made(restore->directory, restore->existed);
    return restore->made_directory || found->st_uid == restore->user ||
           fchown(restore->lock_fd, found->st_uid, found->st_gid) == 0 ||
           fail_errno(err, "could not change the owner of \"%s\"", restore->directory.text);
}

/* ---- Publishing ---- */

struct move {
    const struct restore *restore;
    struct path from;
    struct path to;
};

/* A directory is there already if it is lost+found, or leads to a tablespace. */
static bool move_entry(void *context, const char *name, struct error *err)
{
    const struct move *move = context;
    struct move next = {NULL, inside(move->from.text, name), inside(move->to.text, name)};
    if (move->restore && (strcmp(name, "PG_VERSION") == 0 || strcmp(name, "lost+found") == 0))
        return true;
    if (!path_is_missing(next.to.text))
        return directory_each(next.from.text, move_entry, &next, err);
    return rename(next.from.text, next.to.text) == 0 ||
           fail_errno(err, "could not rename \"%s\" to \"%s\"", next.from.text, next.to.text);
}

static bool note_entry(void *restore, const char *name, struct error *err)
{
    return strcmp(name, "lost+found") == 0 || directory_note(restore, name, err);
}

bool directory_publish(struct restore *restore, struct error *err)
{
    const char *path = restore->directory.text;
    struct move move = {restore, restore->data, restore->directory};
    struct stat data;
    if (!user_run(restore, WORDS("initdb", "--sync-only", "-D", restore->data.text), NULL, err) ||
        !directory_each(restore->data.text, note_entry, restore, err) ||
        !directory_each(restore->data.text, move_entry, &move, err))
        return false;
    if (stat(restore->data.text, &data) != 0 || fchmod(restore->lock_fd, data.st_mode & 0750) != 0)
        return fail_errno(err, "could not set the mode of \"%s\"", path);
    if (!directory_sync(path, err) || !file_rename(inside(restore->data.text, "PG_VERSION").text,
                                                   inside(path, "PG_VERSION").text, err))
        return false;
    restore->claimed = false;
    FOR_EACH (tablespace, &restore->tablespaces)
        rmdir(inside(tablespace->location.text, restore->mark.text).text);
    return user_remove_tree(restore, restore->work.text, err);
}
