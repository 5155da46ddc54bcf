/* The room on a file system. */
#pragma once

#include <stdint.h>
#include <sys/statvfs.h>

struct disk_space {
    uint64_t available; /* to an ordinary user */
    uint64_t capacity;
};

/* Zeros if the file system does not say. */
static inline struct disk_space disk_space_of(const char *path)
{
    struct statvfs status;
    if (statvfs(path, &status) != 0)
        return (struct disk_space){0};
    return (struct disk_space){(uint64_t)status.f_bavail * status.f_frsize,
                               (uint64_t)status.f_blocks * status.f_frsize};
}
