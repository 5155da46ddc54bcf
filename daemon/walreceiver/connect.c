/* Opens a connection. libpq's non-blocking calls still block in DNS and ignore connect_timeout, so
 * the blocking one runs on a thread that can be abandoned. */
#include <stdatomic.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "walreceiver/connection.h"

#define PARAMETERS_MAX 20
#define DEFAULT_PORT "5432"
#define WRITABLE "-c default_transaction_read_only=off"

/* Later ones override earlier ones, and empty ones count for nothing. */
struct parameters {
    const char *keywords[PARAMETERS_MAX];
    const char *values[PARAMETERS_MAX];
    size_t count;
};

static void add(struct parameters *parameters, const char *keyword, const char *value)
{
    parameters->keywords[parameters->count] = keyword;
    parameters->values[parameters->count++] = value ? value : "";
}

static atomic_bool any_abandoned;

bool connection_has_abandoned_thread(void)
{
    return any_abandoned;
}

/* Owned by the caller and the thread together; the last to leave frees it. */
struct attempt {
    struct parameters parameters; /* with its own copies of the values */
    PGconn *connection;
    int done_fd;
    atomic_bool done;
    atomic_int owners;
};

static void leave(struct attempt **pointer)
{
    struct attempt *attempt = *pointer;
    if (!attempt || --attempt->owners > 0)
        return;
    for (size_t i = 0; i < attempt->parameters.count; i++)
        free((char *)attempt->parameters.values[i]);
    PQfinish(attempt->connection);
    cleanup_close(&attempt->done_fd);
    free(attempt);
}

static void *run_attempt(void *argument)
{
    CLEANUP(leave) struct attempt *attempt = argument;
    attempt->connection =
        PQconnectdbParams(attempt->parameters.keywords, attempt->parameters.values, 1);
    attempt->done = true;
    eventfd_write(attempt->done_fd, 1);
    return NULL;
}

static bool connect_once(struct connection *conn, const struct parameters *parameters, int seconds,
                         struct error *err)
{
    CLEANUP(leave) struct attempt *attempt = calloc(1, sizeof(*attempt));
    pthread_t thread;
    if (!attempt)
        return fail_memory(err);
    attempt->owners = 1;
    if ((attempt->done_fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return fail_errno(err, "could not connect to the primary");
    for (size_t i = 0; i < parameters->count; i++) {
        const char *copy = strdup(parameters->values[i]);
        if (!copy)
            return fail_memory(err);
        add(&attempt->parameters, parameters->keywords[i], copy);
    }
    attempt->owners = 2;
    if ((errno = pthread_create(&thread, NULL, run_attempt, attempt)) != 0) {
        attempt->owners = 1;
        return fail_errno(err, "could not start a thread");
    }

    /* connect_timeout is for each of a host's addresses, and leaves out the look-up. */
    struct pollfd fds[] = {{attempt->done_fd, POLLIN, 0}, {conn->interrupt_fd, POLLIN, 0}};
    connection_poll(conn, fds, COUNT_OF(fds), 4 * NS_PER_S * seconds);
    if (!attempt->done) {
        any_abandoned = true;
        pthread_detach(thread);
        return fail_as(err, ERROR_UNREACHABLE, "could not connect to the primary: %s",
                       fds[1].revents ? "interrupted" : "timed out");
    }
    pthread_join(thread, NULL);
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

static bool try_host(struct connection *conn, const struct parameters *parameters, int seconds,
                     bool primary_only, struct error *err)
{
    if (!connect_once(conn, parameters, seconds, err))
        return false;
    if (PQstatus(conn->pg) != CONNECTION_OK)
        return explain_refusal(conn, err);
    snprintf(conn->server, sizeof(conn->server), "%s:%s", PQhost(conn->pg), PQport(conn->pg));
    PQsetNoticeProcessor(conn->pg, log_notice, NULL);
    if (PQsetnonblocking(conn->pg, 1) != 0)
        return connection_lost(conn, err);
    if (!connection_find_role(conn, err))
        return false;
    return !(primary_only && conn->standby) ||
           fail_as(err, ERROR_UNREACHABLE, "%s is a standby", conn->server);
}

static void free_options(PQconninfoOption **options)
{
    PQconninfoFree(*options);
}

/* What libpq would use, with service files and the environment applied. An invalid sslmode makes
 * it stop before it connects. */
static PQconninfoOption *effective_options(struct parameters parameters)
{
    add(&parameters, "sslmode", "none of them");
    PGconn *connection = PQconnectStartParams(parameters.keywords, parameters.values, 1);
    PQconninfoOption *options = PQconninfo(connection);
    PQfinish(connection);
    return options;
}

static const char *option(const PQconninfoOption *options, const char *keyword)
{
    for (; options->keyword; options++) {
        if (strcmp(options->keyword, keyword) == 0 && options->val)
            return options->val;
    }
    return "";
}

static size_t count_items(const char *list)
{
    size_t count = *list != '\0';
    for (; *list; list++)
        count += *list == ',';
    return count;
}

/* A list of one item serves every host. */
static struct path item(const char *list, size_t index)
{
    for (; index > 0 && strchr(list, ','); index--)
        list = strchr(list, ',') + 1;
    return path_format("%.*s", (int)strcspn(list, ","), list);
}

/* How many hosts to try one by one. An empty item cannot be passed alone, so libpq gets that list
 * whole. */
static size_t count_hosts(const char *hosts, const char *addresses)
{
    size_t count = max_u64(count_items(hosts), count_items(addresses));
    for (size_t i = 0; i < count; i++) {
        if ((*hosts && !*item(hosts, i).text) || (*addresses && !*item(addresses, i).text))
            return 1;
    }
    return max_u64(count, 1);
}

static struct parameters gather(const struct settings *settings,
                                const struct conninfo_overrides *overrides, const char *database)
{
    struct parameters parameters = {0};
    bool named = strcmp(settings->application_name, "pmwal") != 0;
    add(&parameters, named ? "application_name" : "fallback_application_name",
        settings->application_name);
    /* libpq expands the first dbname that has a value. */
    add(&parameters, "dbname", settings->primary_conninfo);
    add(&parameters, "dbname", database ? database : "replication");
    add(&parameters, "replication", database ? "false" : "true");
    if (overrides) {
        add(&parameters, "host", overrides->host);
        add(&parameters, "port", overrides->port);
        add(&parameters, "user", overrides->user);
        add(&parameters, "password", overrides->password);
    }
    return parameters;
}

bool connection_open(struct connection *conn, const struct settings *settings,
                     const struct conninfo_overrides *overrides, const char *database,
                     struct error *err)
{
    struct parameters common = gather(settings, overrides, database);
    CLEANUP(free_options) PQconninfoOption *options = effective_options(common);
    if (!options)
        return fail_memory(err);
    const char *hosts = option(options, "host");
    const char *addresses = option(options, "hostaddr");
    size_t count = count_hosts(hosts, addresses);
    long seconds = strtol(option(options, "connect_timeout"), NULL, 10);
    if (seconds <= 0)
        seconds = settings->primary_timeout / NS_PER_S;
    seconds = (long)min_u64(max_u64((uint64_t)seconds, 2), 3600);
    struct path timeout = path_format("%ld", seconds);
    add(&common, "connect_timeout", timeout.text);
    AUTO_FREE char *server_options = NULL;
    if (asprintf(&server_options, "%s " WRITABLE, option(options, "options")) < 0) {
        server_options = NULL;
        return fail_memory(err);
    }
    add(&common, "options", server_options);
    add(&common, "application_name", conn->application_name);
    if (conn->only_first_host && *option(options, "target_session_attrs"))
        add(&common, "target_session_attrs", "any");
    bool primary_only = !conn->only_first_host && (count_items(hosts) > 1 || count > 1);
    conn->hosts = count;
    conn->timeout = settings->primary_timeout;
    conn->needs_password = false;

    /* Kept in the list's order, so that the same trouble always reads the same. */
    AUTO_FREE struct error *failures = calloc(count, sizeof(*failures));
    if (!failures)
        return fail_memory(err);
    for (size_t tried = 0; tried < count; tried++) {
        size_t index = (conn->first_host + tried) % count;
        struct parameters parameters = common;
        struct path host = item(hosts, index);
        struct path address = item(addresses, index);
        struct path port = item(option(options, "port"), index);
        if (count > 1) {
            add(&parameters, "host", host.text);
            add(&parameters, "hostaddr", address.text);
            add(&parameters, "port", *port.text ? port.text : DEFAULT_PORT);
        }
        if (try_host(conn, &parameters, (int)seconds, primary_only, &failures[index])) {
            conn->first_host = index;
            return true;
        }
        connection_close(conn);
        if (conn->only_first_host) {
            *err = failures[index];
            return false;
        }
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
