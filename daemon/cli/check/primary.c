/* The connection to the primary, the slot, and where the primary keeps its WAL. */
#include <stdarg.h>

#include "base/text.h"
#include "cli/check/check.h"
#include "config/conninfo.h"

PGresult *check_query(struct checkup *checkup, const char *check, const char *format, ...)
{
    char query[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(query, sizeof(query), format, arguments);
    va_end(arguments);
    PGresult *rows = NULL;
    struct error err;
    if (connection_run(&checkup->primary, &rows, &err, "%s", query))
        return rows;
    found(&checkup->findings, check, SEVERITY_UNKNOWN, "%s", err.message);
    fix_by(&checkup->findings, "%s", err.hint[0] ? err.hint : "Look in the primary's log.");
    return NULL;
}

static int64_t number_in(const PGresult *row, int column)
{
    return strtoll(PQgetvalue(row, 0, column), NULL, 10);
}

static void check_slot(struct checkup *checkup)
{
    struct findings *findings = &checkup->findings;
    const char *slot = checkup->settings.slot;
    AUTO_RESULT PGresult *row =
        check_query(checkup, "slot",
                    "SELECT wal_status, safe_wal_size,"
                    " pg_size_bytes(current_setting('max_slot_wal_keep_size')),"
                    " pg_size_bytes(current_setting('max_wal_size'))"
                    " FROM pg_replication_slots WHERE slot_name = '%s' AND slot_type = 'physical'",
                    slot);
    if (!row)
        return;
    if (PQntuples(row) == 0) {
        found(findings, "slot", SEVERITY_CRITICAL,
              "the primary has no physical slot \"%s\", so it keeps no WAL for pmwal", slot);
        fix_by(findings, "Start pmwal, which creates it.");
        return;
    }
    const char *state = PQgetvalue(row, 0, 0);
    int64_t margin = number_in(row, 1);
    int64_t limit = number_in(row, 2);
    if (strcmp(state, "lost") == 0) {
        found(findings, "slot", SEVERITY_CRITICAL,
              "the primary has removed WAL that slot \"%s\" needed", slot);
        fix_by(findings, "Supply it with pmwal archive-push, or run pmwal skip-gap and take a new "
                         "base backup. Then raise max_slot_wal_keep_size.");
    } else if (limit < 0) {
        found(findings, "slot", SEVERITY_NOTE,
              "slot \"%s\" keeps WAL without limit, so a long outage of pmwal can fill the "
              "primary's disk",
              slot);
        fix_by(findings, "Set max_slot_wal_keep_size to what that disk can spare.");
    } else if (strcmp(state, "unreserved") == 0 || margin < limit / 4 ||
               limit < number_in(row, 3)) {
        found(
            findings, "slot", SEVERITY_WARNING,
            "slot \"%s\" loses WAL if pmwal falls another %s behind: max_slot_wal_keep_size is %s",
            slot, format_size(margin > 0 ? margin : 0).text, format_size(limit).text);
        fix_by(findings,
               "On the primary: ALTER SYSTEM SET max_slot_wal_keep_size = '%" PRIu64
               "MB'; SELECT pg_reload_conf();",
               4 * max_u64(limit, number_in(row, 3)) / MIB);
    } else {
        found(findings, "slot", SEVERITY_OK,
              "slot \"%s\" keeps up to %s of WAL (max_slot_wal_keep_size)", slot,
              format_size(limit).text);
    }
}

static void check_primary_disk(struct checkup *checkup)
{
    AUTO_RESULT PGresult *row = check_query(
        checkup, "placement",
        "SELECT inet_server_addr() IS NULL OR inet_server_addr() = inet_client_addr(),"
        " (SELECT setting FROM pg_settings WHERE name = 'data_directory'), pg_backend_pid()");
    if (!row || PQgetvalue(row, 0, 0)[0] != 't' || checkup->status->n_ring_paths == 0)
        return;
    /* Few roles may see data_directory, but it is every server process's working directory. */
    struct path data = PQgetisnull(row, 0, 1) ? path_format("/proc/%s/cwd", PQgetvalue(row, 0, 2))
                                              : path_format("%s", PQgetvalue(row, 0, 1));
    struct path wal = path_format("%s/pg_wal", data.text);
    const char *place = access(wal.text, F_OK) == 0 ? wal.text : data.text;
    bool ring_shares = true;
    for (size_t i = 0; i < checkup->status->n_ring_paths; i++)
        ring_shares &= same_disk(checkup->status->ring_paths[i], place);
    if (ring_shares || same_disk(checkup->status->archive_dir, place)) {
        found(&checkup->findings, "placement", SEVERITY_WARNING,
              "the %s and the primary's WAL are on one device, whose failure would take both",
              ring_shares ? "ring" : "archive");
        fix_by(&checkup->findings, "Put %s on another device, or run pmwal on another host.",
               ring_shares ? "ring_path" : "archive_dir");
    } else {
        found(&checkup->findings, "placement", SEVERITY_NOTE,
              "the primary is on this host, whose loss would take pmwal's copy too");
        fix_by(&checkup->findings, "To survive that, run pmwal on another host.");
    }
}

/* The rest would describe the wrong server. */
static bool check_identity(struct checkup *checkup)
{
    struct findings *findings = &checkup->findings;
    const char *server = checkup->primary.server;
    const char *stored = checkup->status->system_id;
    AUTO_RESULT PGresult *row =
        check_query(checkup, "connection",
                    "SELECT pg_is_in_recovery(), system_identifier FROM pg_control_system()");
    if (!row)
        return true;
    uint64_t system_id = (uint64_t)number_in(row, 1);
    if (stored[0] && system_id != strtoull(stored, NULL, 10))
        found(findings, "connection", SEVERITY_CRITICAL,
              "%s is cluster %" PRIu64 ", but the store belongs to cluster %s", server, system_id,
              stored);
    else if (PQgetvalue(row, 0, 0)[0] == 't')
        found(findings, "connection", SEVERITY_CRITICAL,
              "%s is a standby, and no commit waits for a standby's own clients", server);
    else
        return true;
    fix_by(findings, "Point primary_conninfo at the primary of this store's cluster.");
    return false;
}

static bool connect_primary(struct checkup *checkup, const char *database, struct error *err)
{
    /* Under pmwal's own name, this connection would be taken for a second daemon. */
    checkup->primary.application_name = "pmwal check";
    connection_close(&checkup->primary);
    return connection_open(&checkup->primary, &checkup->settings, &(struct conninfo_overrides){0},
                           database, err);
}

static bool connect_for_sql(struct checkup *checkup, struct error *err)
{
    AUTO_FREE char *named = conninfo_value(checkup->settings.primary_conninfo, "dbname");
    bool usable = named && named[0] && strcmp(named, "replication") != 0;
    bool connected = connect_primary(checkup, usable ? named : "postgres", err);
    /* The role may be a superuser, and the database anyone's. */
    AUTO_RESULT PGresult *done = NULL;
    return connected &&
           connection_run(&checkup->primary, &done, err, "SET search_path = pg_catalog");
}

/* Among several daemons, check_quorum says whether the others are enough. */
void check_source(struct checkup *checkup)
{
    if (!checkup->status->from_standby)
        return;
    found(&checkup->findings, "source",
          checkup_is_of_several(checkup) ? SEVERITY_WARNING : SEVERITY_CRITICAL,
          "pmwal streams from %s, which is a standby, so no commit waits for it",
          checkup->status->primary);
    fix_by(&checkup->findings,
           "Put the primary in primary_conninfo, and restart pmwal. Then drop its slot \"%s\" on "
           "the standby.",
           checkup->status->slot);
}

/* A streaming daemon proves the connection, even if this user lacks its password. */
static void check_replication(struct checkup *checkup)
{
    struct error err;
    if (strcmp(checkup->status->state, "streaming") == 0) {
        found(&checkup->findings, "connection", SEVERITY_OK, "pmwal streams from %s",
              checkup->status->primary);
    } else if (connect_primary(checkup, NULL, &err)) {
        found(&checkup->findings, "connection", SEVERITY_OK, "role \"%s\" may replicate from %s",
              PQuser(checkup->primary.pg), checkup->primary.server);
    } else {
        found(&checkup->findings, "connection", SEVERITY_CRITICAL, "%s", err.message);
        fix_by(&checkup->findings, "%s",
               err.hint[0] ? err.hint : "Start the primary, or correct primary_conninfo.");
    }
}

static void check_each_daemon(struct checkup *checkup)
{
    FOR_EACH_MEMBER (member, &checkup->overview->group) {
        if (!member->answered || member_status(member)->from_standby ||
            (checkup_is_of_several(checkup) && !*member_status(member)->application_name))
            continue;
        checkup_select(checkup, member);
        check_slot(checkup);
        if (checkup->local)
            check_primary_disk(checkup);
    }
    checkup->findings.daemon = NULL;
}

/* Among several daemons, check_quorum examines the primary's rule. */
void check_primary(struct checkup *checkup)
{
    bool alone = !checkup_is_of_several(checkup);
    struct error err;
    check_replication(checkup);
    if (!connect_for_sql(checkup, &err)) {
        found(&checkup->findings, "primary", SEVERITY_UNKNOWN,
              "could not examine the primary's slot and settings: %s", err.message);
        fix_by(&checkup->findings,
               "This takes an ordinary connection: allow pmwal's role into database \"postgres\" "
               "in pg_hba.conf, and run the check as a user who has its password. Or give -d.");
        if (alone && connect_primary(checkup, NULL, &err))
            check_synchronous_names(checkup);
        return;
    }
    if (!check_identity(checkup))
        return;
    checkup->has_sql = true;
    if (alone) {
        check_synchronous_names(checkup);
        check_synchronous_state(checkup);
    }
    check_synchronous_commit(checkup);
    check_each_daemon(checkup);
    check_patroni(checkup);
}
