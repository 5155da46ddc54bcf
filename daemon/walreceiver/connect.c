/* Opens a connection, trying each host of primary_conninfo in turn. */
#include <stdio.h>

#include "base/log.h"
#include "base/text.h"
#include "walreceiver/attempt.h"
#include "walreceiver/connection.h"

#define DEFAULT_PORT "5432"
#define RETRY_MIN (25 * NS_PER_MS)
#define WRITABLE "-c default_transaction_read_only=off"

static void replace_first(struct parameters *parameters, const char *keyword, const char *value)
{
    for (size_t i = 0; i < parameters->count; i++) {
        if (strcmp(parameters->keywords[i], keyword) == 0) {
            parameters->values[i] = value;
            return;
        }
    }
}

/* One call of connection_open. */
struct search {
    struct parameters common;
    const PQconninfoOption *options;
    char *conninfo; /* with no host and no hostaddr */
    size_t count;   /* of hosts */
    int seconds;
    bool awaits_preferred; /* it has been tried, and was no primary */
    size_t index;          /* of the host that is being tried, or that answered in its place */
};

static size_t count_items(const char *list)
{
    size_t count = *list != '\0';
    for (; *list; list++)
        count += *list == ',';
    return count;
}

/* A list of one item serves every host. */
static struct path item(const struct search *search, const char *keyword, size_t index)
{
    const char *list = conninfo_option(search->options, keyword);
    for (; index > 0 && strchr(list, ','); index--)
        list = strchr(list, ',') + 1;
    return path_format("%.*s", (int)strcspn(list, ","), list);
}

static bool start_host(const struct search *search, size_t index, const char *session_attrs,
                       struct attempt **attempt, struct error *err)
{
    struct parameters parameters = search->common;
    struct path host = item(search, "host", index);
    struct path address = item(search, "hostaddr", index);
    struct path port = item(search, "port", index);
    if (search->count > 1) {
        /* An empty item would not override the list that it comes from. */
        replace_first(&parameters, "dbname", search->conninfo);
        replace_first(&parameters, "host", "");
        add_option(&parameters, "host", host.text);
        add_option(&parameters, "hostaddr", address.text);
        add_option(&parameters, "port", *port.text ? port.text : DEFAULT_PORT);
    }
    add_option(&parameters, "target_session_attrs", session_attrs);
    return start_attempt(PQconnectdbParams, &parameters, attempt, err);
}

/* The preferred host may be promoted while another keeps us waiting, so it is tried again
 * meanwhile, ever less often. */
static bool connect_once(struct connection *conn, struct search *search, struct error *err)
{
    CLEANUP(end_attempt) struct attempt *attempt = NULL;
    CLEANUP(end_attempt) struct attempt *retry = NULL;
    int64_t began = monotonic_ns();
    if (!start_host(search, search->index, NULL, &attempt, err))
        return false;
    while (!attempt->done) {
        struct pollfd fds[] = {{conn->interrupt_fd, POLLIN, 0},
                               {attempt->done_fd, POLLIN, 0},
                               {retry ? retry->done_fd : -1, POLLIN, 0}};
        int64_t waited = monotonic_ns() - began;
        int64_t pause = (int64_t)min_u64(max_u64(waited / 8, RETRY_MIN), NS_PER_S);
        /* connect_timeout is for each of a host's addresses, and leaves out the look-up. */
        bool late = waited > 4 * NS_PER_S * search->seconds;
        int ready = late ? 0 : connection_poll(conn, fds, COUNT_OF(fds), pause);
        if (late || fds[0].revents)
            return fail_as(err, ERROR_UNREACHABLE, "could not connect to the primary: %s",
                           late ? "timed out" : "interrupted");
        if (retry && retry->done && PQstatus(retry->connection) == CONNECTION_OK) {
            end_attempt(&attempt);
            attempt = TAKE(retry);
            search->index = conn->preferred_host - 1;
        } else if (retry && retry->done) {
            end_attempt(&retry);
        } else if (ready == 0 && !retry && search->awaits_preferred &&
                   !start_host(search, conn->preferred_host - 1, "read-write", &retry, err)) {
            return false;
        }
    }
    conn->pg = TAKE(attempt->connection);
    return conn->pg || fail_memory(err);
}

static bool explain_refusal(struct connection *conn, struct error *err)
{
    static const char *const hints[][2] = {
        {"password", "Check the user and the password. Give it in a passfile whose database field "
                     "is \"replication\" or \"*\", or in primary_conninfo."},
        {"pg_hba.conf", "Add a line for database \"replication\" to pg_hba.conf, and reload."},
        {"replication role", "On the primary, run ALTER ROLE ... REPLICATION for this user."},
        {"REPLICATION", "On the primary, run ALTER ROLE ... REPLICATION for this user."},
        {"max_wal_senders", "Raise max_wal_senders on the primary, with wal_level = replica."},
        {"", "Check primary_conninfo, and that the primary is running."},
    };
    const char *text = PQerrorMessage(conn->pg);
    size_t i = 0;
    conn->needs_password = PQconnectionNeedsPassword(conn->pg);
    fail_libpq(err, "could not connect to the primary", text);
    while (!strstr(text, hints[i][0]))
        i++;
    return with_hint(err, "%s", hints[i][1]);
}

static void log_notice(void *context, const char *text)
{
    struct error notice;
    (void)context;
    fail_libpq(&notice, "the primary says", text);
    log_report(LEVEL_INFO, &notice);
}

bool connection_find_role(struct connection *conn, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    const char *standby = PQparameterStatus(conn->pg, "in_hot_standby");
    /* PostgreSQL 13 does not report it. With WRITABLE, only recovery makes a session read-only. */
    if (!standby) {
        if (!connection_run(conn, &result, err, "SHOW transaction_read_only"))
            return false;
        standby = PQntuples(result) == 1 ? PQgetvalue(result, 0, 0) : "";
    }
    conn->standby = strcmp(standby, "on") == 0;
    return true;
}

static bool try_host(struct connection *conn, struct search *search, struct error *err)
{
    if (!connect_once(conn, search, err))
        return false;
    if (PQstatus(conn->pg) != CONNECTION_OK)
        return explain_refusal(conn, err);
    snprintf(conn->server, sizeof(conn->server), "%s:%s", PQhost(conn->pg), PQport(conn->pg));
    PQsetNoticeProcessor(conn->pg, log_notice, NULL);
    if (PQsetnonblocking(conn->pg, 1) != 0)
        return connection_lost(conn, err);
    if (!connection_find_role(conn, err))
        return false;
    return !(search->count > 1 && !conn->only_first_host && conn->standby) ||
           fail_as(err, ERROR_UNREACHABLE, "%s is a standby", conn->server);
}

/* What libpq would use, with service files and the environment applied. An invalid sslmode makes
 * it stop before it connects. */
static PQconninfoOption *effective_options(struct parameters parameters)
{
    add_option(&parameters, "sslmode", "none of them");
    PGconn *connection = PQconnectStartParams(parameters.keywords, parameters.values, 1);
    PQconninfoOption *options = PQconninfo(connection);
    PQfinish(connection);
    return options;
}

static struct parameters gather(const struct settings *settings,
                                const struct conninfo_overrides *overrides, const char *database)
{
    struct parameters parameters = {0};
    bool named = strcmp(settings->application_name, "pmwal") != 0;
    add_option(&parameters, named ? "application_name" : "fallback_application_name",
               settings->application_name);
    /* libpq expands the first dbname that has a value. */
    add_option(&parameters, "dbname", settings->primary_conninfo);
    add_option(&parameters, "dbname", database ? database : "replication");
    add_option(&parameters, "replication", database ? "false" : "true");
    if (overrides) {
        add_option(&parameters, "host", overrides->host);
        add_option(&parameters, "port", overrides->port);
        add_option(&parameters, "user", overrides->user);
        add_option(&parameters, "password", overrides->password);
    }
    return parameters;
}

static bool try_hosts(struct connection *conn, struct search *search, struct error *err)
{
    size_t count = search->count;
    size_t preferred = conn->preferred_host - 1;
    /* Kept in the list's order, so that the same trouble always reads the same. */
    AUTO_FREE struct error *failures = calloc(count, sizeof(*failures));
    if (!failures)
        return fail_memory(err);
    /* Turn 0 is the preferred host's. */
    for (size_t turn = preferred < count ? 0 : 1; turn <= count; turn++) {
        search->index = turn == 0 ? preferred : (conn->first_host + turn - 1) % count;
        if (turn > 0 && search->index == preferred)
            continue;
        if (try_host(conn, search, &failures[search->index])) {
            conn->first_host = search->index;
            if (preferred < count && search->index != preferred)
                conn->passed_over = failures[preferred];
            return true;
        }
        connection_close(conn);
        if (conn->only_first_host) {
            *err = failures[search->index];
            return false;
        }
        search->awaits_preferred = preferred < count;
        if (poll(&(struct pollfd){conn->interrupt_fd, POLLIN, 0}, 1, 0) > 0)
            return fail_as(err, ERROR_UNREACHABLE, "interrupted");
    }
    *err = failures[0];
    for (size_t i = 1; i < count; i++) {
        size_t used = strlen(err->message);
        snprintf(err->message + used, sizeof(err->message) - used, "; %s", failures[i].message);
    }
    return false;
}

bool connection_open(struct connection *conn, const struct settings *settings,
                     const struct conninfo_overrides *overrides, const char *database,
                     struct error *err)
{
    struct search search = {.common = gather(settings, overrides, database)};
    AUTO_OPTIONS PQconninfoOption *options = effective_options(search.common);
    if (!options)
        return fail_memory(err);
    AUTO_FREE char *keywords = conninfo_moved(settings->primary_conninfo, NULL, NULL);
    AUTO_FREE char *hostless = keywords ? text_format("%s host='' hostaddr=''", keywords) : NULL;
    AUTO_FREE char *server_options =
        text_format("%s " WRITABLE, conninfo_option(options, "options"));
    if (!hostless || !server_options)
        return fail_memory(err);
    long seconds = strtol(conninfo_option(options, "connect_timeout"), NULL, 10);
    if (seconds <= 0)
        seconds = settings->primary_timeout / NS_PER_S;
    search.seconds = (int)min_u64(max_u64((uint64_t)seconds, 2), 3600);
    search.options = options;
    search.conninfo = hostless;
    search.count = max_u64(max_u64(count_items(conninfo_option(options, "host")),
                                   count_items(conninfo_option(options, "hostaddr"))),
                           1);
    struct path timeout = path_format("%d", search.seconds);
    add_option(&search.common, "connect_timeout", timeout.text);
    add_option(&search.common, "options", server_options);
    add_option(&search.common, "application_name", conn->application_name);
    if (conn->only_first_host && *conninfo_option(options, "target_session_attrs"))
        add_option(&search.common, "target_session_attrs", "any");
    conn->hosts = search.count;
    conn->timeout = settings->primary_timeout;
    conn->needs_password = false;
    conn->passed_over = (struct error){0};
    return try_hosts(conn, &search, err);
}
