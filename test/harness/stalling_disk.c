/* Preloaded into a server. While the file $STALLING_DISK exists, its writes to WAL segments do not
 * begin, and the file says that one waits. A server that is killed then has lost that WAL, as in a
 * power cut. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool must_wait(const char *stall, int fd)
{
    char link[32];
    char path[PATH_MAX] = "";
    FILE *flag = fopen(stall, "r+");
    if (flag == NULL)
        return false;
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    bool is_segment = readlink(link, path, sizeof(path) - 1) > 0 && strstr(path, "/pg_wal/0");
    if (is_segment)
        fputs("waiting\n", flag);
    fclose(flag);
    return is_segment;
}

/* NOLINTBEGIN: the C library dictates these names. */
ssize_t stalling_pwrite(int fd, const void *data, size_t size, off_t offset) __asm__("pwrite");
ssize_t stalling_pwrite64(int fd, const void *data, size_t size, off_t offset) __asm__("pwrite64")
    __attribute__((alias("pwrite")));
/* NOLINTEND */

ssize_t stalling_pwrite(int fd, const void *data, size_t size, off_t offset)
{
    const char *stall = getenv("STALLING_DISK");
    while (stall && must_wait(stall, fd))
        usleep(10 * 1000);
    return syscall(SYS_pwrite64, fd, data, size, offset);
}
