#include "walreceiver/hosts.h"

#include "walreceiver/queries.h"

#define HOST_TIMEOUT (3 * NS_PER_S)

static bool identify_by_command(struct host *host, uint64_t *system_id, struct error *err)
{
    CLEANUP(server_facts_free) struct server_facts facts = {0};
    if (!query_identity(host->conn, &facts, err))
        return false;
    host->timeline = wal_history_last(&facts.history)->timeline;
    *system_id = facts.cluster.system_id;
    return true;
}

/* The role may be a superuser, and the database anyone's. */
bool host_secure_path(struct connection *conn, struct error *err)
{
    return connection_run(conn, NULL, err, "SET search_path = pg_catalog, pg_temp");
}

static bool identify_by_query(struct host *host, uint64_t *system_id, struct error *err)
{
    AUTO_RESULT PGresult *row = NULL;
    if (!host_secure_path(host->conn, err) ||
        !connection_run(host->conn, &row, err,
                        "SELECT system_identifier, CASE WHEN NOT pg_is_in_recovery() THEN"
                        " left(pg_walfile_name(pg_current_wal_lsn()), 8) END"
                        " FROM pg_control_system()"))
        return false;
    if (PQntuples(row) != 1 || PQnfields(row) != 2)
        return fail(err, "%s gave an unexpected answer", host->conn->server);
    *system_id = (uint64_t)strtoll(PQgetvalue(row, 0, 0), NULL, 10);
    host->timeline = (uint32_t)strtoul(PQgetvalue(row, 0, 1), NULL, 16);
    return true;
}

static bool identify(const struct host_scan *scan, struct host *host, struct error *err)
{
    uint64_t system_id;
    return (scan->database ? identify_by_query : identify_by_command)(host, &system_id, err) &&
           (system_id == scan->system_id ||
            fail_as(err, ERROR_CONFLICT, "%s is of another cluster", host->conn->server));
}

void hosts_visit(const struct host_scan *scan)
{
    struct settings settings = *scan->settings;
    settings.primary_timeout = (int64_t)min_u64(settings.primary_timeout, HOST_TIMEOUT);
    for (size_t visited = 0, count = 1; visited < count; visited++) {
        AUTO_CONNECTION struct connection conn = {.interrupt_fd = scan->interrupt_fd,
                                                  .first_host = scan->first_host + visited,
                                                  .only_first_host = true,
                                                  .application_name = scan->application_name};
        struct host host = {.conn = &conn};
        struct error err;
        bool found = connection_open(&conn, &settings, scan->overrides, scan->database, &err) &&
                     identify(scan, &host, &err);
        if (!(found ? scan->visit(scan->context, &host) : scan->miss(scan->context, &err)))
            return;
        count = conn.hosts;
    }
}

void host_warn_of_reconnect(struct error *failure)
{
    struct error cause = *failure;
    error_add_context(failure, "commits may hang at the next reconnect");
    error_set_hint(failure, "%s%sReload pmwal after a change to its settings or its password file.",
                   cause.hint, *cause.hint ? " " : "");
}

bool host_supersedes(const char *server, uint32_t timeline, const char *followed,
                     uint32_t followed_timeline, struct error *problem)
{
    if (timeline <= followed_timeline)
        return false;
    error_set(problem, ERROR_CONFLICT,
              "%s is a primary on timeline %u, but pmwal still follows %s on timeline %u", server,
              timeline, followed, followed_timeline);
    error_set_hint(
        problem,
        "It lacks the old primary's commits since its promotion. If it was promoted by mistake, "
        "stop it before pmwal next connects. Otherwise run \"pmwal fence\", and pmwal follows it.");
    return true;
}
