#include "cli/failover/standby.h"

#include <stdarg.h>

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
    return connection_run(&standby->connection, result, err, "%s", query) &&
           (!result || PQntuples(*result) > 0 ||
            fail(err, "the standby gave no answer to \"%s\"", query));
}

static bool quote(struct standby *standby, const char *text, char **literal, struct error *err)
{
    *literal = PQescapeLiteral(standby->connection.pg, text, strlen(text));
    return *literal ||
           fail_libpq(err, "could not quote a value", PQerrorMessage(standby->connection.pg));
}

/* The same by whatever address the server is reached, and across its restarts. */
static bool read_identity(struct standby *standby, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    if (!run(standby, &result, err,
             "SELECT left(encode(sha256(textsend(concat_ws(' ', current_setting('data_directory'),"
             " current_setting('port'), extract(epoch FROM modification),"
             " pg_read_binary_file('/proc/sys/kernel/hostname', 0, 256, true)))), 'hex'), 32)"
             " FROM pg_stat_file('PG_VERSION')"))
        return false;
    snprintf(standby->identity.text, sizeof(standby->identity.text), "%s",
             PQgetvalue(result, 0, 0));
    return true;
}

/* The keepalives free the lock of a run whose host has died. */
static bool set_up_session(struct standby *standby, struct error *err)
{
    return run(standby, NULL, err,
               "SET search_path = pg_catalog; SET bytea_output = hex; SET tcp_keepalives_idle = 10;"
               " SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 5");
}

/* ~/.pgpass alone may not do: with peers, libpq reads the service's password file instead. */
static bool fail_to_connect(const PGconn *pg, struct error *err)
{
    fail_libpq(err, "could not connect to the standby", PQerrorMessage(pg));
    return PQconnectionNeedsPassword(pg) &&
           with_hint(err, "Put the superuser's password in a password file, and name that file in "
                          "--standby, as in passfile=/root/.pgpass.");
}

bool standby_open(const char *conninfo, int64_t timeout, struct standby *standby, struct error *err)
{
    /* A logical replication connection takes both SQL and IDENTIFY_SYSTEM, which alone tells the
     * timeline that is being replayed. pg_hba.conf treats it as an ordinary one. */
    AUTO_FREE char *database = conninfo_value(conninfo, "dbname");
    AUTO_FREE char *service = conninfo_value(conninfo, "service");
    AUTO_FREE char *superuser = NULL;
    bool named = database || service || getenv("PGDATABASE") || getenv("PGSERVICE");
    const char *keys[] = {"connect_timeout", "keepalives_idle", "tcp_user_timeout", "dbname",
                          "dbname",          "replication",     "application_name", NULL};
    struct short_text connect_timeout = format_number(min_u64(10, timeout / NS_PER_S));
    const char *values[] = {connect_timeout.text,      "10",       "30000",         conninfo,
                            named ? NULL : "postgres", "database", "pmwal promote", NULL};
    if (!conninfo_check(conninfo, err))
        return with_context(err, "invalid --standby");
    standby->connection = (struct connection){.pg = PQconnectdbParams(keys, values, true),
                                              .interrupt_fd = -1,
                                              .timeout = timeout,
                                              .timeout_name = "--timeout",
                                              .server = "the standby"};
    if (PQstatus(standby->connection.pg) != CONNECTION_OK)
        return fail_to_connect(standby->connection.pg, err);
    if (PQparameterStatus(standby->connection.pg, "pmwal_version"))
        return fail(err, "--standby names a pmwal daemon, not a PostgreSQL server");
    return set_up_session(standby, err) &&
           standby_setting(standby, "is_superuser", &superuser, err) &&
           (strcmp(superuser, "on") == 0 || fail(err, "--standby must connect as a superuser")) &&
           read_identity(standby, err);
}

void standby_recover_connection(struct standby *standby)
{
    struct error ignored;
    if (PQtransactionStatus(standby->connection.pg) == PQTRANS_IDLE)
        return;
    PQreset(standby->connection.pg);
    set_up_session(standby, &ignored);
}

bool standby_try_lock(struct standby *standby, bool *locked, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    if (!run(standby, &result, err, "SELECT pg_try_advisory_lock(hashtext('pmwal promote'), 0)"))
        return false;
    *locked = *PQgetvalue(result, 0, 0) == 't';
    return true;
}

static void forget_undo(struct standby *standby)
{
    for (size_t i = 0; i < STANDBY_SOURCE_SETTINGS; i++)
        free(TAKE(standby->undo[i]));
}

void standby_close(struct standby *standby)
{
    connection_close(&standby->connection);
    forget_undo(standby);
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

bool standby_awaits_wal(struct standby *standby, bool *awaits, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    if (!run(standby, &result, err,
             "SELECT NOT pg_is_in_recovery() OR EXISTS (SELECT FROM pg_stat_activity"
             " WHERE backend_type = 'startup'"
             " AND wait_event IN ('RecoveryWalStream', 'RecoveryRetrieveRetryInterval'))"
             " AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'walreceiver'"
             " AND extract(epoch FROM backend_start) * 1e6 < %" PRIu64 ")",
             standby->overridden_at))
        return false;
    *awaits = *PQgetvalue(result, 0, 0) == 't';
    return true;
}

bool standby_has_record(struct standby *standby, struct wal_checker checker, bool *has,
                        struct error *err)
{
    const struct cluster_identity *cluster = &checker.cluster;
    lsn_t after = checker.decoder.position;
    bool valid = true;
    while (valid && checker.decoder.position < standby->received &&
           checker.decoder.last.end == after) {
        AUTO_RESULT PGresult *result = NULL;
        struct error ignored;
        size_t size;
        lsn_t from = checker.decoder.position;
        lsn_t to =
            min_u64(min_u64(standby->received, from + CHUNK_SIZE), segment_end(cluster, from));
        struct wal_name name = wal_name_at(cluster, standby->timeline, from, WAL_SEGMENT);
        if (!run(standby, &result, err,
                 "SELECT pg_read_binary_file('pg_wal/%s', %" PRIu64 ", %" PRIu64 ", true)",
                 wal_name_format(name).text, from % cluster->segment_size, to - from))
            return false;
        AUTO_FREE unsigned char *wal =
            PQunescapeBytea((const unsigned char *)PQgetvalue(result, 0, 0), &size);
        if (!wal)
            return fail_memory(err);
        valid = size > 0 && wal_check(&checker, wal, size, &ignored);
    }
    *has = checker.decoder.last.end > after;
    return true;
}

bool standby_sender_port(struct standby *standby, struct short_text *port, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    if (!run(standby, &result, err, "SELECT max(sender_port) FROM pg_stat_wal_receiver"))
        return false;
    snprintf(port->text, sizeof(port->text), "%s", PQgetvalue(result, 0, 0));
    return true;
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

bool standby_switchpoint(struct standby *standby, uint32_t timeline, lsn_t *switchpoint,
                         struct error *err)
{
    AUTO_RESULT PGresult *file = NULL;
    AUTO_HISTORY struct wal_history history = {0};
    *switchpoint = standby->timeline == timeline ? UINT64_MAX : 0;
    if (standby->timeline <= timeline)
        return true;
    if (!run(standby, &file, err, "TIMELINE_HISTORY %u", standby->timeline) ||
        !wal_history_parse(standby->timeline, PQgetvalue(file, 0, 1), PQgetlength(file, 0, 1),
                           &history, err))
        return false;
    const struct wal_branch *branch = wal_history_find(&history, timeline);
    *switchpoint = branch ? branch->end : 0;
    return true;
}

bool standby_descends(struct standby *standby, uint32_t timeline, lsn_t lsn, struct error *err)
{
    lsn_t switchpoint;
    if (standby->timeline <= timeline)
        return standby->in_recovery || standby->timeline == timeline ||
               fail_as(err, ERROR_CONFLICT,
                       "the server is a primary on timeline %u, and pmwal is on timeline %u",
                       standby->timeline, timeline) ||
               with_hint(err, "It has been replaced. \"pmwal rejoin\" makes it a standby.");
    if (!standby_switchpoint(standby, timeline, &switchpoint, err))
        return false;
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
    return with_hint(err, ANOTHER_STANDBY);
}

/* Any later timeline's file will do: recovery reads the segment of a switchpoint from the newer
 * timeline's file. */
bool standby_differs(struct standby *standby, struct wal_name name, uint64_t offset,
                     const void *wal, size_t size, bool *differs, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    size_t length;
    AUTO_FREE unsigned char *literal =
        PQescapeByteaConn(standby->connection.pg, wal, size, &length);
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
    if (!standby->undo[index] && !run(standby, &undo, err,
                                      "SELECT CASE WHEN sourcefile LIKE '%%/postgresql.auto.conf'"
                                      " THEN format('ALTER SYSTEM SET %%I = %%L', name, setting)"
                                      " ELSE format('ALTER SYSTEM RESET %%I', name) END"
                                      " FROM pg_settings WHERE name = '%s'",
                                      name))
        return false;
    if (undo)
        standby->undo[index] = strdup(PQgetvalue(undo, 0, 0));
    return (standby->undo[index] || fail_memory(err)) && quote(standby, value, &literal, err) &&
           run(standby, NULL, err, "ALTER SYSTEM SET %s = %s", name, literal);
}

bool standby_wake(struct standby *standby, struct error *err)
{
    return run(standby, NULL, err, "SELECT pg_reload_conf()");
}

/* A walreceiver that already has this source stays. */
bool standby_override_source(struct standby *standby, const char *conninfo, struct error *err)
{
    AUTO_FREE char *before = NULL;
    AUTO_RESULT PGresult *now = NULL;
    if (!standby_setting(standby, source_settings[0], &before, err) ||
        !change_setting(standby, 0, conninfo, err) || !change_setting(standby, 1, "", err) ||
        !run(standby, &now, err,
             "SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::bigint, pg_reload_conf()"))
        return false;
    if (strcmp(before, conninfo) != 0)
        standby->overridden_at = strtoull(PQgetvalue(now, 0, 0), NULL, 10);
    return true;
}

bool standby_restore_source(struct standby *standby, struct error *err)
{
    if (!standby->undo[0])
        return true;
    for (size_t i = 0; i < STANDBY_SOURCE_SETTINGS; i++)
        if (standby->undo[i] && !run(standby, NULL, err, "%s", standby->undo[i]))
            return false;
    if (!run(standby, NULL, err, "SELECT pg_reload_conf()"))
        return false;
    forget_undo(standby);
    standby->overridden_at = 0;
    return true;
}

bool standby_reserve_slot(struct standby *standby, const char *slot, bool *created,
                          struct error *err)
{
    AUTO_FREE char *literal = NULL;
    AUTO_RESULT PGresult *result = NULL;
    if (!quote(standby, slot, &literal, err) ||
        !run(standby, &result, err,
             "SELECT count(pg_create_physical_replication_slot(%s, true)) WHERE NOT EXISTS"
             " (SELECT FROM pg_replication_slots WHERE slot_name = %s)",
             literal, literal))
        return false;
    *created = *PQgetvalue(result, 0, 0) != '0';
    return true;
}

bool standby_drop_slot(struct standby *standby, const char *slot, struct error *err)
{
    AUTO_FREE char *literal = NULL;
    return quote(standby, slot, &literal, err) &&
           run(standby, NULL, err, "SELECT pg_drop_replication_slot(%s)", literal);
}

/* A slot that is synchronized from the primary stays temporary until it is ready. An invalidated
 * one has lost its WAL or, from 17 on, has a reason. */
bool standby_logical_slots(struct standby *standby, char **kept, char **lost, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    if (!run(standby, &result, err,
             "SELECT string_agg(name, ', ') FILTER (WHERE NOT lost),"
             " string_agg(name, ', ') FILTER (WHERE lost)"
             " FROM (SELECT slot_name::text AS name, temporary"
             " OR wal_status IS NOT DISTINCT FROM 'lost'"
             " OR to_json(slot) ->> 'invalidation_reason' IS NOT NULL AS lost"
             " FROM pg_replication_slots slot WHERE slot_type = 'logical' ORDER BY 1) slots"))
        return false;
    *kept = strdup(PQgetvalue(result, 0, 0));
    *lost = strdup(PQgetvalue(result, 0, 1));
    return (*kept && *lost) || fail_memory(err);
}

bool standby_promote(struct standby *standby, struct error *err)
{
    return run(standby, NULL, err, "SELECT pg_promote(false) WHERE pg_is_in_recovery()");
}
