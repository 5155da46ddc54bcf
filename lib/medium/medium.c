/* Chooses a back end for a path. */
#include "medium/medium.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "medium/backends.h"
#include "util/mount.h"

/* One sync of a whole ring on a slow disk would look like a hang. */
#define SYNC_STEP (32 * MIB)

const char *const persist_names[] = {"auto", "pmem", "direct", "fdatasync", "emulate", NULL};

bool medium_is_device(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISCHR(status.st_mode);
}

bool medium_remove_file(const char *path, struct error *err)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return errno == ENOENT || fail_errno(err, "could not examine \"%s\"", path);
    return S_ISREG(status.st_mode) ? file_remove(path, err)
                                   : fail(err, "\"%s\" is not a regular file", path);
}

static bool device_size(const char *path, uint64_t *size, struct error *err)
{
    struct stat status;
    char text[32] = "";
    if (stat(path, &status) != 0)
        return fail_errno(err, "could not examine \"%s\"", path);
    struct path attribute =
        path_format("/sys/dev/char/%u:%u/size", major(status.st_rdev), minor(status.st_rdev));
    AUTO_CLOSE int fd = file_open(attribute.text, O_RDONLY, err);
    if (fd < 0 || TEMP_FAILURE_RETRY(read(fd, text, sizeof(text) - 1)) <= 0)
        return fail(err, "\"%s\" is neither a regular file nor a device-DAX node", path);
    *size = strtoull(text, NULL, 10);
    return true;
}

static struct medium *open_for_writing(const struct medium *base, struct error *err)
{
    const char *path = base->path.text;
    enum persist persist = base->persist;
    bool automatic = persist == PERSIST_AUTO;
    struct medium *medium = NULL;

    if (automatic || persist == PERSIST_PMEM || persist == PERSIST_EMULATE) {
        medium = mapped_open(base, persist == PERSIST_EMULATE, err);
        if (medium || !automatic || err->kind != ERROR_ABSENT)
            return medium;
    }
    if (medium_is_device(path)) {
        fail(err, "device \"%s\" can only be used with persist = pmem", path);
        return NULL;
    }
    if (automatic && path_is_volatile(path)) {
        fail(err, "\"%s\" is on a file system in RAM, which does not survive a power cut",
             path_parent(path).text);
        with_hint(err, "Put the ring on a disk or on persistent memory. For tests, set "
                       "persist = emulate.");
        return NULL;
    }
    if (automatic || persist == PERSIST_DIRECT) {
        medium = direct_open(base, true, err);
        if (medium || !automatic || err->kind != ERROR_ABSENT)
            return medium;
    }
    return buffered_open(base, err);
}

static bool is_dax_file(int fd)
{
    struct statx status;
    return statx(fd, "", AT_EMPTY_PATH, 0, &status) == 0 && status.stx_attributes & STATX_ATTR_DAX;
}

static struct medium *open_for_reading(const struct medium *base, struct error *err)
{
    /* A mapping tells poison, which is damage, from any other failure to read. */
    if (medium_is_device(base->path.text) || is_dax_file(base->fd))
        return mapped_open_read_only(base, err);
    /* Cached pages could go stale beside a daemon that writes directly. */
    struct medium *medium = direct_open(base, false, err);
    return medium || err->kind != ERROR_ABSENT ? medium : buffered_open(base, err);
}

static const char *warning_for(const char *path)
{
    static const char *const overlays[] = {
        [OVERLAY_VOLATILE] = "it is on a volatile overlayfs, which ignores syncs",
        [OVERLAY_NOT_ON_DISK] = "it is on overlayfs, whose upper layer shows no disk under it",
    };
    return path_is_volatile(path) ? "its file system is in RAM" : overlays[file_overlay(path)];
}

static bool open_medium(const char *path, enum persist persist, bool writable,
                        struct medium **medium, struct error *err)
{
    AUTO_CLOSE int fd = file_open(path, (writable ? O_RDWR : O_RDONLY) | O_NONBLOCK, err);
    struct medium base = {
        .persist = persist, .block_size = 4 * KIB, .fd = fd, .path = path_format("%s", path)};
    if (fd < 0 || (writable && !file_lock(fd, "ring", path, err)))
        return false;
    bool device = medium_is_device(path);
    if (!(device ? device_size(path, &base.size, err) : file_size(fd, path, &base.size, err)))
        return false;
    if (base.size < MEDIUM_BLOCK_MAX)
        return fail_as(err, ERROR_DAMAGE, "\"%s\" is too short to be a ring", path);
    if (!device)
        base.warning = warning_for(path);

    *medium = writable ? open_for_writing(&base, err) : open_for_reading(&base, err);
    if (*medium)
        fd = -1;
    else if (err->kind == ERROR_ABSENT)
        err->kind = ERROR_OTHER;
    return *medium != NULL;
}

bool medium_open(const char *path, enum persist persist, struct medium **medium, struct error *err)
{
    return open_medium(path, persist, true, medium, err);
}

bool medium_open_read_only(const char *path, struct medium **medium, struct error *err)
{
    return open_medium(path, PERSIST_AUTO, false, medium, err);
}

void medium_close(struct medium **medium)
{
    if (!*medium)
        return;
    if ((*medium)->ops->close)
        (*medium)->ops->close(*medium);
    close((*medium)->fd);
    free(TAKE(*medium));
}

bool medium_read_file(struct medium *medium, int fd, uint64_t offset, void *data, size_t size,
                      struct error *err)
{
    /* A failure may be transient, so a sector is given up only after a second one. */
    for (int tries = medium->salvaging ? 2 : 1; tries > 0; tries--) {
        if (file_read(fd, medium->path.text, offset, data, size, err))
            return true;
        if (err->kind == ERROR_DAMAGE || errno != EIO)
            return false;
    }
    if (!medium->salvaging)
        return with_hint(err, "Look for device errors in the kernel's log. If the sector is lost "
                              "for good, stop pmwal: \"pmwal skip-gap\" then gives it up.");
    medium->unreadable = true;
    err->kind = ERROR_DAMAGE;
    return false;
}

void medium_forget_cache(struct medium *medium)
{
    if (medium->persist == PERSIST_FDATASYNC)
        posix_fadvise(medium->fd, 0, 0, POSIX_FADV_DONTNEED);
}

bool medium_create_file(const char *path, uint64_t size, struct error *err)
{
    AUTO_FREE void *zeros = calloc(CHUNK_SIZE, 1);
    if (!zeros)
        return fail_memory(err);
    AUTO_CLOSE int fd = file_open(path, O_WRONLY | O_CREAT | O_TRUNC, err);
    if (fd < 0)
        return false;
    /* One request gets large aligned extents, which DAX needs for huge pages. */
    if (TEMP_FAILURE_RETRY(fallocate(fd, 0, 0, (off_t)size)) != 0 && errno != EOPNOTSUPP)
        return fail_errno(err, "could not reserve %llu MB for \"%s\"",
                          (unsigned long long)(size / MIB), path);
    for (uint64_t offset = 0; offset < size; offset += CHUNK_SIZE) {
        if (!file_write(fd, path, offset, zeros, min_u64(CHUNK_SIZE, size - offset), err))
            return false;
        if (offset > 0 && offset % SYNC_STEP == 0 && !file_sync(fd, path, err))
            return false;
    }
    if (!file_sync(fd, path, err))
        return false;
    /* Direct writes would have to evict these pages one by one. */
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    return true;
}
