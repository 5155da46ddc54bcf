#include "backup/basebackup.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/spawn.h"
#include "base/text.h"
#include "util/array.h"
#include "util/thread.h"

#define PROGRAM "pg_basebackup"
/* The first that has more than gzip. It works with older servers too. */
#define FIRST_WITH_ZSTD 15
#define LATER_VERSIONS 10
#define WORKERS_MAX 4
#define VERSION_TIMEOUT (30 * NS_PER_S)

/* ---- running it ---- */

/* The password goes by the environment, which other users cannot read. */
static bool launch(char *const *words, const char *password, struct basebackup *run,
                   struct error *err)
{
    AUTO_ARRAY ARRAY_OF(char *) variables = {0};
    AUTO_FREE char *secret = password[0] ? text_format("PGPASSWORD=%s", password) : NULL;
    int ends[2];
    if (password[0] && !secret)
        return fail_memory(err);
    /* Of two with one name, getenv finds the first. */
    bool listed = array_add(&variables, (char *)"LC_ALL=C", err) &&
                  (!secret || array_add(&variables, secret, err));
    for (char **variable = environ; listed && *variable; variable++)
        listed = array_add(&variables, *variable, err);
    if (!listed || !array_add(&variables, NULL, err))
        return false;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(err, "could not create a pipe");
    basebackup_end(run);
    *run = (struct basebackup){.fd = ends[0]};
    bool spawned = spawn_program(words[0], words, variables.items, ends[1], &run->pid, err);
    close(ends[1]);
    run->pid = spawned ? run->pid : 0;
    return spawned;
}

/* " 1234/56789 kB (2%), 0/1 tablespace" */
static bool take_progress(struct basebackup *run, const char *line)
{
    char *slash, *unit;
    uint64_t done = strtoull(line, &slash, 10);
    if (slash == line || *slash != '/')
        return false;
    uint64_t total = strtoull(slash + 1, &unit, 10);
    if (!starts_with(unit, " kB"))
        return false;
    run->copying = true;
    run->done_bytes = done * KIB;
    run->total_bytes = total * KIB;
    return true;
}

static void take_line(struct basebackup *run, const char *line)
{
    static const char *const chatter[] = {"waiting for checkpoint", "NOTICE:", "removing "};
    static const char prefix[] = PROGRAM ": ";
    static const char warning[] = "WARNING:";
    line += starts_with(line, prefix) ? strlen(prefix) : strspn(line, " \t");
    if (!line[0] || take_progress(run, line))
        return;
    for (size_t i = 0; i < COUNT_OF(chatter); i++)
        if (starts_with(line, chatter[i]))
            return;
    if (starts_with(line, warning))
        snprintf(run->warning, sizeof(run->warning), "%s",
                 line + strlen(warning) + strspn(line + strlen(warning), " "));
    /* The last ones give the cause. */
    struct path joined = path_format("%s%s%s", run->messages, run->messages[0] ? "; " : "", line);
    size_t length = strlen(joined.text);
    size_t kept = min_u64(length, sizeof(run->messages) - 1);
    memcpy(run->messages, joined.text + length - kept, kept + 1);
}

static bool explain_failure(const struct basebackup *run, const struct error *cause,
                            struct error *err)
{
    static const char *const hints[][2] = {
        {"No space left", "Free some space, or set backup_dir to a larger file system."},
        {"max_wal_senders", "A backup needs a walsender of its own. Raise max_wal_senders."},
        {"checksum", "The server has damaged pages, which its log names. Keep the older backups."},
        {"WAL summar", "Take a full backup. Later ones can build on it while summarize_wal is on."},
        {"", "The server's log may say more."},
    };
    size_t i = 0;
    while (!strstr(run->messages, hints[i][0]))
        i++;
    fail(err, PROGRAM " failed: %s", run->messages[0] ? run->messages : cause->message);
    return with_hint(err, "%s", hints[i][1]);
}

bool basebackup_follow(struct basebackup *run, int timeout_ms, struct error *err)
{
    char piece[4 * KIB];
    if (run->pid == 0 || poll(&(struct pollfd){run->fd, POLLIN, 0}, 1, timeout_ms) <= 0)
        return true;
    ssize_t got = TEMP_FAILURE_RETRY(read(run->fd, piece, sizeof(piece)));
    for (ssize_t i = 0; i < got; i++) {
        if (piece[i] == '\n' || piece[i] == '\r') {
            run->line[run->line_length] = '\0';
            run->line_length = 0;
            take_line(run, run->line);
        } else if (run->line_length + 1 < sizeof(run->line)) {
            run->line[run->line_length++] = piece[i];
        }
    }
    if (got > 0)
        return true;
    int status;
    struct error cause;
    pid_t ended = (pid_t)TEMP_FAILURE_RETRY(waitpid(run->pid, &status, 0));
    run->pid = 0;
    if (ended < 0)
        return fail_errno(err, "could not wait for " PROGRAM);
    run->too_large = WIFSIGNALED(status) && WTERMSIG(status) == SIGXFSZ;
    return check_exit_status(status, &cause) || explain_failure(run, &cause, err);
}

bool basebackup_lacked_compression(const struct basebackup *run)
{
    return strstr(run->messages, "does not support compression") ||
           strstr(run->messages, "could not set compression worker count");
}

void basebackup_end(struct basebackup *run)
{
    if (run->pid > 0) {
        kill(-run->pid, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(run->pid, NULL, 0));
    }
    cleanup_close(&run->fd);
    run->pid = 0;
    run->fd = -1;
}

struct compression basebackup_compression(const struct basebackup_program *program,
                                          struct compression wanted)
{
    if (program->version >= FIRST_WITH_ZSTD || wanted.codec == CODEC_NONE ||
        wanted.codec == CODEC_GZIP)
        return wanted;
    return (struct compression){.codec = CODEC_GZIP, .level = 1};
}

/* The server's cores are for its own work, so the client compresses. */
static struct path compression_option(int version, struct compression compression)
{
    if (compression.codec == CODEC_NONE)
        return path_format(version < FIRST_WITH_ZSTD ? "--compress=0" : "--compress=none");
    if (version < FIRST_WITH_ZSTD)
        return compression.level ? path_format("--compress=%d", compression.level)
                                 : path_format("--gzip");
    struct path option = path_format("--compress=client-%s", codec_name(compression.codec));
    if (compression.level)
        option = path_format("%s:level=%d", option.text, compression.level);
    if (compression.codec == CODEC_ZSTD)
        option = path_format("%s%cworkers=%d", option.text, compression.level ? ',' : ':',
                             (int)min_u64(thread_core_count(), WORKERS_MAX));
    return option;
}

bool basebackup_start(const struct basebackup_program *program,
                      const struct basebackup_order *order, struct basebackup *run,
                      struct error *err)
{
    struct path compression = compression_option(program->version, order->compression);
    const char *words[] = {program->path.text,
                           "--dbname",
                           order->conninfo,
                           "--pgdata",
                           order->directory,
                           "--label",
                           order->label,
                           order->spread_checkpoint ? "--checkpoint=spread" : "--checkpoint=fast",
                           compression.text,
                           "--format=tar",
                           "--wal-method=none",
                           "--manifest-checksums=CRC32C",
                           "--no-sync",
                           "--no-password",
                           "--progress",
                           order->parent_manifest ? "--incremental" : NULL,
                           order->parent_manifest,
                           NULL};
    if (!launch((char *const *)words, order->password, run, err))
        return false;
    if (order->file_size_max != UINT64_MAX) {
        prlimit(run->pid, RLIMIT_CORE, &(struct rlimit){0, 0}, NULL);
        prlimit(run->pid, RLIMIT_FSIZE,
                &(struct rlimit){order->file_size_max, order->file_size_max}, NULL);
    }
    return true;
}

/* ---- finding it ---- */

static bool try_directory(const char *directory, struct basebackup_program *program,
                          struct error *err)
{
    static const char banner[] = PROGRAM " (PostgreSQL) ";
    AUTO_BASEBACKUP struct basebackup run = BASEBACKUP_INIT;
    program->path = path_format("%.*s/" PROGRAM, DIRECTORY_MAX, directory);
    if (access(program->path.text, X_OK) != 0)
        return fail_errno(err, "could not run \"%s\"", program->path.text);
    if (!launch((char *const[]){program->path.text, "--version", NULL}, "", &run, err))
        return false;
    for (int64_t deadline = monotonic_ns() + VERSION_TIMEOUT;
         run.pid != 0 && monotonic_ns() < deadline;) {
        if (!basebackup_follow(&run, 100, err))
            return false;
    }
    const char *found = strstr(run.messages, banner);
    program->version = found ? (int)strtol(found + strlen(banner), NULL, 10) : 0;
    return program->version != 0 ||
           fail(err, "\"%s\" does not tell its version", program->path.text);
}

static bool try_packages(int version, struct basebackup_program *program)
{
    struct error ignored;
    return try_directory(path_format("/usr/lib/postgresql/%d/bin", version).text, program,
                         &ignored) ||
           try_directory(path_format("/usr/pgsql-%d/bin", version).text, program, &ignored);
}

static bool search(int version, struct basebackup_program *program)
{
    int best = (int)max_u64(version, FIRST_WITH_ZSTD);
    struct error ignored;
    if (try_packages(best, program) || try_packages(version, program))
        return true;
    for (const char *rest = getenv("PATH"); rest && *rest; rest += *rest == ':') {
        struct path directory = path_format("%.*s", (int)strcspn(rest, ":"), rest);
        rest += strcspn(rest, ":");
        if (directory.text[0] == '/' && try_directory(directory.text, program, &ignored) &&
            program->version >= version)
            return true;
    }
    for (int later = version + 1; later <= version + LATER_VERSIONS; later++)
        if (try_packages(later, program))
            return true;
    return false;
}

/* Gives the program's directory, with no link on the way to it. */
static bool check_trusted(const char *directory, struct path *resolved, struct error *err)
{
    AUTO_FREE char *real =
        realpath(path_format("%.*s/" PROGRAM, DIRECTORY_MAX, directory).text, NULL);
    if (!real)
        return fail_errno(err, "could not find " PROGRAM " in \"%.300s\"", directory);
    if (strcmp(strrchr(real, '/'), "/" PROGRAM) != 0 || strlen(real) >= DIRECTORY_MAX)
        return fail(err, "the " PROGRAM " in \"%.300s\" is a link to another program", directory);
    *resolved = path_parent(real);
    for (struct path path = path_format("%s", real); strcmp(path.text, "/") != 0;
         path = path_parent(path.text)) {
        struct stat status;
        if (stat(path.text, &status) != 0)
            return fail_errno(err, "could not examine \"%s\"", path.text);
        bool guarded = !(status.st_mode & (S_IWGRP | S_IWOTH)) ||
                       (S_ISDIR(status.st_mode) && (status.st_mode & S_ISVTX));
        if ((status.st_uid != 0 && status.st_uid != geteuid()) || !guarded)
            return fail(err,
                        "the daemon will not run a program from \"%s\", which other users "
                        "can change",
                        path.text);
    }
    return true;
}

bool basebackup_find(int server_version, const char *directory, bool from_client,
                     struct basebackup_program *program, struct error *err)
{
    struct path resolved = path_format("%s", directory);
    if (from_client && !check_trusted(directory, &resolved, err)) {
        if (path_is_missing(path_format("%.*s/" PROGRAM, DIRECTORY_MAX, directory).text))
            return with_hint(err, "Name the directory that has it on the daemon's host.");
        return with_hint(err, "Name a directory of root's, or set backup_bindir to this one.");
    }
    if (!directory[0]) {
        if (search(server_version, program))
            return true;
        fail(err, "could not find " PROGRAM " of PostgreSQL %d or later", server_version);
    } else if (try_directory(resolved.text, program, err)) {
        if (program->version == server_version)
            return true;
        fail(err, "\"%s\" is of PostgreSQL %d, but the cluster is of version %d",
             program->path.text, program->version, server_version);
    }
    return with_hint(err,
                     "Install PostgreSQL %d's client programs on pmwal's host. If they lie "
                     "elsewhere, give their directory to --bindir or to backup_bindir.",
                     server_version);
}
