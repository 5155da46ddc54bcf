#include "util/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "util/digest.h"
#include "util/mount.h"
#include "util/thread.h"

#define DIRECTORY_MODE 0750

struct path path_format(const char *format, ...)
{
    struct path path;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text, sizeof(path.text), format, arguments);
    va_end(arguments);
    return path;
}

struct path path_parent(const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return path_format(".");
    return path_format("%.*s", slash == path ? 1 : (int)(slash - path), path);
}

struct path path_resolved(const char *path)
{
    AUTO_FREE char *file = realpath(path, NULL);
    AUTO_FREE char *directory = realpath(path_parent(path).text, NULL);
    if (file || !directory)
        return path_format("%s", file ? file : path);
    return path_format("%s%s", directory, strrchr(path, '/'));
}

bool path_absolute(const char *path, struct path *absolute, struct error *err)
{
    char working[DIRECTORY_MAX] = "";
    if (path[0] != '/' && !getcwd(working, sizeof(working)))
        return fail_errno(err, "could not find the working directory");
    if (strlen(working) + 1 + strlen(path) >= DIRECTORY_MAX)
        return fail(err, "path \"%.60s...\" is longer than %d bytes", path, DIRECTORY_MAX - 2);
    *absolute = path_format("%s%s%s", working, working[0] ? "/" : "", path);
    for (size_t n = strlen(absolute->text); n > 1 && absolute->text[n - 1] == '/'; n--)
        absolute->text[n - 1] = '\0';
    return true;
}

int file_open(const char *path, int flags, struct error *err)
{
    int fd = (int)TEMP_FAILURE_RETRY(open(path, flags | O_CLOEXEC, FILE_MODE));
    if (fd < 0) {
        error_set_errno(err, "could not %s \"%s\"", flags & O_CREAT ? "create" : "open", path);
        if (errno == ENOENT && !(flags & O_CREAT))
            err->kind = ERROR_ABSENT;
    }
    return fd;
}

bool file_size(int fd, const char *path, uint64_t *size, struct error *err)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return fail_errno(err, "could not examine \"%s\"", path);
    if (!S_ISREG(status.st_mode))
        return fail(err, "\"%s\" is not a regular file", path);
    *size = (uint64_t)status.st_size;
    return true;
}

bool file_read(int fd, const char *path, uint64_t offset, void *data, size_t size,
               struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t n =
            TEMP_FAILURE_RETRY(pread(fd, (char *)data + done, size - done, (off_t)(offset + done)));
        if (n < 0)
            return fail_errno(err, "could not read \"%s\"", path);
        if (n == 0)
            return fail_as(err, ERROR_DAMAGE, "\"%s\" is truncated", path);
        done += (size_t)n;
        thread_note_progress();
    }
    return true;
}

bool file_write(int fd, const char *path, uint64_t offset, const void *data, size_t size,
                struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t n = TEMP_FAILURE_RETRY(
            pwrite(fd, (const char *)data + done, size - done, (off_t)(offset + done)));
        if (n == 0)
            errno = ENOSPC;
        if (n <= 0)
            return fail_errno(err, "could not write \"%s\"", path);
        done += (size_t)n;
        thread_note_progress();
    }
    return true;
}

bool file_read_text(const char *path, size_t limit, char **text, size_t *size, struct error *err)
{
    uint64_t length;
    AUTO_CLOSE int fd = file_open(path, O_RDONLY | O_NONBLOCK, err);
    if (fd < 0 || !file_size(fd, path, &length, err))
        return false;
    if (length > limit)
        return fail(err, "\"%s\" is larger than %zu bytes", path, limit);
    AUTO_FREE char *content = calloc(length + 1, 1);
    if (!content)
        return fail_memory(err);
    if (!file_read(fd, path, 0, content, length, err))
        return false;
    *text = TAKE(content);
    *size = length;
    return true;
}

bool file_digest(int fd, const char *path, uint64_t size, uint64_t *digest, struct error *err)
{
    AUTO_FREE char *chunk = malloc(CHUNK_SIZE);
    if (!chunk)
        return fail_memory(err);
    *digest = 0;
    for (uint64_t offset = 0; offset < size; offset += CHUNK_SIZE) {
        size_t n = min_u64(CHUNK_SIZE, size - offset);
        if (!file_read(fd, path, offset, chunk, n, err))
            return false;
        *digest = digest_add(*digest, chunk, n);
    }
    return true;
}

bool file_sync(int fd, const char *path, struct error *err)
{
    return TEMP_FAILURE_RETRY(fdatasync(fd)) == 0 || fail_errno(err, "could not sync \"%s\"", path);
}

bool directory_sync(const char *path, struct error *err)
{
    AUTO_CLOSE int fd = file_open(path, O_RDONLY | O_DIRECTORY, err);
    if (fd < 0)
        return false;
    if (TEMP_FAILURE_RETRY(fsync(fd)) == 0)
        return true;
    if (errno != EINVAL && errno != EOPNOTSUPP)
        return fail_errno(err, "could not sync \"%s\"", path);
    fail(err, "could not sync \"%s\": its file system, of type %s, cannot sync a directory", path,
         path_mount_type(path).text);
    error_set_hint(err,
                   "A new file could vanish in a power cut. Use a local file system or NFS. To "
                   "keep a copy of the WAL on this one, set forward_command.");
    errno = EINVAL;
    return false;
}

bool directory_create(const char *path, struct error *err)
{
    struct path parent = path_parent(path);
    /* Even a parent that exists: a killed process may have made it, and not synced that. */
    if (access(path, F_OK) != 0 && strcmp(parent.text, path) != 0 &&
        !directory_create(parent.text, err))
        return false;
    if (TEMP_FAILURE_RETRY(mkdir(path, DIRECTORY_MODE)) != 0) {
        if (errno != EEXIST)
            return fail_errno(err, "could not create directory \"%s\"", path);
        /* A parent that we cannot read is not one that we made an entry in. */
        if (access(parent.text, R_OK | W_OK) != 0 && errno != EIO)
            return true;
    }
    return directory_sync(parent.text, err);
}

static void cleanup_directory(DIR **directory)
{
    if (*directory)
        closedir(*directory);
}

bool directory_each(const char *path, bool (*visit)(void *, const char *, struct error *),
                    void *context, struct error *err)
{
    CLEANUP(cleanup_directory) DIR *directory = opendir(path);
    if (!directory)
        return fail_errno(err, "could not open directory \"%s\"", path);
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(directory);
        if (!entry)
            return errno == 0 || fail_errno(err, "could not read directory \"%s\"", path);
        thread_note_progress();
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            !visit(context, entry->d_name, err))
            return false;
    }
}

bool file_rename(const char *from, const char *to, struct error *err)
{
    if (TEMP_FAILURE_RETRY(rename(from, to)) != 0)
        return fail_errno(err, "could not rename \"%s\" to \"%s\"", from, to);
    return directory_sync(path_parent(to).text, err);
}

bool file_replace(const char *path, mode_t mode, const struct iovec *parts, size_t count,
                  struct error *err)
{
    struct path draft = path_format("%s.new", path);
    /* A draft that a crash left behind would keep its own mode. */
    if (!file_remove(draft.text, err))
        return false;
    AUTO_CLOSE int fd =
        (int)TEMP_FAILURE_RETRY(open(draft.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (fd < 0)
        return fail_errno(err, "could not create \"%s\"", draft.text);
    for (size_t i = 0, offset = 0; i < count; offset += parts[i++].iov_len)
        if (!file_write(fd, draft.text, offset, parts[i].iov_base, parts[i].iov_len, err))
            return false;
    return file_sync(fd, draft.text, err) && file_rename(draft.text, path, err);
}

bool file_remove(const char *path, struct error *err)
{
    return TEMP_FAILURE_RETRY(unlink(path)) == 0 || errno == ENOENT ||
           fail_errno(err, "could not remove \"%s\"", path);
}

bool file_lock(int fd, const char *what, const char *path, struct error *err)
{
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno != EWOULDBLOCK)
        return fail_errno(err, "could not lock %s \"%s\"", what, path);
    fail(err, "%s \"%s\" is in use by another pmwal process", what, path);
    error_set_hint(err, "Stop that process, or give this one its own %s.", what);
    errno = EWOULDBLOCK;
    return false;
}

bool path_is_missing(const char *path)
{
    return access(path, F_OK) != 0 && errno == ENOENT;
}

static bool remove_entry(void *directory, const char *name, struct error *err)
{
    return file_remove(path_format("%s/%s", (const char *)directory, name).text, err) ||
           errno == EISDIR;
}

bool directory_clear(const char *path, struct error *err)
{
    return directory_each(path, remove_entry, (void *)path, err);
}
