#include "cli/restore/server.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/spawn.h"
#include "base/text.h"
#include "cli/pgdata.h"
#include "cli/postgres_text.h"

/* The shell takes only one digit. With the lock, a next run waits for this one's server. */
#define LOCK_FD 8
#define REQUEST_FD 9
#define RESTORE_COMMAND "echo %f >&9 && read -r code <&9 && exit $code; exit 200"

/* Against what ALTER DATABASE may have set. */
#define CLIENT_OPTIONS "-c default_transaction_read_only=off -c statement_timeout=0"

#define BUFFERS_MAX (512 * MIB)
#define WAL_SIZE (256 * MIB)
#define LOG_END (16 * KIB)
#define STATUS_LINE 8 /* of postmaster.pid */
#define IN_PLACE_FROM_VERSION 15

static const char fixed_settings[] = "listen_addresses = ''\n"
                                     "unix_socket_directories = '.'\n"
                                     "unix_socket_permissions = 0700\n"
                                     "hot_standby = off\n"
                                     "fsync = off\n"
                                     "autovacuum = off\n"
                                     "max_worker_processes = 0\n"
                                     "restart_after_crash = off\n"
                                     "huge_pages = off\n"
                                     "dynamic_shared_memory_type = mmap\n"
                                     "wal_recycle = off\n"
                                     "checkpoint_completion_target = 0\n"
                                     "bgwriter_delay = 10ms\n"
                                     "bgwriter_lru_maxpages = 10000\n"
                                     "log_line_prefix = ''\n"
                                     "lc_messages = 'C'\n"
                                     "restore_command = '" RESTORE_COMMAND "'\n";

static struct path in_work(const struct restore *restore, const char *name)
{
    return path_format("%s/%s", restore->work.text, name);
}

static void print_size(FILE *out, const char *name, uint64_t size)
{
    fprintf(out, "%s = %" PRIu64 "MB\n", name, size / MIB);
}

static void print_settings(const struct restore *restore, uint32_t timeline, FILE *out)
{
    const struct invocation *call = restore->call;
    uint64_t segment = restore->cluster.segment_size;
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    configure_print_recorded(restore, out);
    /* A library may bring its own kinds of record. */
    print_setting(out, "shared_preload_libraries", restore->libraries.text);
    if (*restore->library_path.text)
        print_setting(out, "dynamic_library_path", restore->library_path.text);
    print_setting(out, "hba_file", in_work(restore, "hba.conf").text);
    print_setting(out, "ident_file", "/dev/null");
    print_size(out, "shared_buffers", min_u64(BUFFERS_MAX, memory / 16));
    print_size(out, "max_wal_size", max_u64(WAL_SIZE, 4 * segment));
    /* pmwal compares its last WAL with the restored server's, before it follows that. */
    print_size(out, "wal_keep_size", 2 * segment);
    print_size(out, "min_wal_size", 2 * segment);
    if (restore->version >= IN_PLACE_FROM_VERSION)
        fputs("allow_in_place_tablespaces = on\n", out);
    fprintf(out, "%srecovery_target_timeline = %u\n", fixed_settings, timeline);
    for (size_t i = 0; i < call->option_count; i++) {
        const char *given = call->options[i].value;
        size_t length = strcspn(given, "=");
        if (strcmp(call->options[i].option->name, "replay-setting") == 0)
            print_setting(out, path_format("%.*s", (int)length, given).text, given + length + 1);
    }
}

bool private_server_configure(const struct restore *restore, uint32_t timeline, struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return fail_memory(err);
    print_settings(restore, timeline, out);
    return (fclose(out) == 0 || fail_memory(err)) &&
           pgdata_write(restore->data.text, in_work(restore, "server.conf").text, text, err) &&
           pgdata_write(restore->data.text, in_work(restore, "hba.conf").text,
                        "local all all trust\n", err);
}

/* ---- Processes ---- */

struct child {
    const char *const *words;
    int input; /* 0 for none, as for the next */
    int requests;
    int output;
    const char *host; /* for a client */
};

static bool move_descriptors(const struct restore *restore, const struct child *child)
{
    int input = child->input ? child->input : open("/dev/null", O_RDONLY | O_CLOEXEC);
    int lock = fcntl(restore->lock_fd, F_DUPFD_CLOEXEC, REQUEST_FD + 1);
    int requests =
        fcntl(child->requests ? child->requests : input, F_DUPFD_CLOEXEC, REQUEST_FD + 1);
    return dup2(input, STDIN_FILENO) >= 0 && dup2(child->output, STDOUT_FILENO) >= 0 &&
           dup2(child->output, STDERR_FILENO) >= 0 && dup2(lock, LOCK_FD) >= 0 &&
           dup2(requests, REQUEST_FD) >= 0;
}

/* PGHOSTADDR or PGSERVICE would lead a client to another server, and PGPORT away from this one. */
static bool set_environment(const struct child *child)
{
    for (char **variable = environ; *variable;) {
        if (strncmp(*variable, "PG", 2) != 0 || !strchr(*variable, '=')) {
            variable++;
            continue;
        }
        if (unsetenv(path_format("%.*s", (int)strcspn(*variable, "="), *variable).text) != 0)
            return false;
        variable = environ;
    }
    return setenv("LC_ALL", "C", true) == 0 &&
           (!child->host || (setenv("PGHOST", child->host, true) == 0 &&
                             setenv("PGOPTIONS", CLIENT_OPTIONS, true) == 0));
}

/* A change of user would cancel the signal, so that comes first. */
static bool spawn(const struct restore *restore, const struct child *child, pid_t *pid,
                  struct error *err)
{
    struct path program = path_format("%s/%s", restore->programs.bindir.text, child->words[0]);
    const char *words[16] = {program.text};
    pid_t parent = getpid();
    for (size_t i = 1; child->words[i]; i++)
        words[i] = child->words[i];
    if ((*pid = fork()) > 0)
        return true;
    if (*pid < 0) {
        *pid = 0;
        return fail_errno(err, "could not run \"%s\"", program.text);
    }
    signal(SIGPIPE, SIG_DFL);
    signal(SIGQUIT, SIG_DFL);
    if (move_descriptors(restore, child) && set_environment(child) &&
        (geteuid() != 0 || (setgid(restore->group) == 0 && setuid(restore->user) == 0)) &&
        chdir(restore->data.text) == 0 && prctl(PR_SET_PDEATHSIG, SIGQUIT) == 0 &&
        getppid() == parent)
        execv(program.text, (char *const *)words);
    dprintf(STDERR_FILENO, "FATAL:  could not run \"%s\": %s\n", program.text, strerror(errno));
    _exit(EXIT_NOT_RUN);
}

static bool spawn_server(const struct restore *restore, struct child child, bool single, pid_t *pid,
                         struct error *err)
{
    struct path settings = path_format("--config-file=%s", in_work(restore, "server.conf").text);
    const char *data = restore->data.text;
    const char *const *alone =
        WORDS("postgres", "--single", "-D", data, settings.text, "template1");
    const char *const *postmaster = WORDS("postgres", "-D", data, settings.text);
    AUTO_CLOSE int log = file_open(in_work(restore, "server.log").text,
                                   O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, err);
    child.words = single ? alone : postmaster;
    child.output = log;
    return log >= 0 && spawn(restore, &child, pid, err);
}

/* The first of the log's last errors, with the lines that belong to it. Always false. */
static bool fail_with_log(const struct restore *restore, struct error *err)
{
    static const char *const signs[] = {"PANIC:  ", "FATAL:  ", "terminated by signal"};
    struct path path = in_work(restore, "server.log");
    AUTO_FREE char *end = NULL;
    AUTO_CLOSE int fd = file_open(path.text, O_RDONLY, err);
    if (fd < 0 || !read_output_end(fd, path.text, LOG_END, &end, err))
        return false;
    char *cause = NULL;
    for (size_t i = 0; i < COUNT_OF(signs) && !cause; i++)
        cause = strstr(end, signs[i]);
    cause = cause ? cause : end + strlen(end) - min_u64(strlen(end), sizeof(err->message) / 2);
    while (cause > end && cause[-1] != '\n')
        cause--;
    char *next = strstr(cause, "\nLOG:  ");
    if (next)
        *next = '\0';
    for (char *newline; (newline = strchr(cause, '\n'));)
        *newline = ' ';
    fail(err, "the private server failed: %s", *cause ? cause : "it gave no reason");
    return with_hint(err, "Remove the cause, and run this again. If a setting is at fault, give "
                          "--replay-setting NAME=VALUE.");
}

static bool wait_for_success(const struct restore *restore, pid_t pid, struct error *err)
{
    int status;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return fail_errno(err, "could not wait for the private server");
    return status == 0 || fail_with_log(restore, err);
}

bool private_server_start(const struct restore *restore, struct private_server *server,
                          struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return fail_errno(err, "could not create a socket");
    AUTO_CLOSE int theirs = ends[1];
    *server = (struct private_server){.restore = restore, .requests = ends[0]};
    return spawn_server(restore, (struct child){.requests = theirs}, false, &server->pid, err);
}

bool private_server_is_ready(struct private_server *server, bool *ready, struct error *err)
{
    if (waitpid(server->pid, NULL, WNOHANG) != 0) {
        server->pid = 0;
        return fail_with_log(server->restore, err);
    }
    AUTO_FREE char *text = pgdata_read(server->restore->data.text, "postmaster.pid");
    char *rest = text;
    for (int line = 1; line < STATUS_LINE; line++)
        strsep(&rest, "\n");
    *ready = rest && starts_with(rest, "ready");
    return true;
}

bool private_server_stop(struct private_server *server, struct error *err)
{
    pid_t pid = server->pid;
    server->pid = 0;
    kill(pid, SIGINT);
    return wait_for_success(server->restore, pid, err);
}

void private_server_kill(struct private_server *server)
{
    if (server->restore)
        close(server->requests);
    if (server->pid == 0)
        return;
    kill(server->pid, SIGQUIT);
    TEMP_FAILURE_RETRY(waitpid(server->pid, NULL, 0));
}

bool private_server_execute(const struct restore *restore, const char *statement, struct error *err)
{
    AUTO_CLOSE int input = memfd_create("statement", MFD_CLOEXEC);
    pid_t pid;
    if (input < 0 || dprintf(input, "SET exit_on_error = on\n%s\n", statement) < 0 ||
        lseek(input, 0, SEEK_SET) != 0)
        return fail_errno(err, "could not write a statement");
    return spawn_server(restore, (struct child){.input = input}, true, &pid, err) &&
           wait_for_success(restore, pid, err);
}

bool private_server_run_client(const struct private_server *server, const char *const *words,
                               int *code, char **output, struct error *err)
{
    struct path path = in_work(server->restore, "client.log");
    AUTO_CLOSE int fd = file_open(path.text, O_RDWR | O_CREAT | O_TRUNC, err);
    /* The data directory's own path may be too long for a socket. */
    struct child child = {.words = words, .output = fd, .host = "/proc/self/cwd"};
    uint64_t size;
    pid_t pid;
    int status;
    if (fd < 0 || !spawn(server->restore, &child, &pid, err))
        return false;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return fail_errno(err, "could not wait for \"%s\"", words[0]);
    *code = WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_NOT_RUN;
    *output = calloc(LOG_END + 1, 1);
    return (*output || fail_memory(err)) && file_size(fd, path.text, &size, err) &&
           file_read(fd, path.text, 0, *output, min_u64(size, LOG_END), err);
}
