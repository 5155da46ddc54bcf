/* The superuser's connection, what it shows of the primary, and the daemon's way there. */
#include <pwd.h>

#include "cli/password.h"
#include "cli/setup/setup.h"

#define OLDEST_VERSION 13

/* With the environment and any service file applied. */
static struct path resolved_option(const char *conninfo, const char *keyword)
{
    AUTO_OPTIONS PQconninfoOption *options = conninfo_resolved_options(conninfo);
    return path_format("%s", options ? conninfo_option(options, keyword) : "");
}

static bool uses_socket(const char *conninfo)
{
    char first = resolved_option(conninfo, "host").text[0];
    return !resolved_option(conninfo, "hostaddr").text[0] && (!first || strchr("/@", first));
}

bool setup_connect(struct connection *conn, const char *conninfo, const char *role,
                   const char *password, const char *database, struct error *err)
{
    struct settings settings = {.primary_timeout = SETUP_ANSWER_TIMEOUT,
                                .application_name = "pmwal"};
    struct conninfo_overrides overrides = {.user = role, .password = password};
    snprintf(settings.primary_conninfo, sizeof(settings.primary_conninfo), "%s", conninfo);
    conn->application_name = "pmwal setup";
    conn->timeout_name = "30 s";
    if (connection_open(conn, &settings, &overrides, database, err))
        return true;
    const struct passwd *user = getpwnam(role);
    if (geteuid() != 0 || !user || !uses_socket(conninfo) || conn->needs_password ||
        seteuid(user->pw_uid) != 0)
        return false;
    bool connected = connection_open(conn, &settings, &overrides, database, err);
    return (seteuid(0) == 0 || fail_errno(err, "could not act as root again")) && connected;
}

bool setup_sql(struct setup *setup, const char *sql, const char *text, PGresult **rows,
               struct error *err)
{
    const char *place = text ? strstr(sql, "%s") : NULL;
    AUTO_FREE char *literal = place ? PQescapeLiteral(setup->primary.pg, text, strlen(text)) : NULL;
    if (place && !literal)
        return fail_libpq(err, "could not quote a name", PQerrorMessage(setup->primary.pg));
    return place ? connection_run(&setup->primary, rows, err, "%.*s%s%s", (int)(place - sql), sql,
                                  literal, place + strlen("%s"))
                 : connection_run(&setup->primary, rows, err, "%s", sql);
}

static bool connect_superuser(struct setup *setup, const char *conninfo, struct error *err)
{
    AUTO_FREE char *password = NULL;
    AUTO_FREE char *named_role = conninfo_value(conninfo, "user");
    AUTO_FREE char *named_database = conninfo_value(conninfo, "dbname");
    struct path role = resolved_option(conninfo, "user");
    struct path database = resolved_option(conninfo, "dbname");
    /* libpq falls back on the system user's name for the role, and on that for the database. */
    if (!named_database && strcmp(database.text, role.text) == 0)
        database = path_format("postgres");
    if (!named_role && strcmp(role.text, "root") == 0)
        role = path_format("postgres");
    if (setup_connect(&setup->primary, conninfo, role.text, NULL, database.text, err))
        return true;
    if (setup->primary.needs_password && isatty(STDIN_FILENO) && password_ask(&password, err) &&
        setup_connect(&setup->primary, conninfo, role.text, password, database.text, err))
        return true;
    return with_hint(err, "Give -d a superuser's connection to the running primary, as in -d "
                          "'host=db1 user=postgres'. Its password may be in ~/.pgpass.");
}

static bool check_server(struct setup *setup, struct error *err)
{
    static const char *const refusals[][2] = {
        {"is a standby", "Give -d the primary."},
        {"is reached as a role that is no superuser", "Name a superuser in -d, such as postgres."},
        {"has wal_level = minimal", "Set wal_level = replica, and restart it."},
        {"has max_wal_senders = 0", "Set max_wal_senders = 10, and restart it."},
        {"has max_replication_slots = 0", "Set max_replication_slots = 10, and restart it."},
    };
    AUTO_RESULT PGresult *row = NULL;
    setup->major_version = PQserverVersion(setup->primary.pg) / 10000;
    if (setup->major_version < OLDEST_VERSION) {
        fail(err, "%s is PostgreSQL %d", setup->primary.server, setup->major_version);
        return with_hint(err, "pmwal needs %d or later.", OLDEST_VERSION);
    }
    /* The primary may be waiting for a standby already, and the database may be anyone's. */
    if (!setup_sql(setup, "SET synchronous_commit = local; SET search_path = pg_catalog", NULL,
                   NULL, err) ||
        !setup_sql(setup,
                   "SELECT pg_is_in_recovery(), current_setting('is_superuser') = 'off',"
                   " current_setting('wal_level') = 'minimal',"
                   " current_setting('max_wal_senders') = '0',"
                   " current_setting('max_replication_slots') = '0'",
                   NULL, &row, err))
        return false;
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        if (column_is_true(row, (int)i)) {
            fail(err, "%s %s", setup->primary.server, refusals[i][0]);
            return with_hint(err, "%s", refusals[i][1]);
        }
    return true;
}

/* All but who the superuser is, and how it proves that. */
static void write_route(FILE *out, const struct setup *setup, const char *conninfo)
{
    static const char *const places[] = {"host", "hostaddr", "port"};
    static const char *const safeguards[] = {"sslmode",     "sslrootcert",
                                             "sslcrl",      "sslcrldir",
                                             "sslsni",      "sslnegotiation",
                                             "gssencmode",  "channel_binding",
                                             "requirepeer", "ssl_min_protocol_version"};
    AUTO_OPTIONS PQconninfoOption *options = PQconninfo(setup->primary.pg);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        struct path value = resolved_option(conninfo, places[i]);
        if (value.text[0])
            conninfo_write_pair(out, places[i], value.text);
    }
    for (const PQconninfoOption *option = options; option && option->keyword; option++)
        for (size_t i = 0; i < COUNT_OF(safeguards); i++)
            if (strcmp(option->keyword, safeguards[i]) == 0 && option->val && option->val[0] &&
                strcmp(option->val, option->compiled ? option->compiled : "") != 0)
                conninfo_write_pair(out, option->keyword, option->val);
}

/* Loopback is preferred to a socket, which may lie in /tmp, where the service cannot see it. */
static bool find_address(struct setup *setup, const char *conninfo, const char *loopback,
                         struct error *err)
{
    size_t size;
    FILE *out = open_memstream(&setup->address, &size);
    if (!out)
        return fail_memory(err);
    if (uses_socket(conninfo) && setup->primary.hosts == 1) {
        conninfo_write_pair(out, "host", *loopback ? loopback : PQhost(setup->primary.pg));
        conninfo_write_pair(out, "port", PQport(setup->primary.pg));
    } else {
        write_route(out, setup, conninfo);
    }
    if (strcmp(PQdb(setup->primary.pg), "postgres") != 0)
        conninfo_write_pair(out, "dbname", PQdb(setup->primary.pg));
    return fclose(out) == 0 || fail_memory(err);
}

/* From here on, connections are made as the service will make them. */
static void forget_libpq_environment(void)
{
    AUTO_OPTIONS PQconninfoOption *options = PQconninfoParse("", NULL);
    for (const PQconninfoOption *option = options; option && option->keyword; option++)
        if (option->envvar)
            unsetenv(option->envvar);
}

/* The daemon looks in Debian's and PGDG's directories by itself. */
static bool find_bindir(struct setup *setup, struct error *err)
{
    AUTO_RESULT PGresult *row = NULL;
    if (!setup_sql(setup,
                   "SELECT setting FROM pg_config WHERE name = 'BINDIR'"
                   " AND setting !~ '^/usr/(lib/postgresql/|pgsql-)'"
                   " AND inet_server_addr() IS NOT DISTINCT FROM inet_client_addr()",
                   NULL, &row, err))
        return false;
    if (PQntuples(row) == 1 &&
        access(path_format("%s/pg_basebackup", PQgetvalue(row, 0, 0)).text, X_OK) == 0)
        setup->bindir = path_format("%s", PQgetvalue(row, 0, 0));
    return true;
}

bool setup_connect_primary(struct setup *setup, struct error *err)
{
    const char *given = option_value(setup->call, "dbname");
    const char *conninfo = given ? given : "";
    AUTO_RESULT PGresult *row = NULL;
    if (!conninfo_check(conninfo, err))
        return with_context(err, "invalid -d");
    if (!connect_superuser(setup, conninfo, err) || !check_server(setup, err) ||
        !setup_sql(setup,
                   "SELECT system_identifier, current_setting('cluster_name'),"
                   " CASE WHEN hosts && '{*,localhost,0.0.0.0,127.0.0.1}' THEN '127.0.0.1'"
                   "  WHEN hosts && '{::,::1}' THEN '::1' END FROM pg_control_system(),"
                   " regexp_split_to_array(current_setting('listen_addresses'), '[ ,]+') hosts",
                   NULL, &row, err) ||
        !find_address(setup, conninfo, PQgetvalue(row, 0, 2), err) || !find_bindir(setup, err))
        return false;
    setup->system_id = (uint64_t)strtoll(PQgetvalue(row, 0, 0), NULL, 10);
    setup->cluster_name = path_format("%s", PQgetvalue(row, 0, 1));
    forget_libpq_environment();
    return true;
}

static struct path plain_address(const char *conninfo)
{
    struct path address = resolved_option(conninfo, "hostaddr");
    struct path host = address.text[0] ? address : resolved_option(conninfo, "host");
    struct path port = resolved_option(conninfo, "port");
    bool local = uses_socket(conninfo) || strcmp(host.text, "localhost") == 0 ||
                 strcmp(host.text, "127.0.0.1") == 0 || strcmp(host.text, "::1") == 0;
    return path_format("%s:%s", local ? "" : host.text, port.text);
}

bool setup_is_primary_address(const struct setup *setup, const char *conninfo)
{
    return strcmp(plain_address(conninfo).text, plain_address(setup->address).text) == 0;
}
