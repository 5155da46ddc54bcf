#include "cli/failover/standby.h"

#include <stdarg.h>

#include "client/channel.h"
#include "config/conninfo.h"

static const char *const source_settings[STANDBY_SOURCE_SETTINGS] = {"primary_conninfo",
                                                                     "primary_slot_name"};

/* The result may be NULL. With a result, there must be a row. */
static PRINTF_LIKE(4) bool run(struct standby *standby, PGresult **result, struct error *err,
                               const char *format, ...)
{
    AUTO_FREE char *query = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&query, format, arguments);
    va_end(arguments);
    if (length < 0) {
        query = NULL;
        return fail_memory(err);
    }
    AUTO_RESULT PGresult *answer = PQexec(standby->connection, query);
    if (PQresultStatus(answer) != PGRES_TUPLES_OK && PQresultStatus(answer) != PGRES_COMMAND_OK) {
        /* The whole message may quote the statement, and so a password. */
        const char *cause = PQresultErrorField(answer, PG_DIAG_MESSAGE_PRIMARY);
        return fail_libpq(err, "a command failed on the standby",
                          cause ? cause : PQerrorMessage(standby->connection));
    }
    if (result && PQntuples(answer) == 0)
        return fail(err, "the standby gave no answer to \"%s\"", query);
    if (result)
        *result = TAKE(answer);
    return true;
}

static bool quote(struct standby *standby, const char *text, char **literal, struct error *err)
{
    *literal = PQescapeLiteral(standby->connection, text, strlen(text));
    return *literal ||
           fail_libpq(err, "could not quote a value", PQerrorMessage(standby->connection));
}

bool standby_open(const char *conninfo, struct standby *standby, struct error *err)
{
    /* A logical replication connection takes both SQL and IDENTIFY_SYSTEM, which alone tells the
     * timeline that is being replayed. pg_hba.conf treats it as an ordinary one. */
    AUTO_FREE char *database = conninfo_value(conninfo, "dbname");
    AUTO_FREE char *service = conninfo_value(conninfo, "service");
    AUTO_FREE char *superuser = NULL;
    bool named = database || service || getenv("PGDATABASE") || getenv("PGSERVICE");
    const char *keys[] = {"connect_timeout", "keepalives_idle", "tcp_user_timeout", "dbname",
                          "dbname",          "replication",     "application_name", NULL};
    const char *values[] = {
        "10", "10", "30000", conninfo, named ? NULL : "postgres", "database", "pmwal promote",
        NULL};
    if (!conninfo_check(conninfo, err))
        return with_context(err, "invalid --standby");
    standby->connection = PQconnectdbParams(keys, values, true);
    if (PQstatus(standby->connection) != CONNECTION_OK)
        return fail_libpq(err, "could not connect to the standby",
                          PQerrorMessage(standby->connection));
    if (PQparameterStatus(standby->connection, "pmwal_version"))
        return fail(err, "--standby names a pmwal daemon, not a PostgreSQL server");
    return run(standby, NULL, err, "SET search_path = pg_catalog") &&
           standby_setting(standby, "is_superuser", &superuser, err) &&
           (strcmp(superuser, "on") == 0 || fail(err, "--standby must connect as a superuser")) &&
           standby_refresh(standby, err);
}

void standby_close(struct standby *standby)
{
    PQfinish(TAKE(standby->connection));
    for (size_t i = 0; i < STANDBY_SOURCE_SETTINGS; i++)
        free(TAKE(standby->undo[i]));
}

/* The timeline is read after the state, so that a server out of recovery never shows its old one.
 */
static bool read_positions(struct standby *standby, struct error *err)
{
    AUTO_RESULT PGresult *state = NULL;
    AUTO_RESULT PGresult *identity = NULL;
    if (!run(standby, &state, err,
             "SELECT pg_is_in_recovery(), coalesce(pg_last_wal_replay_lsn(), '0/0'),"
             " coalesce(pg_last_wal_receive_lsn(), '0/0')") ||
        !run(standby, &identity, err, "IDENTIFY_SYSTEM"))
        return false;
    standby->in_recovery = *PQgetvalue(state, 0, 0) == 't';
    snprintf(standby->system_id.text, sizeof(standby->system_id.text), "%s",
             PQgetvalue(identity, 0, 0));
    standby->timeline = (uint32_t)strtoul(PQgetvalue(identity, 0, 1), NULL, 10);
    return (lsn_parse(PQgetvalue(state, 0, 1), &standby->replayed, NULL) &&
            lsn_parse(PQgetvalue(state, 0, 2), &standby->received, NULL) &&
            lsn_parse(PQgetvalue(identity, 0, 2), &standby->flushed, NULL)) ||
           fail(err, "the standby gave an invalid position");
}

/* This fails once recovery has ended, so a server in recovery never shows its new timeline. */
static bool read_pause(struct standby *standby, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    if (standby->in_recovery && !run(standby, &result, err, "SELECT pg_is_wal_replay_paused()"))
        return false;
    standby->paused = result && *PQgetvalue(result, 0, 0) == 't';
    return true;
}

/* A promotion that is under way may end between two queries, but only once. */
bool standby_refresh(struct standby *standby, struct error *err)
{
    return read_positions(standby, err) &&
           (read_pause(standby, err) || (read_positions(standby, err) && read_pause(standby, err)));
}

bool standby_setting(struct standby *standby, const char *name, char **value, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    if (!run(standby, &result, err, "SHOW %s", name))
        return false;
    *value = strdup(PQgetvalue(result, 0, 0));
    return *value || fail_memory(err);
}

bool standby_name(struct standby *standby, char **name, struct error *err)
{
    AUTO_FREE char *conninfo = NULL;
    if (!standby_setting(standby, "primary_conninfo", &conninfo, err))
        return false;
    *name = conninfo_value(conninfo, "application_name");
    return *name || standby_setting(standby, "cluster_name", name, err);
}

bool standby_descends(struct standby *standby, uint32_t timeline, lsn_t lsn, struct error *err)
{
    AUTO_RESULT PGresult *file = NULL;
    AUTO_HISTORY struct wal_history history = {0};
    if (standby->timeline <= timeline)
        return standby->in_recovery || standby->timeline == timeline ||
               fail_as(err, ERROR_CONFLICT,
                       "the server is a primary on timeline %u, and pmwal is on timeline %u",
                       standby->timeline, timeline);
    if (!run(standby, &file, err, "TIMELINE_HISTORY %u", standby->timeline) ||
        !wal_history_parse(standby->timeline, PQgetvalue(file, 0, 1), PQgetlength(file, 0, 1),
                           &history, err))
        return false;
    const struct wal_branch *branch = wal_history_find(&history, timeline);
    lsn_t switchpoint = branch ? branch->end : 0;
    if (switchpoint >= lsn)
        return true;
    if (switchpoint)
        fail_as(err, ERROR_CONFLICT,
                "the server left timeline %u at " LSN_FORMAT
                ", so it would lose the commits from there to " LSN_FORMAT,
                timeline, LSN_ARGS(switchpoint), LSN_ARGS(lsn));
    else
        fail_as(
            err, ERROR_CONFLICT,
            "the server's timeline %u does not descend from timeline %u, so it would lose commits",
            standby->timeline, timeline);
    return with_hint(err, "Promote another standby, or restore a base backup from pmwal.");
}

/* Any later timeline's file will do: recovery reads the segment of a switchpoint from the newer
 * timeline's file. */
bool standby_differs(struct standby *standby, struct wal_name name, uint64_t offset,
                     const void *wal, size_t size, bool *differs, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    size_t length;
    AUTO_FREE unsigned char *literal = PQescapeByteaConn(standby->connection, wal, size, &length);
    if (!literal)
        return fail_memory(err);
    if (!run(standby, &result, err,
             "SELECT bool_or(pg_read_binary_file('pg_wal/' || name, %" PRIu64 ", %zu, true) = '%s')"
             " FROM pg_ls_waldir(), CAST('%s' AS text) AS wanted"
             " WHERE substr(name, 9) = substr(wanted, 9) AND name COLLATE \"C\" >= wanted",
             offset, size, literal, wal_name_format(name).text))
        return false;
    if (PQgetisnull(result, 0, 0))
        return fail_as(err, ERROR_ABSENT, "it has removed that segment");
    *differs = *PQgetvalue(result, 0, 0) != 't';
    return true;
}

bool standby_slot_is_active(struct standby *standby, const char *slot, bool *active,
                            struct error *err)
{
    AUTO_FREE char *literal = NULL;
    AUTO_RESULT PGresult *result = NULL;
    if (!quote(standby, slot, &literal, err) ||
        !run(standby, &result, err,
             "SELECT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = %s AND active)",
             literal))
        return false;
    *active = *PQgetvalue(result, 0, 0) == 't';
    return true;
}

static bool change_setting(struct standby *standby, size_t index, const char *value,
                           struct error *err)
{
    const char *name = source_settings[index];
    AUTO_RESULT PGresult *undo = NULL;
    AUTO_FREE char *literal = NULL;
    if (!run(standby, &undo, err,
             "SELECT CASE WHEN sourcefile LIKE '%%/postgresql.auto.conf'"
             " THEN format('ALTER SYSTEM SET %%I = %%L', name, setting)"
             " ELSE format('ALTER SYSTEM RESET %%I', name) END"
             " FROM pg_settings WHERE name = '%s'",
             name))
        return false;
    standby->undo[index] = strdup(PQgetvalue(undo, 0, 0));
    return (standby->undo[index] || fail_memory(err)) && quote(standby, value, &literal, err) &&
           run(standby, NULL, err, "ALTER SYSTEM SET %s = %s", name, literal);
}

bool standby_override_source(struct standby *standby, const char *conninfo, struct error *err)
{
    return change_setting(standby, 0, conninfo, err) && change_setting(standby, 1, "", err) &&
           run(standby, NULL, err, "SELECT pg_reload_conf()");
}

bool standby_restore_source(struct standby *standby, struct error *err)
{
    if (!standby->undo[0])
        return true;
    for (size_t i = 0; i < STANDBY_SOURCE_SETTINGS; i++) {
        AUTO_FREE char *statement = TAKE(standby->undo[i]);
        if (statement && !run(standby, NULL, err, "%s", statement))
            return false;
    }
    return run(standby, NULL, err, "SELECT pg_reload_conf()");
}

bool standby_reserve_slot(struct standby *standby, const char *slot, struct error *err)
{
    AUTO_FREE char *literal = NULL;
    return quote(standby, slot, &literal, err) &&
           run(standby, NULL, err,
               "SELECT pg_create_physical_replication_slot(%s, true) WHERE NOT EXISTS"
               " (SELECT FROM pg_replication_slots WHERE slot_name = %s)",
               literal, literal);
}

bool standby_promote(struct standby *standby, struct error *err)
{
    return run(standby, NULL, err, "SELECT pg_promote(false) WHERE pg_is_in_recovery()");
}
