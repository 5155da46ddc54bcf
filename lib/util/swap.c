#include "util/swap.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

static struct path spare_path(const char *path)
{
    return path_format("%s.spare", path);
}

/* It was once the file itself, so an operator may have put it there as another user, or a backup
 * may share it by a link. Such a one is not ours to overwrite. */
static int open_spare(const char *spare, uint64_t *size, struct error *err)
{
    struct stat status;
    int fd = file_open(spare, O_RDWR | O_NOFOLLOW | O_NONBLOCK, err);
    if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink <= 1) {
        *size = (uint64_t)status.st_size;
        return fd;
    }
    cleanup_close(&fd);
    *size = 0;
    return file_remove(spare, err) ? file_open(spare, O_RDWR | O_CREAT | O_EXCL, err) : -1;
}

bool swap_reserve(const char *path, size_t size, struct error *err)
{
    struct path spare = spare_path(path);
    uint64_t held;
    AUTO_CLOSE int fd = open_spare(spare.text, &held, err);
    if (fd < 0 || held >= size)
        return fd >= 0;
    /* Written, not just allocated: a file system may need space to note the first write. */
    AUTO_FREE char *zeros = calloc(size - held, 1);
    if (!zeros)
        return fail_memory(err);
    return file_write(fd, spare.text, held, zeros, size - held, err) &&
           file_sync(fd, spare.text, err);
}

static bool fill_spare(const char *spare, const struct iovec *parts, size_t count, size_t *size,
                       struct error *err)
{
    uint64_t held;
    AUTO_CLOSE int fd = open_spare(spare, &held, err);
    if (fd < 0)
        return false;
    for (size_t i = 0; i < count; *size += parts[i++].iov_len)
        if (!file_write(fd, spare, *size, parts[i].iov_base, parts[i].iov_len, err))
            return false;
    if (held > *size && TEMP_FAILURE_RETRY(ftruncate(fd, (off_t)*size)) != 0)
        return fail_errno(err, "could not truncate \"%s\"", spare);
    return file_sync(fd, spare, err);
}

/* 1. sync the directory   if the last exchange is not durable, the spare is what a crash keeps
 * 2. fill the spare       a crash here keeps the old version
 * 3. exchange the names   a crash here keeps either
 * 4. sync the directory   from here on, the new one */
bool swap_replace(const char *path, const struct iovec *parts, size_t count, struct error *err)
{
    struct path spare = spare_path(path);
    struct path directory = path_parent(path);
    struct error ignored;
    size_t size = 0;
    if (!directory_sync(directory.text, err) || !fill_spare(spare.text, parts, count, &size, err))
        return false;
    bool exchanged =
        TEMP_FAILURE_RETRY(renameat2(AT_FDCWD, spare.text, AT_FDCWD, path, RENAME_EXCHANGE)) == 0;
    /* The file may be new, and some file systems can only rename. */
    if (!exchanged && TEMP_FAILURE_RETRY(rename(spare.text, path)) != 0)
        return fail_errno(err, "could not rename \"%s\" to \"%s\"", spare.text, path);
    if (!directory_sync(directory.text, err))
        return false;
    if (!exchanged)
        swap_reserve(path, size, &ignored);
    return true;
}
