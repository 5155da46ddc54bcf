#include "cli/programs.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/text.h"
#include "walreceiver/connection.h"

#define MESSAGES_MAX 700

static bool apply_setup(const struct program_setup *setup)
{
    return (!setup->user || ((setup->keeps_groups || setgroups(0, NULL) == 0) &&
                             setgid(setup->group) == 0 && setuid(setup->user) == 0)) &&
           (!setup->directory || chdir(setup->directory) == 0) &&
           (!setup->zone || setenv("TZ", setup->zone, true) == 0);
}

/* A change of user would cancel the signal, so that comes first. */
static _Noreturn void execute(const struct program_setup *setup, const char *const *words,
                              pid_t parent, int output, int messages)
{
    int input = setup->input ? setup->input : open("/dev/null", O_RDONLY | O_CLOEXEC);
    signal(SIGPIPE, SIG_DFL);
    if (apply_setup(setup) && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
        dup2(input, STDIN_FILENO) >= 0 &&
        dup2(setup->output ? setup->output : output, STDOUT_FILENO) >= 0 &&
        dup2(messages, STDERR_FILENO) >= 0 && setenv("LC_ALL", "C", true) == 0)
        execvp(words[0], (char *const *)words);
    dprintf(messages, "%s", strerror(errno));
    _exit(EXIT_NOT_RUN);
}

/* At most this much of the end, and from the start of a line if there is one. */
static bool read_end(int fd, uint64_t limit, char **text, struct error *err)
{
    const char *name = "a program's output";
    uint64_t size;
    if (!file_size(fd, name, &size, err))
        return false;
    size_t length = min_u64(size, limit);
    AUTO_FREE char *end = calloc(length + 1, 1);
    if (!end)
        return fail_memory(err);
    if (!file_read(fd, name, size - length, end, length, err))
        return false;
    if (length > 0 && end[length - 1] == '\n')
        end[length - 1] = '\0';
    const char *line = length < size ? strchr(end, '\n') : NULL;
    *text = strdup(line ? line + 1 : end);
    return *text || fail_memory(err);
}

static bool run(const struct program_setup *setup, const char *const *words, char **output,
                struct error *err)
{
    AUTO_CLOSE int printed = memfd_create("output", MFD_CLOEXEC);
    AUTO_CLOSE int messages = memfd_create("messages", MFD_CLOEXEC);
    AUTO_FREE char *cause = NULL;
    pid_t parent = getpid();
    pid_t child = printed < 0 || messages < 0 ? -1 : fork();
    int status;
    if (child == 0)
        execute(setup, words, parent, printed, messages);
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return fail_errno(err, "could not run \"%s\"", words[0]);
    if (WIFSIGNALED(status))
        return fail(err, "\"%s\" was ended by signal %d", words[0], WTERMSIG(status));
    if (WEXITSTATUS(status) == 0)
        return !output || read_end(printed, MIB, output, err);
    if (!read_end(messages, MESSAGES_MAX, &cause, err))
        return false;
    fail_libpq(err, path_format("\"%s\" exited with code %d", words[0], WEXITSTATUS(status)).text,
               *cause ? cause : "it gave no reason");
    err->kind = ERROR_OTHER;
    return false;
}

bool program_run_with(const struct program_setup *setup, const char *const *words, char **output,
                      struct error *err)
{
    if (!setup->programs)
        return run(setup, words, output, err);
    struct path program = path_format("%s/%s", setup->programs->bindir.text, words[0]);
    size_t count = 1;
    while (words[count])
        count++;
    AUTO_FREE const char **line = calloc(count + 1, sizeof(*line));
    if (!line)
        return fail_memory(err);
    memcpy(line, words, count * sizeof(*line));
    line[0] = program.text;
    return run(setup, line, output, err);
}

bool program_run(const char *const *words, char **output, struct error *err)
{
    return program_run_with(&(struct program_setup){0}, words, output, err);
}

bool remove_tree(const char *path, struct error *err)
{
    return program_run(WORDS("rm", "-rf", "--", path), NULL, err);
}

bool programs_run(const struct programs *programs, const char *const *words, char **output,
                  struct error *err)
{
    return program_run_with(&(struct program_setup){.programs = programs}, words, output, err);
}

static bool try_directory(int version, const char *directory, struct programs *programs,
                          struct error *err)
{
    static const char banner[] = "postgres (PostgreSQL) ";
    AUTO_FREE char *output = NULL;
    if (!path_absolute(directory, &programs->bindir, err))
        return false;
    if (path_is_missing(path_format("%s/postgres", programs->bindir.text).text))
        return fail(err, "there is no program \"postgres\" in \"%s\"", directory);
    if (!programs_run(programs, WORDS("postgres", "--version"), &output, err))
        return false;
    return (starts_with(output, banner) && strtol(output + strlen(banner), NULL, 10) == version) ||
           fail(err, "\"%s\" has %.100s, but the cluster is of version %d", directory, output,
                version);
}

bool programs_find(int version, const char *given, const char *likely, struct programs *programs,
                   struct error *err)
{
    const char *path = getenv("PATH");
    AUTO_FREE char *copy = strdup(path ? path : "");
    bool found = false;
    if (!copy)
        return fail_memory(err);
    if (given) {
        found = try_directory(version, given, programs, err);
        if (!found)
            err->kind = ERROR_OPTION;
    } else {
        found =
            (likely && try_directory(version, likely, programs, err)) ||
            try_directory(version, path_format("/usr/lib/postgresql/%d/bin", version).text,
                          programs, err) ||
            try_directory(version, path_format("/usr/pgsql-%d/bin", version).text, programs, err);
        for (char *rest = copy; rest && !found;) {
            const char *directory = strsep(&rest, ":");
            found = directory[0] == '/' && try_directory(version, directory, programs, err);
        }
        if (!found)
            error_set(err, ERROR_OTHER, "could not find the programs of PostgreSQL %d", version);
    }
    return found ||
           with_hint(err, "Give --bindir the directory with PostgreSQL %d's server.", version);
}

bool take_groups_of(uid_t user, gid_t group)
{
    const struct passwd *account = getpwuid(user);
    return (account ? initgroups(account->pw_name, group) : setgroups(0, NULL)) == 0;
}

bool become_owner_of(const char *directory, struct error *err)
{
    struct stat status;
    if (stat(directory, &status) != 0)
        return fail_errno(err, "could not find \"%s\"", directory);
    if (status.st_uid == 0) {
        fail(err, "\"%s\" belongs to root, as whom PostgreSQL does not run", directory);
        return with_hint(err, "Name a directory of the server's user.");
    }
    if (geteuid() == status.st_uid)
        return true;
    if (geteuid() != 0) {
        fail(err, "\"%s\" belongs to user %u", directory, (unsigned)status.st_uid);
        return with_hint(err, "Run this as that user, or as root.");
    }
    const struct passwd *user = getpwuid(status.st_uid);
    gid_t group = user ? user->pw_gid : status.st_gid;
    if ((user ? initgroups(user->pw_name, group) : setgroups(0, NULL)) != 0 || setgid(group) != 0 ||
        setuid(status.st_uid) != 0)
        return fail_errno(err, "could not act as the owner of \"%s\"", directory);
    /* libpq finds passwords and certificates by these. */
    const char *passwords = getenv("PGPASSFILE");
    if (passwords && access(passwords, R_OK) != 0)
        unsetenv("PGPASSFILE");
    return !user || setenv("HOME", user->pw_dir, true) == 0 || fail_memory(err);
}
