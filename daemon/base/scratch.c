#include "base/scratch.h"

#include <fcntl.h>
#include <sys/wait.h>

#include "base/spawn.h"

/* rm is safe in a directory that has been lent to another user. A fork would stall the daemon. */
static bool start_remover(struct scratch *scratch, struct error *err)
{
    char *words[] = {"/bin/sh", "-c", "read -r line; exec /bin/rm -rf -- \"$0\"",
                     scratch->path.text, NULL};
    AUTO_CLOSE int nothing = open("/dev/null", O_WRONLY | O_CLOEXEC);
    int ends[2];
    if (nothing < 0 || pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(err, "could not start a process");
    AUTO_CLOSE int theirs = ends[0];
    scratch->lifeline = ends[1];
    if (spawn_filter(words, environ, (int[]){theirs, nothing, nothing}, &scratch->remover, err))
        return true;
    scratch->remover = 0;
    close(scratch->lifeline);
    return false;
}

bool scratch_create(struct scratch *scratch, struct error *err)
{
    const char *parent = getenv("TMPDIR");
    if (!path_absolute(parent && *parent ? parent : "/tmp", &scratch->path, err))
        return false;
    struct path above = scratch->path;
    scratch->path = path_format("%s/pmwal-XXXXXX", above.text);
    if (!mkdtemp(scratch->path.text))
        return fail_errno(err, "could not create a directory in \"%s\"", above.text) ||
               with_hint(err, "Set TMPDIR to a directory for temporary files.");
    if (start_remover(scratch, err))
        return true;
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
