#include "jobs/shell.h"

#include <ctype.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "base/spawn.h"
#include "base/text.h"

#define NESTING_MAX 32
#define OUTPUT_KEPT 500
#define EXIT_CHECK_MAX_MS 100

/* The quotes and substitutions that are open at a place in a command, innermost last. */
struct nesting {
    char open[NESTING_MAX];
    size_t depth;
};

static char innermost(const struct nesting *nesting)
{
    return nesting->depth ? nesting->open[nesting->depth - 1] : '\0';
}

static void follow_quoting(struct nesting *nesting, char previous, char c)
{
    char inside = innermost(nesting);
    bool opens = c == '`' || (c == '(' && previous == '$');
    if (inside != '"')
        opens = inside != '\'' && strchr("'\"`(", c);

    if (c == (inside == '(' ? ')' : inside))
        nesting->depth--;
    else if (opens && nesting->depth < NESTING_MAX)
        nesting->open[nesting->depth++] = c;
}

/* The path and the name never enter the script: they are its arguments. ${1+"$1"} is one word both
 * inside and outside double quotes, so only single quotes must be closed around it. */
static char *script_for(const char *command)
{
    char *script = NULL;
    size_t size;
    FILE *out = open_memstream(&script, &size);
    if (!out)
        return NULL;

    struct nesting nesting = {0};
    for (const char *c = command; *c; c++) {
        bool literal = innermost(&nesting) == '\'';
        if (c[0] == '%' && (c[1] == 'p' || c[1] == 'f')) {
            int argument = *++c == 'p' ? 1 : 2;
            fprintf(out, literal ? "'${%d+\"$%d\"}'" : "${%d+\"$%d\"}", argument, argument);
            continue;
        }
        if (c[0] == '%' && c[1] == '%')
            c++;
        else if (c[0] == '\\' && c[1] && !literal)
            fputc(*c++, out);
        else
            follow_quoting(&nesting, c == command ? '\0' : c[-1], *c);
        fputc(*c, out);
    }
    if (fclose(out) != 0)
        free(TAKE(script));
    return script;
}

struct output {
    int fd; /* -1 after its end */
    size_t size;
    char text[OUTPUT_KEPT + 1];
};

/* Keeps the last of what the pipe holds, on one line. */
static void collect(struct output *output)
{
    char piece[64 * KIB];
    ssize_t got = output->fd < 0 ? -1 : read(output->fd, piece, sizeof(piece));
    if (got == 0)
        output->fd = -1;
    if (got <= 0)
        return;
    size_t added = min_u64((size_t)got, OUTPUT_KEPT);
    size_t kept = min_u64(output->size, OUTPUT_KEPT - added);
    memmove(output->text, output->text + output->size - kept, kept);
    output->size = kept;
    for (const char *c = piece + got - added; c < piece + got; c++)
        output->text[output->size++] = iscntrl((unsigned char)*c) ? ' ' : *c;
}

/* The pipe's end is only a hint of the exit: a grandchild may hold it open. */
static bool await_exit(const struct shell_job *job, pid_t pid, struct output *output, int *status,
                       struct error *err)
{
    int64_t started = monotonic_ns();
    int pause_ms = 1;
    for (;;) {
        pid_t ended = waitpid(pid, status, WNOHANG);
        collect(output);
        if (ended != 0)
            return ended == pid || fail_errno(err, "could not wait for the command");

        struct pollfd events[] = {{.fd = job->stop_fd, .events = POLLIN},
                                  {.fd = output->fd, .events = POLLIN}};
        poll(events, COUNT_OF(events), output->fd < 0 ? pause_ms : EXIT_CHECK_MAX_MS);
        if (output->fd < 0 && pause_ms < EXIT_CHECK_MAX_MS)
            pause_ms++;
        if (events[0].revents || (job->timeout && monotonic_ns() - started > job->timeout))
            break;
    }
    kill(-pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid, status, 0));
    return fail(err, "it timed out after %s", format_duration(job->timeout).text);
}

bool shell_run(const struct shell_job *job, struct error *err)
{
    int ends[2];
    AUTO_FREE char *script = script_for(job->command);
    if (!script)
        return fail_memory(err);
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(err, "could not create a pipe");
    AUTO_CLOSE int read_end = ends[0];
    fcntl(read_end, F_SETFL, O_NONBLOCK);

    pid_t pid;
    char *arguments[] = {"sh", "-c", script, "sh", (char *)job->path, (char *)job->name, NULL};
    bool spawned = spawn_program("/bin/sh", arguments, environ, ends[1], &pid, err);
    close(ends[1]);
    if (!spawned)
        return false;

    int status;
    struct error cause;
    struct output output = {.fd = read_end};
    if (await_exit(job, pid, &output, &status, &cause) && check_exit_status(status, &cause))
        return true;
    while (output.size > 0 && output.text[output.size - 1] == ' ')
        output.size--;
    return fail(err, "%s%s%.*s", cause.message, output.size ? ": " : "", (int)output.size,
                output.text);
}
