/* The steps of rejoin.h, in order. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/text.h"
#include "cli/rejoin/rejoin.h"

/* pg_rewind removes standby.signal and every other file that the primary lacks, but it passes over
 * a FIFO. PostgreSQL refuses to start beside anything of this name. */
#define MARKER "recovery.conf"

static bool has_marker(void)
{
    struct stat status;
    return lstat(MARKER, &status) == 0 && S_ISFIFO(status.st_mode);
}

static bool set_marker(struct error *err)
{
    return (mkfifo(MARKER, S_IRUSR) == 0 || fail_errno(err, "could not create \"" MARKER "\"")) &&
           directory_sync(".", err);
}

static bool clear_marker(const struct rejoin *rejoin, struct error *err)
{
    return file_remove(MARKER, err) && directory_sync(".", err) && work_remove(rejoin, err);
}

static uint32_t primary_timeline(const struct rejoin *rejoin)
{
    return wal_history_last(&rejoin->primary_history)->timeline;
}

static bool find_switchpoint(struct rejoin *rejoin, struct error *err)
{
    if (!data_directory_history(&rejoin->data, &rejoin->own_history, err))
        return false;
    rejoin->switchpoint = wal_history_switchpoint(&rejoin->own_history, &rejoin->primary_history);
    return rejoin_find_own_end(rejoin, err);
}

/* Crash recovery ends with a checkpoint of its own. */
static bool has_diverged(const struct rejoin *rejoin)
{
    const struct data_directory *data = &rejoin->data;
    return (data->state == STATE_CRASHED && !rejoin_crashed_short(rejoin)) ||
           data->checkpoint >= rejoin->switchpoint ||
           data->min_recovery_point > rejoin->switchpoint;
}

static bool check_directory(const struct rejoin *rejoin, struct error *err)
{
    const struct data_directory *data = &rejoin->data;
    const char *path = data->path.text;
    bool was_primary = data->state == STATE_SHUT_DOWN || data->state == STATE_CRASHED;
    if (was_primary && !path_is_missing("backup_label")) {
        fail(err, "\"%s\" is a base backup, not a former primary", path);
        return with_hint(err, "It needs only standby.signal and primary_conninfo.");
    }
    if (data->timeline >= primary_timeline(rejoin) && (was_primary || has_diverged(rejoin))) {
        fail(err, "\"%s\" is on timeline %u, and the primary's timeline %u is no later", path,
             data->timeline, primary_timeline(rejoin));
        return with_hint(err, "Check --data. A copy of the primary, or a server that was promoted "
                              "beside it, needs a new base backup.");
    }
    if (!has_diverged(rejoin))
        return true;
    if (data->state == STATE_IN_RECOVERY) {
        fail(err, "\"%s\" is a standby that was not shut down cleanly", path);
        return with_hint(err, "Start it and stop it, and run this again.");
    }
    if (data->logs_hints || data->has_checksums)
        return true;
    fail(err, "\"%s\" ran with neither wal_log_hints nor data checksums, and pg_rewind needs one",
         path);
    return with_hint(err, NEW_BASE_BACKUP " For the next time, set wal_log_hints = on.");
}

/* Steps 1 to 3, for a directory that has diverged. */
static bool prepare(struct rejoin *rejoin, struct error *err)
{
    bool crashed = rejoin->data.state == STATE_CRASHED;
    if (!rejoin_check_commits(rejoin, err) || !rejoin_check_ancestry(rejoin, err) ||
        !rejoin_checkpoint_primary(rejoin, err) || !work_open(rejoin, true, err) ||
        !configure_no_start(err))
        return false;
    /* Only recovery shows for certain where a crashed server's WAL ends. */
    if (crashed) {
        say("Running crash recovery.");
        if (!data_directory_recover(&rejoin->data, err) || !rejoin_find_own_end(rejoin, err) ||
            !rejoin_check_commits(rejoin, err) || !rejoin_check_ancestry(rejoin, err))
            return false;
    }
    return work_save(rejoin, err) && set_marker(err);
}

/* An argument would show the password to every user, and PGPASSWORD to restore_command. */
static bool make_password_file(const char *password, int *fd, struct error *err)
{
    *fd = memfd_create("pgpass", 0);
    if (*fd < 0 || fchmod(*fd, S_IRUSR | S_IWUSR) != 0 || dprintf(*fd, "*:*:*:*:") < 0)
        return fail_errno(err, "could not make a password file");
    for (; *password; password++)
        if (dprintf(*fd, "%s%c", strchr(":\\", *password) ? "\\" : "", *password) < 0)
            return fail_errno(err, "could not make a password file");
    return true;
}

static bool run_pg_rewind(const struct rejoin *rejoin, bool dry_run, struct error *err)
{
    const struct data_directory *data = &rejoin->data;
    AUTO_FREE char *open = conninfo_without_secrets(rejoin->primary_conninfo, NULL);
    AUTO_FREE char *database = conninfo_value(rejoin->primary_conninfo, "dbname");
    AUTO_CLOSE int passwords = -1;
    bool named = database && strcmp(database, "replication") != 0;
    if (!make_password_file(PQpass(rejoin->primary.pg), &passwords, err))
        return false;
    AUTO_FREE char *source = open ? text_format("--source-server=%s%s passfile=/proc/self/fd/%d",
                                                open, named ? "" : " dbname=postgres", passwords)
                                  : NULL;
    if (!source)
        return fail_memory(err);
    /* It puts the directory's name in restore_command, unquoted. */
    return configure_for_rewind(rejoin, err) &&
           programs_run(&data->programs,
                        WORDS("pg_rewind", "-D", ".", source, "--restore-target-wal",
                              "--no-ensure-shutdown", dry_run ? "--dry-run" : "--no-sync"),
                        NULL, err);
}

/* While nothing has been rewound, the directory can still be had back. */
static bool rehearse(const struct rejoin *rejoin, struct error *err)
{
    struct error cause;
    if (run_pg_rewind(rejoin, true, &cause))
        return true;
    if (!own_files_put_back(rejoin, err) || !clear_marker(rejoin, err))
        return false;
    *err = cause;
    return with_hint(err, "Nothing was rewound. Remove the cause and run this again. If neither "
                          "pg_wal nor pmwal has the WAL, take a new base backup.");
}

/* A second pg_rewind trusts what the first has copied. That is wrong if the machine has lost
 * unsynced writes since, or if the cluster has left that primary. */
static bool check_resumable(const struct rejoin *rejoin, struct error *err)
{
    struct path path = path_format("%s/copying", rejoin->work.text);
    AUTO_FREE char *earlier = NULL;
    char boot[64] = "";
    size_t size;
    AUTO_CLOSE int fd = file_open("/proc/sys/kernel/random/boot_id", O_RDONLY, err);
    if (fd < 0 || read(fd, boot, sizeof(boot) - 1) < 0)
        return fail_errno(err, "could not read the kernel's boot_id");
    struct path claim = path_format("%s%u\n", boot, primary_timeline(rejoin));
    if (!file_read_text(path.text, KIB, &earlier, &size, err))
        return err->kind == ERROR_ABSENT &&
               file_replace(path.text, FILE_MODE, &(struct iovec){claim.text, strlen(claim.text)},
                            1, err);
    if (strcmp(earlier, claim.text) == 0)
        return true;
    fail(err, "pg_rewind was interrupted, and %s since",
         starts_with(earlier, boot) ? "the cluster has failed over" : "this machine has restarted");
    return with_hint(err, NEW_BASE_BACKUP " The server's configuration is in \"%s/files\".",
                     rejoin->work.text);
}

/* Exists once the rewind is complete and durable. */
static struct path receipt(const struct rejoin *rejoin)
{
    return path_format("%s/rewound", rejoin->work.text);
}

static bool rewind_directory(struct rejoin *rejoin, bool resumed, struct error *err)
{
    const struct data_directory *data = &rejoin->data;
    if (!path_is_missing(receipt(rejoin).text))
        return true;
    if (!check_resumable(rejoin, err) || (resumed && !own_wal_put_back(rejoin, err)))
        return false;
    say("Rewinding to the primary, %s, on timeline %u.", rejoin->primary.server,
        primary_timeline(rejoin));
    if (!run_pg_rewind(rejoin, false, err))
        return with_hint(err, "The server cannot start now. Remove the cause, and run this again.");
    return programs_run(&data->programs, WORDS("initdb", "--sync-only", "-D", data->path.text),
                        NULL, err) &&
           file_replace(receipt(rejoin).text, FILE_MODE, NULL, 0, err);
}

static bool inspect_interrupted(struct rejoin *rejoin, struct error *err)
{
    return work_open(rejoin, false, err) &&
           (!path_is_missing(receipt(rejoin).text) || own_control_file_put_back(rejoin, err)) &&
           data_directory_inspect(&rejoin->data, path_format("%s/files", rejoin->work.text).text,
                                  err) &&
           rejoin_find_primary(rejoin, err);
}

static bool inspect(struct rejoin *rejoin, struct error *err)
{
    return data_directory_inspect(&rejoin->data, ".", err) && rejoin_find_primary(rejoin, err) &&
           find_switchpoint(rejoin, err) && check_directory(rejoin, err);
}

bool rejoin_run(struct rejoin *rejoin, struct error *err)
{
    bool resumed = has_marker();
    if (!(resumed ? inspect_interrupted(rejoin, err) : inspect(rejoin, err)))
        return false;
    if (resumed || has_diverged(rejoin)) {
        if (resumed)
            say("Going on with an interrupted run.");
        else if (!prepare(rejoin, err) || !rehearse(rejoin, err))
            return false;
        if (!rewind_directory(rejoin, resumed, err) || !own_files_put_back(rejoin, err))
            return false;
        data_directory_find_config(&rejoin->data);
        if (!configure_standby(rejoin, err) || !clear_marker(rejoin, err))
            return false;
    } else {
        /* What pg_rewind has left need not have the WAL of its checkpoint yet. */
        if (path_is_missing("backup_label") && !rejoin_check_ancestry(rejoin, err))
            return false;
        say("The directory has nothing that the primary lacks, so it needs no rewind.");
        if (!configure_standby(rejoin, err))
            return false;
    }
    say("\"%s\" is now a standby. Start it.", rejoin->data.path.text);
    return true;
}
