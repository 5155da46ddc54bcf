/* Gives files bad sectors, in a test build of the program. While FILE.bad/OFFSET exists, no read
 * of that page of FILE succeeds. As on a disk, a write of the whole page mends it. */
#include <dirent.h>

#include "util/file.h"

#define PAGE 4096

/* Whether a bad page is left in the range. */
static bool meets_bad_page(int fd, uint64_t start, size_t size, bool writing)
{
    struct path file = {0};
    bool met = false;
    if (readlink(path_format("/proc/self/fd/%d", fd).text, file.text, DIRECTORY_MAX) < 0)
        return false;
    DIR *bad = opendir(path_format("%s.bad", file.text).text);
    for (struct dirent *entry; bad && (entry = readdir(bad));) {
        uint64_t page = strtoull(entry->d_name, NULL, 10);
        if (entry->d_name[0] == '.' || page + PAGE <= start || page >= start + size)
            continue;
        if (writing && page >= start && page + PAGE <= start + size)
            unlinkat(dirfd(bad), entry->d_name, 0);
        else
            met = true;
    }
    if (bad)
        closedir(bad);
    errno = met ? EIO : 0;
    return met;
}

/* NOLINTBEGIN: the linker dictates these names. */
__typeof__(pread64) __real_pread64, __wrap_pread64;
__typeof__(pwrite64) __real_pwrite64, __wrap_pwrite64;

ssize_t __wrap_pread64(int fd, void *data, size_t size, off_t offset)
{
    return meets_bad_page(fd, offset, size, false) ? -1 : __real_pread64(fd, data, size, offset);
}

ssize_t __wrap_pwrite64(int fd, const void *data, size_t size, off_t offset)
{
    return meets_bad_page(fd, offset, size, true) ? -1 : __real_pwrite64(fd, data, size, offset);
}
/* NOLINTEND */
