/* The settings that rejoin writes, all of them to postgresql.auto.conf. */
#include <strings.h>

#include "base/text.h"
#include "cli/pgdata.h"
#include "cli/postgres_text.h"
#include "cli/rejoin/rejoin.h"

#define CHANGES_MAX 16

/* A server fails on this before it touches any data, and its log shows the name. Single-user mode
 * does not read the file. */
static const char no_start[] = "hba_file = '/pmwal rejoin has not finished: run it again'";

struct changes {
    size_t count;
    const char *names[CHANGES_MAX];
    const char *values[CHANGES_MAX];
};

static void change(struct changes *changes, const char *name, const char *value)
{
    changes->names[changes->count] = name;
    changes->values[changes->count++] = value;
}

static bool is_changed(const struct changes *changes, const char *line)
{
    size_t length = strcspn(line, " \t=");
    for (size_t i = 0; i < changes->count; i++)
        if (strlen(changes->names[i]) == length &&
            strncasecmp(line, changes->names[i], length) == 0)
            return true;
    return false;
}

static bool rewrite_auto_conf(const struct changes *changes, bool may_start, struct error *err)
{
    AUTO_FREE char *old = NULL;
    AUTO_FREE char *text = NULL;
    size_t size;
    if (!file_read_text(AUTO_CONF, CONF_SIZE_MAX, &old, &size, err) && err->kind != ERROR_ABSENT)
        return false;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return fail_memory(err);
    for (char *rest = old; rest && *rest;) {
        const char *line = strsep(&rest, "\n");
        if (strcmp(line, no_start) != 0 && !is_changed(changes, line))
            fprintf(out, "%s\n", line);
    }
    for (size_t i = 0; i < changes->count; i++)
        print_setting(out, changes->names[i], changes->values[i]);
    if (!may_start)
        fprintf(out, "%s\n", no_start);
    return (fclose(out) == 0 || fail_memory(err)) && pgdata_write(".", AUTO_CONF, text, err);
}

bool configure_no_start(struct error *err)
{
    return rewrite_auto_conf(&(struct changes){0}, false, err);
}

/* Before version 15, pg_rewind reads restore_command only from files in the data directory. */
bool configure_for_rewind(const struct rejoin *rejoin, struct error *err)
{
    struct changes changes = {0};
    /* It asks only for segments that the server has finished. One daemon may have been pushed the
     * whole of one that the others have only up to the switchpoint. */
    AUTO_FREE char *command = text_format("%s --no-partial", rejoin->restore_command);
    if (!command)
        return fail_memory(err);
    change(&changes, "restore_command", command);
    return own_files_remove(err) && pgdata_write(".", "postgresql.conf", "", err) &&
           rewrite_auto_conf(&changes, false, err);
}

/* What is left from an earlier recovery would end this one, or pause it. */
static bool clear_targets(const struct rejoin *rejoin, struct changes *changes, struct error *err)
{
    static const char *const defaults[][2] = {
        {"recovery_target", ""},      {"recovery_target_lsn", ""},
        {"recovery_target_name", ""}, {"recovery_target_time", ""},
        {"recovery_target_xid", ""},  {"recovery_target_timeline", "latest"},
    };
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        AUTO_FREE char *value = NULL;
        if (!data_directory_setting(&rejoin->data, defaults[i][0], &value, err))
            return false;
        if (strcmp(value, defaults[i][1]) != 0)
            change(changes, defaults[i][0], defaults[i][1]);
    }
    return true;
}

/* A hot standby does not start with less of these than its primary has. */
static bool raise_limits(struct rejoin *rejoin, PGresult **limits, struct changes *changes,
                         struct error *err)
{
    if (!connection_run(&rejoin->primary, limits, err,
                        "SELECT name, setting FROM pg_settings WHERE name IN ('max_connections',"
                        " 'max_locks_per_transaction', 'max_prepared_transactions',"
                        " 'max_wal_senders', 'max_worker_processes') LIMIT 5"))
        return false;
    for (int i = 0; i < PQntuples(*limits); i++) {
        const char *name = PQgetvalue(*limits, i, 0);
        const char *needed = PQgetvalue(*limits, i, 1);
        AUTO_FREE char *value = NULL;
        if (!data_directory_setting(&rejoin->data, name, &value, err))
            return false;
        if (strtol(value, NULL, 10) < strtol(needed, NULL, 10)) {
            say("Raising %s to the primary's %s.", name, needed);
            change(changes, name, needed);
        }
    }
    return true;
}

/* A standby cannot stream through a slot that its source lacks. */
static bool clear_slot_name(struct rejoin *rejoin, struct changes *changes, struct error *err)
{
    AUTO_FREE char *slot = NULL;
    AUTO_RESULT PGresult *slots = NULL;
    if (!data_directory_setting(&rejoin->data, "primary_slot_name", &slot, err) ||
        !connection_run(&rejoin->primary, &slots, err,
                        "SELECT slot_name FROM pg_replication_slots WHERE NOT active"))
        return false;
    bool usable = !*slot;
    for (int i = 0; i < PQntuples(slots); i++)
        usable |= strcmp(PQgetvalue(slots, i, 0), slot) == 0;
    if (!usable) {
        say("Clearing primary_slot_name, since the primary has no free slot \"%s\".", slot);
        change(changes, "primary_slot_name", "");
    }
    return true;
}

static bool warn_of_slot(void *context, const char *name, struct error *err)
{
    (void)context;
    (void)err;
    say("Warning: slot \"%s\" is still there, and keeps WAL. Drop it unless it will be used.",
        name);
    return true;
}

bool configure_standby(struct rejoin *rejoin, struct error *err)
{
    AUTO_RESULT PGresult *limits = NULL;
    AUTO_FREE char *restore_command = NULL;
    struct changes changes = {0};
    if (!pgdata_write(".", "standby.signal", "", err) || !file_remove("recovery.signal", err) ||
        !data_directory_setting(&rejoin->data, "restore_command", &restore_command, err) ||
        !clear_targets(rejoin, &changes, err) || !raise_limits(rejoin, &limits, &changes, err) ||
        !clear_slot_name(rejoin, &changes, err))
        return false;
    change(&changes, "primary_conninfo", rejoin_source(rejoin));
    /* Replay starts before the switchpoint, with WAL that the primary may have recycled. */
    if (!*restore_command)
        change(&changes, "restore_command", rejoin->restore_command);
    FOR_EACH_MEMBER (member, &rejoin->daemons)
        if (member->answered && !data_directory_drop_slot(member->reply->status->slot, err))
            return false;
    return directory_each("pg_replslot", warn_of_slot, NULL, err) &&
           rewrite_auto_conf(&changes, true, err) && data_directory_forget_direct_commit(err);
}
