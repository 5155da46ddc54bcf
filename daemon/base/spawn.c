#include "base/spawn.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#include "util/file.h"

/* An input of -1 is none. */
static bool spawn(const char *path, char *const *arguments, char *const *environment,
                  const int fds[3], short flags, pid_t *pid, struct error *err)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    if (fds[0] < 0)
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    else
        posix_spawn_file_actions_adddup2(&actions, fds[0], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fds[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fds[2], STDERR_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             (short)(flags | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF));

    int result = posix_spawnp(pid, path, &actions, &attributes, arguments, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    errno = result;
    return result == 0 || fail_errno(err, "could not start \"%s\"", path);
}

bool spawn_program(const char *path, char *const *arguments, char *const *environment,
                   int output_fd, pid_t *pid, struct error *err)
{
    return spawn(path, arguments, environment, (int[]){-1, output_fd, output_fd},
                 POSIX_SPAWN_SETPGROUP, pid, err);
}

bool spawn_filter(char *const *arguments, char *const *environment, const int fds[3], pid_t *pid,
                  struct error *err)
{
    return spawn(arguments[0], arguments, environment, fds, 0, pid, err);
}

/* posix_spawn cannot set a parent-death signal. But whichever end of a pipe is closed first sends
 * the other end's signal to its owner. */
bool tether_child(pid_t pid, struct tether *tether, struct error *err)
{
    bool tied = pipe2(tether->ends, O_CLOEXEC) == 0;
    for (size_t i = 0; tied && i < COUNT_OF(tether->ends); i++)
        tied = fcntl(tether->ends[i], F_SETOWN, pid) == 0 &&
               fcntl(tether->ends[i], F_SETSIG, SIGKILL) == 0 &&
               fcntl(tether->ends[i], F_SETFL, O_ASYNC) == 0;
    return tied || fail_errno(err, "could not watch process %d", (int)pid);
}

void tether_cut(struct tether *tether)
{
    cleanup_close(&tether->ends[0]);
    cleanup_close(&tether->ends[1]);
}

bool check_exit_status(int status, struct error *err)
{
    if (WIFSIGNALED(status))
        return fail(err, "it was ended by signal %d", WTERMSIG(status));
    return WEXITSTATUS(status) == 0 || fail(err, "it exited with code %d", WEXITSTATUS(status));
}

bool read_output_end(int fd, const char *name, size_t limit, char **text, struct error *err)
{
    uint64_t size;
    if (!file_size(fd, name, &size, err))
        return false;
    size_t length = min_u64(size, limit);
    *text = calloc(length + 1, 1);
    return (*text || fail_memory(err)) && file_read(fd, name, size - length, *text, length, err);
}

bool detach_with_input(int fd)
{
    int nothing = open("/dev/null", O_WRONLY);
    if (nothing < 0 || setsid() < 0 || dup2(fd, STDIN_FILENO) < 0 ||
        dup2(nothing, STDOUT_FILENO) < 0 || dup2(nothing, STDERR_FILENO) < 0)
        return false;
    closefrom(STDERR_FILENO + 1);
    return true;
}
