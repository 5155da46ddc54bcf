#include "util/mount.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>

/* An overlay's options name all of its layers. */
#define MOUNT_LINE_MAX (128 * KIB)

struct mount {
    struct mount_type type;
    bool ignores_syncs;
};

static void close_mounts(FILE **mounts)
{
    if (*mounts)
        endmntent(*mounts);
}

static bool lies_under(const char *path, const char *directory)
{
    size_t length = strcmp(directory, "/") == 0 ? 0 : strlen(directory);
    return strncmp(path, directory, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

/* The deepest mount above the path. Of several in one place, the last hides the others. */
static struct mount find_mount(const char *path)
{
    struct mount found = {.type = {"unknown"}};
    AUTO_FREE char *real = realpath(path, NULL);
    AUTO_FREE char *line = malloc(MOUNT_LINE_MAX);
    CLEANUP(close_mounts) FILE *mounts = setmntent("/proc/self/mounts", "re");
    struct mntent entry;
    size_t depth = 0;
    while (real && line && mounts && getmntent_r(mounts, &entry, line, MOUNT_LINE_MAX)) {
        if (strlen(entry.mnt_dir) < depth || !lies_under(real, entry.mnt_dir))
            continue;
        depth = strlen(entry.mnt_dir);
        snprintf(found.type.text, sizeof(found.type.text), "%s", entry.mnt_type);
        found.ignores_syncs = hasmntopt(&entry, "volatile") || hasmntopt(&entry, "fsync=volatile");
    }
    return found;
}

struct mount_type path_mount_type(const char *path)
{
    return find_mount(path).type;
}

bool path_is_volatile(const char *path)
{
    struct statfs status;
    return statfs(path, &status) == 0 &&
           (status.f_type == TMPFS_MAGIC || status.f_type == RAMFS_MAGIC ||
            status.f_type == HUGETLBFS_MAGIC);
}

/* A container cannot see the upper layer's directory. But overlayfs passes this request on to it,
 * and only a file system on a disk can say where a file's blocks lie. */
static bool lacks_extents(const char *path)
{
    struct fiemap request = {.fm_length = 1};
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fd >= 0 && ioctl(fd, FS_IOC_FIEMAP, &request) != 0 && errno == EOPNOTSUPP;
}

enum overlay file_overlay(const char *path)
{
    struct statfs status;
    if (statfs(path, &status) != 0 || status.f_type != OVERLAYFS_SUPER_MAGIC)
        return OVERLAY_NONE;
    if (find_mount(path).ignores_syncs)
        return OVERLAY_VOLATILE;
    return lacks_extents(path) ? OVERLAY_NOT_ON_DISK : OVERLAY_NONE;
}
