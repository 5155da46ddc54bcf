/* Child processes, by posix_spawn, which is safe among threads and does not stall the daemon as a
 * fork would. It cannot change the user: for that, commands have cli/programs.h. */
#pragma once

#include "util/base.h"
#include "util/error.h"

/* The child has no input, and both its outputs go to the descriptor. It leads a process group, and
 * inherits none of the daemon's signal handling, but the calling thread's priority. */
bool spawn_program(const char *path, char *const *arguments, char *const *environment,
                   int output_fd, pid_t *pid, struct error *err);
/* A program from PATH, with these as its input, output and errors. It stays in our process group,
 * so that a terminal's interrupt ends it too. */
bool spawn_filter(char *const *arguments, char *const *environment, const int fds[3], pid_t *pid,
                  struct error *err);

/* Kills a child once it is cut, or this process has ended in any way. It starts as {{-1, -1}}. */
struct tether {
    int ends[2];
};

bool tether_child(pid_t pid, struct tether *tether, struct error *err);
void tether_cut(struct tether *tether);

/* Fails, in words about "it", unless waitpid's status is that of exit code 0. */
bool check_exit_status(int status, struct error *err);

/* The last bytes of a file to which a child has written, as a string that the caller frees. */
bool read_output_end(int fd, const char *name, size_t limit, char **text, struct error *err);

/* For a forked process that may outlive its parent: leaves the parent's session, and closes all of
 * its descriptors but this one, which becomes standard input. */
bool detach_with_input(int fd);
