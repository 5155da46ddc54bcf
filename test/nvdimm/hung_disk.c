/* Lets a disk hang, in a test build of the program. While the file $PMWAL_HANG exists, the ack
 * thread's writes do not return. It creates $PMWAL_HANG.reached when one of them begins to wait.
 * Creating $PMWAL_HANG.pass lets one write through. */
#include <fcntl.h>

#include "util/file.h"

static bool is_ack_thread(void)
{
    char name[16] = "";
    pthread_getname_np(pthread_self(), name, sizeof(name));
    return strcmp(name, "pmwal ack") == 0;
}

/* NOLINTBEGIN: the linker dictates these names. */
__typeof__(pwrite64) __real_pwrite64, __wrap_pwrite64;

ssize_t __wrap_pwrite64(int fd, const void *data, size_t size, off_t offset)
{
    const char *hang = getenv("PMWAL_HANG");
    while (hang && is_ack_thread() && access(hang, F_OK) == 0) {
        if (unlink(path_format("%s.pass", hang).text) == 0)
            break;
        close(open(path_format("%s.reached", hang).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
        usleep(10 * 1000);
    }
    return __real_pwrite64(fd, data, size, offset);
}
/* NOLINTEND */
