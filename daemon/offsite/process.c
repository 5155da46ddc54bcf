/* One run of rclone. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/spawn.h"
#include "offsite/internal.h"

#define EXIT_NO_DIRECTORY 3
#define LOG_KEPT (64 * KIB)

/* The caller retries, and meanwhile the operator is told. rclone's own retries take minutes. */
static const char *const common_options[] = {
    "--retries=1",   "--low-level-retries=2", "--contimeout=15s",
    "--timeout=60s", "--ask-password=false",  "--stats=0",
    "--log-format=", "--transfers=8",         "--checkers=16",
};

static bool write_names(int fd, const struct remote_objects *objects, struct error *err)
{
    uint64_t offset = 0;
    FOR_EACH (object, objects) {
        struct path line = path_format("%s\n", object->name);
        if (!file_write(fd, "rclone's input", offset, line.text, strlen(line.text), err))
            return false;
        offset += strlen(line.text);
    }
    return true;
}

static char **make_environment(const struct rclone_call *call, struct error *err)
{
    AUTO_ARRAY ARRAY_OF(char *) variables = {0};
    /* Or rclone spends a third of its start on a table for drawing on terminals. */
    bool listed = array_add(&variables, (char *)"TCELL_MINIMIZE=1", err);
    for (const char *const *given = call->defaults; listed && given && *given; given++)
        if (!getenv(path_format("%.*s", (int)strcspn(*given, "="), *given).text))
            listed = array_add(&variables, (char *)*given, err);
    for (char **variable = environ; listed && *variable; variable++)
        listed = array_add(&variables, *variable, err);
    return listed && array_add(&variables, NULL, err) ? TAKE(variables.items) : NULL;
}

static bool start(const struct remote *remote, const struct rclone_call *call, const int fds[3],
                  pid_t *pid, struct error *err)
{
    const char *arguments[COUNT_OF(common_options) + COUNT_OF(call->arguments) + 6] = {"rclone"};
    size_t count = 1;
    for (const char *const *argument = call->arguments; *argument; argument++)
        arguments[count++] = *argument;
    for (size_t i = 0; i < COUNT_OF(common_options); i++)
        arguments[count++] = common_options[i];
    if (remote->config && remote->config[0]) {
        arguments[count++] = "--config";
        arguments[count++] = remote->config;
    }
    if (call->objects) {
        arguments[count++] = "--files-from-raw=-";
        arguments[count++] = "--no-traverse";
        if (!write_names(fds[0], call->objects, err))
            return false;
    }
    AUTO_FREE char **environment = make_environment(call, err);
    return environment && (spawn_filter((char *const *)arguments, environment, fds, pid, err) ||
                           with_hint(err, "The off-site copy needs rclone. Install it."));
}

static bool take_output(const struct remote *remote, const struct rclone_call *call, int fd,
                        struct error *err)
{
    AUTO_FREE char *chunk = malloc(CHUNK_SIZE);
    if (!chunk)
        return fail_memory(err);
    for (;;) {
        struct pollfd events[] = {{remote->stop_fd, POLLIN}, {fd, POLLIN}};
        if (TEMP_FAILURE_RETRY(poll(events, COUNT_OF(events), -1)) < 0)
            return fail_errno(err, "could not wait for rclone");
        if (events[0].revents)
            return fail(err, "rclone was interrupted");
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, chunk, CHUNK_SIZE));
        if (got <= 0)
            return got == 0 || fail_errno(err, "could not read from rclone");
        if (call->take && !call->take(call->context, chunk, (size_t)got, err))
            return false;
    }
}

static bool check_outcome(const struct remote *remote, const struct rclone_call *call, int status,
                          int log_fd, struct error *err)
{
    AUTO_FREE char *log = NULL;
    if (!read_output_end(log_fd, "rclone's log", LOG_KEPT, &log, err))
        return false;
    if (call->sought) {
        *call->found = strstr(log, call->sought) != NULL;
        log[0] = '\0'; /* a verbose log may show settings */
    }
    if (status == 0 ||
        (call->may_miss && WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NO_DIRECTORY))
        return true;
    return rclone_explain_failure(remote, call, status, log, err);
}

bool rclone_run(const struct remote *remote, const struct rclone_call *call, struct error *err)
{
    int ends[2];
    if (!check_config(remote, err))
        return false;
    AUTO_CLOSE int input = memfd_create("rclone input", MFD_CLOEXEC);
    AUTO_CLOSE int log = memfd_create("rclone log", MFD_CLOEXEC);
    if (input < 0 || log < 0 || pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(err, "could not prepare to run rclone");
    AUTO_CLOSE int output = ends[0];
    fcntl(output, F_SETPIPE_SZ, (int)MIB);

    pid_t pid;
    int status;
    bool started = start(remote, call, (int[]){input, ends[1], log}, &pid, err);
    close(ends[1]);
    if (!started)
        return false;
    /* One that outlived its daemon could write an old head over the next daemon's. */
    CLEANUP(tether_cut) struct tether tether = {{-1, -1}};
    bool taken = tether_child(pid, &tether, err) && take_output(remote, call, output, err);
    if (!taken)
        kill(pid, SIGKILL);
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) != pid)
        return fail_errno(err, "could not wait for rclone");
    return taken && check_config(remote, err) && check_outcome(remote, call, status, log, err);
}

static bool append(void *file, const void *data, size_t size, struct error *err)
{
    return fwrite(data, 1, size, file) == size || fail_memory(err);
}

bool rclone_run_for_text(const struct remote *remote, struct rclone_call call, char **text,
                         struct error *err)
{
    size_t size;
    call.take = append;
    call.context = open_memstream(text, &size);
    if (!call.context)
        return fail_memory(err);
    bool ran = rclone_run(remote, &call, err);
    return (fclose(call.context) == 0 || fail_memory(err)) && ran;
}
