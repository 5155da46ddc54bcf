/* The restored directory's own configuration: the backup's, without what must not be inherited. */
#include <dirent.h>
#include <fnmatch.h>

#include <sys/stat.h>

#include "base/log.h"
#include "cli/pgdata.h"
#include "cli/postgres_text.h"
#include "cli/restore/restore.h"
#include "config/syntax.h"

#define INCLUDE_DEPTH_MAX 10
/* A few files that include each other many times would otherwise take years. */
#define INCLUDES_MAX 1000

enum removal {
    ALWAYS = 1,
    FROM_COPY = 2,
    FROM_MOVED = 4, /* a configuration that lay outside the data directory */
};

static const struct {
    const char *pattern;
    unsigned when;
} removed[] = {
    {"recovery_target*", ALWAYS},
    {"restore_command", ALWAYS},
    {"recovery_end_command", ALWAYS},
    {"archive_cleanup_command", ALWAYS},
    {"recovery_min_apply_delay", ALWAYS},
    {"primary_conninfo", ALWAYS},
    {"primary_slot_name", ALWAYS},
    {"promote_trigger_file", ALWAYS},
    /* With this, a start in the new directory would start the old cluster. */
    {"data_directory", ALWAYS},
    {"hba_file", FROM_COPY | FROM_MOVED},
    {"ident_file", FROM_COPY | FROM_MOVED},
    {"external_pid_file", FROM_COPY | FROM_MOVED},
    {"stats_temp_directory", FROM_COPY | FROM_MOVED},
    {"log_directory", FROM_COPY},
    {"max_wal_senders", FROM_COPY},
    {"archive_mode", FROM_COPY},
    {"archive_command", FROM_COPY},
    {"archive_library", FROM_COPY},
    {"synchronous_standby_names", FROM_COPY},
    {"synchronized_standby_slots", FROM_COPY},
    {"max_logical_replication_workers", FROM_COPY},
    /* The patched server's, which name the original's daemons and files. */
    {"wal_direct_commit", FROM_COPY},
    {"wal_complete_command", FROM_COPY},
    {"wal_pmem_buffer_file", FROM_COPY},
    {"pmem_cache_file", FROM_COPY},
};

/* These also hold if the copy is started with a configuration file from elsewhere. Its
 * subscriptions would take changes that the original's then never get. If it is started at
 * the primary's address, pmwal would follow it and abandon the primary's last commits. */
static const char copy_settings[] = "archive_mode = 'off'\n"
                                    "archive_command = ''\n"
                                    "synchronous_standby_names = ''\n"
                                    "max_wal_senders = '0'\n"
                                    "max_logical_replication_workers = '0'\n";

static struct path in_data(const struct restore *restore, const char *name)
{
    return path_format("%s/%s", restore->data.text, name);
}

void configure_print_recorded(const struct restore *restore, FILE *out)
{
    static const char *const recorded[][2] = {
        {"wal_level", "wal_level setting"},
        {"wal_log_hints", "wal_log_hints setting"},
        {"max_connections", "max_connections setting"},
        {"max_worker_processes", "max_worker_processes setting"},
        {"max_wal_senders", "max_wal_senders setting"},
        {"max_prepared_transactions", "max_prepared_xacts setting"},
        {"max_locks_per_transaction", "max_locks_per_xact setting"},
        {"track_commit_timestamp", "track_commit_timestamp setting"},
    };
    for (size_t i = 0; i < COUNT_OF(recorded); i++) {
        const char *value = control_field(restore->control, recorded[i][1]);
        print_setting(out, recorded[i][0],
                      path_format("%.*s", (int)strcspn(value, "\n"), value).text);
    }
}

/* ---- Removing settings ---- */

struct cleaning {
    struct restore *restore;
    unsigned when;
    int includes;
    struct path open[INCLUDE_DEPTH_MAX + 1]; /* the file that is being read at each depth */
};

static bool clean_file(struct cleaning *cleaning, const char *path, int depth, struct error *err);

/* Files outside the directory are not the restore's to change. A server does not start without an
 * included directory, and a backup may lack an empty one. */
static bool clean_included(struct cleaning *cleaning, const char *from,
                           const struct assignment *include, int depth, struct error *err)
{
    struct path path = path_format("%s/%s", path_parent(from).text, include->value);
    bool cleaned = true;
    if (include->value[0] == '/' || strstr(include->value, "..") || depth == INCLUDE_DEPTH_MAX ||
        ++cleaning->includes > INCLUDES_MAX || strlen(path.text) >= DIRECTORY_MAX) {
        log_message(LEVEL_WARNING,
                    "the configuration includes \"%s\", which is left as it is. Before you start "
                    "the server, see that it sets no recovery target and no data_directory.",
                    include->value);
        return true;
    }
    if (strcasecmp(include->name, "include_dir") != 0)
        return clean_file(cleaning, path.text, depth + 1, err);
    struct dirent **entries;
    int count =
        directory_create(path.text, err) ? scandir(path.text, &entries, NULL, alphasort) : -1;
    if (count < 0)
        return fail_errno(err, "could not read directory \"%s\"", path.text);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (cleaned && is_conf_name(name))
            cleaned =
                clean_file(cleaning, path_format("%s/%s", path.text, name).text, depth + 1, err);
        free(entries[i]);
    }
    free(entries);
    return cleaned;
}

static bool examine_line(struct cleaning *cleaning, const char *path, const char *line, int depth,
                         bool *remove, struct error *err)
{
    struct restore *restore = cleaning->restore;
    const char *start = line + strspn(line, " \t");
    struct path name = path_format("%.*s", (int)strcspn(start, " \t='"), start);
    AUTO_FREE char *copy = strdup(line);
    struct assignment assignment;
    struct error ignored;
    if (!copy)
        return fail_memory(err);
    for (size_t i = 0; i < COUNT_OF(removed); i++)
        *remove |= (removed[i].when & cleaning->when) &&
                   fnmatch(removed[i].pattern, name.text, FNM_CASEFOLD) == 0;
    if (!syntax_parse_line(copy, &assignment, &ignored) || !assignment.name)
        return true;
    if (strcasecmp(name.text, "shared_preload_libraries") == 0)
        restore->libraries = path_format("%s", assignment.value);
    if (strcasecmp(name.text, "dynamic_library_path") == 0)
        restore->library_path = path_format("%s", assignment.value);
    bool includes = strcasecmp(name.text, "include") == 0 ||
                    strcasecmp(name.text, "include_if_exists") == 0 ||
                    strcasecmp(name.text, "include_dir") == 0;
    return !includes || clean_included(cleaning, path, &assignment, depth, err);
}

/* False for a file that includes itself. Any other is read each time, since the last value wins. */
static bool enter_file(struct cleaning *cleaning, const char *path, int depth)
{
    cleaning->open[depth] = path_resolved(path);
    for (int outer = 0; outer < depth; outer++)
        if (strcmp(cleaning->open[outer].text, cleaning->open[depth].text) == 0)
            return false;
    return true;
}

/* ALTER SYSTEM keeps no comment in its file, so there a line just goes. */
static bool clean_file(struct cleaning *cleaning, const char *path, int depth, struct error *err)
{
    bool is_auto = strcmp(basename(path), AUTO_CONF) == 0;
    AUTO_FREE char *old = NULL;
    AUTO_FREE char *text = NULL;
    bool judged = true;
    size_t size;
    if (!enter_file(cleaning, path, depth))
        return true;
    if (!file_read_text(path, CONF_SIZE_MAX, &old, &size, err) &&
        (!is_auto || err->kind != ERROR_ABSENT))
        return err->kind == ERROR_ABSENT;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return fail_memory(err);
    for (char *rest = old; judged && rest && *rest;) {
        const char *line = strsep(&rest, "\n");
        bool remove = false;
        judged = examine_line(cleaning, path, line, depth, &remove, err);
        if (!remove || !is_auto)
            fprintf(out, "%s%s\n", remove ? "# Not restored: " : "", line);
    }
    if (is_auto && cleaning->restore->copy)
        fputs(copy_settings, out);
    return (fclose(out) == 0 || fail_memory(err)) && judged &&
           pgdata_write(cleaning->restore->data.text, path, text, err);
}

/* ---- Files that lay outside the data directory ---- */

/* The server did not use a file of the same name in its data directory. */
static bool move_in(void *context, const char *name, struct error *err)
{
    const struct restore *restore = context;
    struct path to = in_data(restore, name);
    struct path unused = path_format("%s/unused_%s", restore->work.text, name);
    return (path_is_missing(to.text) || file_rename(to.text, unused.text, err)) &&
           file_rename(path_format("%s/config/%s", restore->work.text, name).text, to.text, err);
}

static bool supply(const struct restore *restore, const char *name, const char *text,
                   struct error *err)
{
    struct path path = in_data(restore, name);
    return !path_is_missing(path.text) || pgdata_write(restore->data.text, path.text, text, err);
}

static bool supply_settings(const struct restore *restore, struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t size;
    if (!path_is_missing(in_data(restore, "postgresql.conf").text))
        return true;
    log_message(LEVEL_WARNING, "the backup has no postgresql.conf, so the directory gets one with "
                               "defaults; start the server with your own");
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return fail_memory(err);
    fputs("# The backup had no postgresql.conf. These are the settings in its pg_control.\n", out);
    configure_print_recorded(restore, out);
    return (fclose(out) == 0 || fail_memory(err)) && supply(restore, "postgresql.conf", text, err);
}

static bool supply_hba(const struct restore *restore, struct error *err)
{
    if (path_is_missing(in_data(restore, "pg_hba.conf").text))
        log_message(LEVEL_WARNING, "the backup has no pg_hba.conf, so the directory gets one for "
                                   "local users only; start the server with your own");
    return supply(restore, "pg_hba.conf", "local all all peer\n", err);
}

static struct path waiting_auto_conf(const struct restore *restore)
{
    return path_format("%s/" AUTO_CONF, restore->work.text);
}

bool configure_prepare(struct restore *restore, struct error *err)
{
    struct path saved = path_format("%s/config", restore->work.text);
    struct path settings = in_data(restore, "postgresql.conf");
    struct path automatic = in_data(restore, AUTO_CONF);
    bool moved = path_is_missing(settings.text) ||
                 !path_is_missing(path_format("%s/postgresql.conf", saved.text).text);
    struct cleaning cleaning = {restore, ALWAYS | (restore->copy ? FROM_COPY : 0) |
                                             (moved ? FROM_MOVED : 0)};
    return user_run(restore, WORDS("pg_controldata", "-D", restore->data.text), &restore->control,
                    err) &&
           (path_is_missing(saved.text) || directory_each(saved.text, move_in, restore, err)) &&
           supply_settings(restore, err) && supply_hba(restore, err) &&
           supply(restore, "pg_ident.conf", "", err) &&
           clean_file(&cleaning, settings.text, 0, err) &&
           clean_file(&cleaning, automatic.text, 0, err) &&
           file_rename(automatic.text, waiting_auto_conf(restore).text, err);
}

/* postmaster.opts would have "pg_ctl restart" start the private server again. */
bool configure_finish(const struct restore *restore, struct error *err)
{
    return file_remove(in_data(restore, "postmaster.opts").text, err) &&
           file_rename(waiting_auto_conf(restore).text, in_data(restore, AUTO_CONF).text, err);
}
