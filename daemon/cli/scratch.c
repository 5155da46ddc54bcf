#include "cli/scratch.h"

#include <fcntl.h>
#include <sys/wait.h>

bool detach_with_input(int fd)
{
    int nothing = open("/dev/null", O_WRONLY);
    if (nothing < 0 || setsid() < 0 || dup2(fd, STDIN_FILENO) < 0 ||
        dup2(nothing, STDOUT_FILENO) < 0 || dup2(nothing, STDERR_FILENO) < 0)
        return false;
    closefrom(STDERR_FILENO + 1);
    return true;
}

/* rm is safe in a directory that has been lent to another user. */
static _Noreturn void remove_when_closed(int lifeline, const char *path)
{
    char byte;
    if (detach_with_input(lifeline) && TEMP_FAILURE_RETRY(read(STDIN_FILENO, &byte, 1)) == 0)
        execl("/bin/rm", "rm", "-rf", "--", path, NULL);
    _exit(EXIT_FAILURE);
}

bool scratch_create(struct scratch *scratch, struct error *err)
{
    const char *parent = getenv("TMPDIR");
    int ends[2];
    if (!path_absolute(parent && *parent ? parent : "/tmp", &scratch->path, err))
        return false;
    struct path above = scratch->path;
    scratch->path = path_format("%s/pmwal-XXXXXX", above.text);
    if (!mkdtemp(scratch->path.text))
        return fail_errno(err, "could not create a directory in \"%s\"", above.text) ||
               with_hint(err, "Set TMPDIR to a directory for temporary files.");
    if (pipe2(ends, O_CLOEXEC) == 0) {
        AUTO_CLOSE int theirs = ends[0];
        scratch->lifeline = ends[1];
        scratch->remover = fork();
        if (scratch->remover == 0)
            remove_when_closed(theirs, scratch->path.text);
        if (scratch->remover > 0)
            return true;
        cleanup_close(&scratch->lifeline);
    }
    error_set_errno(err, "could not start a process");
    rmdir(scratch->path.text);
    return false;
}

void scratch_remove(struct scratch *scratch)
{
    if (scratch->remover <= 0)
        return;
    close(scratch->lifeline);
    TEMP_FAILURE_RETRY(waitpid(scratch->remover, NULL, 0));
    scratch->remover = 0;
}
