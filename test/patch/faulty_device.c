/* Preloaded into a server, since nothing at hand can poison memory or cut a module's power.
 * $FAULTY_DEVICE names a directory that describes the device:
 *
 *     sys/      stands in for the parts of /sys that lead from a block device to its modules
 *     poison    "OFFSET PATH": that byte of that file is unreadable, and no mapping can be faulted
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static const char *in_device(const char *name, char path[static PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/%s", getenv("FAULTY_DEVICE"), name);
    return path;
}

static bool read_poison(char text[static PATH_MAX])
{
    int saved_errno = errno;
    int fd = open(in_device("poison", text), O_RDONLY | O_CLOEXEC);
    errno = saved_errno;
    if (fd < 0)
        return false;
    memset(text, 0, PATH_MAX);
    bool found = read(fd, text, PATH_MAX - 1) > 0;
    close(fd);
    return found;
}

static bool meets_poison(int fd, off64_t start, size_t size)
{
    char poison[PATH_MAX], link[32], file[PATH_MAX] = "", *space;
    if (!read_poison(poison))
        return false;
    off64_t offset = strtoll(poison, &space, 10);
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    return readlink(link, file, sizeof(file) - 1) > 0 && strcmp(file, space + 1) == 0 &&
           offset >= start && offset < start + (off64_t)size;
}

/* NOLINTBEGIN: the C library names these parameters otherwise. */
FILE *fopen64(const char *name, const char *mode)
{
    char path[PATH_MAX];
    if (strstr(name, "/sys/dev/block/") == name || strstr(name, "/sys/bus/nd/") == name)
        name = in_device(name, path);
    return REAL(fopen64)(name, mode);
}

ssize_t pread64(int fd, void *data, size_t size, off64_t offset)
{
    if (!meets_poison(fd, offset, size))
        return REAL(pread64)(fd, data, size, offset);
    errno = EIO;
    return -1;
}

int madvise(void *address, size_t size, int advice)
{
    char poison[PATH_MAX];
    if (advice != MADV_POPULATE_WRITE || !read_poison(poison))
        return REAL(madvise)(address, size, advice);
    errno = EHWPOISON;
    return -1;
}
/* NOLINTEND */
