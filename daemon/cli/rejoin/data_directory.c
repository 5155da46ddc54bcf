#include "cli/rejoin/data_directory.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>

#include "cli/pgdata.h"
#include "cli/postgres_text.h"
#include "quorum/marker.h"

#define MARKER "pg_wal/" MARKER_NAME
#define HIDDEN_MARKER MARKER ".rejoin"

/* In PostgreSQL's ReplicationSlotOnDisk. */
#define SLOT_MAGIC 0x1051CA1
#define SLOT_RESTART_LSN_OFFSET 96

static bool read_number(const char *path, long *number, struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t size;
    if (!file_read_text(path, MIB, &text, &size, err))
        return false;
    *number = strtol(text, NULL, 10);
    return true;
}

static bool check_stopped(const struct data_directory *data, struct error *err)
{
    long pid;
    if (!read_number("postmaster.pid", &pid, err))
        return err->kind == ERROR_ABSENT;
    /* As PostgreSQL does: a single-user server's is negated, and another user's is stale. */
    pid = labs(pid);
    if (pid == 0 || pid == getpid() || pid == getppid() || kill((pid_t)pid, 0) != 0)
        return true;
    fail(err, "a server is running in \"%s\", as process %ld", data->path.text, pid);
    return with_hint(err, "Stop it first. If a fast shutdown waits for pmwal, use immediate mode.");
}

/* What follows the prefix in postmaster.opts, which puts each argument in double quotes. */
static struct path last_option(const char *options, const char *prefix)
{
    const char *value = options ? strstr(options, prefix) : NULL;
    value = value ? value + strlen(prefix) : "";
    return path_format("%.*s", (int)min_u64(strcspn(value, "\""), DIRECTORY_MAX), value);
}

/* Debian keeps it elsewhere, and names it on the server's command line. */
void data_directory_find_config(struct data_directory *data)
{
    AUTO_FREE char *options = pgdata_read(".", "postmaster.opts");
    struct path candidates[] = {
        last_option(options, "config_file="),
        last_option(options, "config-file="),
        path_format("%s/postgresql.conf", data->path.text),
        path_format("%s/postgresql.conf", last_option(options, "\"-D\" \"").text),
    };
    data->config_file = path_format("%s", data->given_config_file ? data->given_config_file : "");
    for (size_t i = 0; i < COUNT_OF(candidates) && !*data->config_file.text; i++)
        if (candidates[i].text[0] == '/' && !path_is_missing(candidates[i].text))
            data->config_file = candidates[i];
}

static bool enter(const char *path, struct data_directory *data, struct error *err)
{
    AUTO_FREE char *real = realpath(path, NULL);
    if (!real)
        return fail_errno(err, "could not find \"%s\"", path);
    if (!path_absolute(real, &data->path, err) || !become_owner_of(real, err))
        return false;
    if (chdir(real) != 0)
        return fail_errno(err, "could not enter \"%s\"", real);
    if (path_is_missing("global/pg_control") || path_is_missing("PG_VERSION")) {
        fail(err, "\"%s\" is not a data directory", real);
        return with_hint(err, "Give --data the directory that has PG_VERSION and global/.");
    }
    if ((data->lock_fd = file_open(real, O_RDONLY | O_DIRECTORY, err)) < 0)
        return false;
    return file_lock(data->lock_fd, "data directory", real, err) ||
           with_hint(err, "Wait for that to end.");
}

bool data_directory_open(const char *path, struct data_directory *data, struct error *err)
{
    return enter(path, data, err) && check_stopped(data, err);
}

static bool read_control_file(struct data_directory *data, struct error *err)
{
    const char *state = "Database cluster state";
    AUTO_FREE char *output = NULL;
    const char *rest;
    if (!programs_run(&data->programs, WORDS("pg_controldata", "-D", "."), &output, err))
        return false;
    data->cluster = (struct cluster_identity){
        .system_id = control_number(output, "Database system identifier"),
        .segment_size = (uint32_t)control_number(output, "Bytes per WAL segment"),
        .page_size = (uint32_t)control_number(output, "WAL block size")};
    data->state = control_is(output, state, "shut down")               ? STATE_SHUT_DOWN
                  : control_is(output, state, "shut down in recovery") ? STATE_SHUT_DOWN_IN_RECOVERY
                  : control_is(output, state, "in archive recovery")   ? STATE_IN_RECOVERY
                                                                       : STATE_CRASHED;
    /* Until its first checkpoint, a promoted server has its new timeline only in the second. */
    data->timeline =
        (uint32_t)max_u64(control_number(output, "Latest checkpoint's TimeLineID"),
                          control_number(output, "Min recovery ending loc's timeline"));
    data->logs_hints = control_is(output, "wal_log_hints setting", "on");
    data->has_checksums = control_number(output, "Data page checksum version") != 0;
    if (!strstr(output, "WARNING") && cluster_identity_is_valid(&data->cluster) &&
        lsn_parse(control_field(output, "Latest checkpoint location"), &data->checkpoint, &rest) &&
        lsn_parse(control_field(output, "Minimum recovery ending location"),
                  &data->min_recovery_point, &rest))
        return true;
    fail(err, "the control file of \"%s\" is damaged", data->path.text);
    return with_hint(err, NEW_BASE_BACKUP);
}

bool data_directory_inspect(struct data_directory *data, const char *own_files, struct error *err)
{
    long version;
    if (!read_number("PG_VERSION", &version, err))
        return false;
    data_directory_find_config(data);
    AUTO_FREE char *options = pgdata_read(own_files, "postmaster.opts");
    const char *program = options ? strstr(options, "/postgres \"") : NULL;
    struct path last_bindir =
        path_format("%.*s", program ? (int)(program - options) : 0, program ? options : "");
    return programs_find((int)version, data->given_bindir, program ? last_bindir.text : NULL,
                         &data->programs, err) &&
           read_control_file(data, err);
}

bool data_directory_history(const struct data_directory *data, struct wal_history *history,
                            struct error *err)
{
    struct path path = path_format("%s/pg_wal/%08X.history", data->path.text, data->timeline);
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    if (data->timeline > 1 && !file_read_text(path.text, WAL_TEXT_FILE_MAX, &text, &size, err))
        return with_hint(err, "Fetch it with \"pmwal archive-get\".");
    return wal_history_parse(data->timeline, size ? text : "", size, history, err);
}

/* data_directory is given as well, since a copy's configuration may name the original's. */
#define SERVER_OPTIONS(data)                                                                       \
    "-D", (data)->path.text, "-c", path_format("data_directory=%s", (data)->path.text).text, "-c", \
        path_format("config_file=%s", (data)->config_file.text).text

bool data_directory_setting(const struct data_directory *data, const char *name, char **value,
                            struct error *err)
{
    if (!*data->config_file.text)
        fail(err, "could not find the postgresql.conf of \"%s\"", data->path.text);
    else if (programs_run(&data->programs, WORDS("postgres", "-C", name, SERVER_OPTIONS(data)),
                          value, err))
        return true;
    return with_hint(err, "Give --config-file the server's configuration file, without mistakes.");
}

static bool run_crash_recovery(struct data_directory *data, struct error *err)
{
    /* Its checkpoints must recycle none of the WAL that pg_rewind reads. pg_rewind would run this
     * step itself, but without that care, and only with a postgresql.conf in the directory. */
    const char *hints = data->logs_hints ? "wal_log_hints=on" : "wal_log_hints=off";
    if (!file_remove("standby.signal", err) || !file_remove("recovery.signal", err))
        return false;
    if (programs_run(&data->programs,
                     WORDS("postgres", "--single", SERVER_OPTIONS(data), "-c", "wal_keep_size=1TB",
                           "-c", hints, "template1"),
                     NULL, err))
        return read_control_file(data, err);
    error_add_context(err, "crash recovery failed");
    return with_hint(err, "Remove the cause and run this again, or take a new base backup.");
}

static bool move_if_present(const char *from, const char *to, struct error *err)
{
    return path_is_missing(from) || file_rename(from, to, err);
}

/* With the marker, the server would ask the daemons for its WAL, and stop at their fence. The
 * marker comes back, so that a rejoin which is given up leaves a primary that still does. */
bool data_directory_recover(struct data_directory *data, struct error *err)
{
    struct error cause;
    if (!move_if_present(MARKER, HIDDEN_MARKER, err))
        return false;
    bool recovered = run_crash_recovery(data, &cause);
    if (!move_if_present(HIDDEN_MARKER, MARKER, err))
        return false;
    if (!recovered)
        *err = cause;
    return recovered;
}

/* pg_rewind may also have copied the primary's marker. */
bool data_directory_forget_direct_commit(struct error *err)
{
    if (path_is_missing(MARKER) && path_is_missing(HIDDEN_MARKER))
        return true;
    return program_run(WORDS("rm", "-rf", "--", "pg_wal/" MARKER_ANSWERS, HIDDEN_MARKER, MARKER),
                       NULL, err) &&
           directory_sync("pg_wal", err);
}

lsn_t data_directory_slot_position(const char *slot)
{
    struct path path = path_format("pg_replslot/%s/state", slot);
    struct error ignored;
    AUTO_CLOSE int fd = file_open(path.text, O_RDONLY, &ignored);
    uint32_t magic;
    lsn_t position;
    bool valid =
        fd >= 0 && file_read(fd, path.text, 0, &magic, sizeof(magic), &ignored) &&
        magic == SLOT_MAGIC &&
        file_read(fd, path.text, SLOT_RESTART_LSN_OFFSET, &position, sizeof(position), &ignored);
    return valid ? position : 0;
}

/* As PostgreSQL does it: at its start, the server removes what is left under the second name. */
bool data_directory_drop_slot(const char *slot, struct error *err)
{
    struct path path = path_format("pg_replslot/%s", slot);
    struct path doomed = path_format("%s.tmp", path.text);
    if (!*slot || strpbrk(slot, "./") || path_is_missing(path.text))
        return true;
    return file_rename(path.text, doomed.text, err) && remove_tree(doomed.text, err);
}
