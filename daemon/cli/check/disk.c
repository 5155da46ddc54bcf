#include <glob.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "cli/check/check.h"

#define STACKED_DEVICES_MAX 8

/* Descends through partitions, and through volumes that lie on a single device. */
static struct path disk_of(dev_t device)
{
    struct path disk = path_format("/sys/dev/block/%u:%u", major(device), minor(device));
    for (int depth = 0; depth < STACKED_DEVICES_MAX; depth++) {
        AUTO_FREE char *real = realpath(disk.text, NULL);
        if (!real)
            break;
        if (access(path_format("%s/partition", real).text, F_OK) == 0) {
            disk = path_parent(real);
            continue;
        }
        glob_t below;
        bool single = glob(path_format("%s/slaves/*", real).text, 0, NULL, &below) == 0 &&
                      below.gl_pathc == 1;
        disk = path_format("%s", single ? below.gl_pathv[0] : real);
        globfree(&below);
        if (!single)
            break;
    }
    return disk;
}

/* A ring that has not been created yet will be where its directory is. */
static bool device_of(const char *path, dev_t *device)
{
    struct stat status;
    if (stat(path, &status) != 0 && (errno != ENOENT || stat(path_parent(path).text, &status) != 0))
        return false;
    *device = status.st_dev;
    return !S_ISCHR(status.st_mode); /* device-DAX holds nothing else */
}

bool same_disk(const char *a, const char *b)
{
    dev_t first;
    dev_t second;
    return device_of(a, &first) && device_of(b, &second) &&
           strcmp(disk_of(first).text, disk_of(second).text) == 0;
}
