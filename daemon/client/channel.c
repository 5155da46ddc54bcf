#include "client/channel.h"

#include <poll.h>

#include "admin/frames.h"
#include "base/text.h"
#include "client/client.h"
#include "config/conninfo.h"
#include "walreceiver/connection.h"

#define CONNECT_TIMEOUT_S "10"
#define SILENCE_MAX_S 300

void channel_close(PGconn **connection)
{
    PQfinish(TAKE(*connection));
}

static bool lost(PGconn *connection, struct error *err)
{
    AUTO_RESULT PGresult *result = PQisBusy(connection) ? NULL : PQgetResult(connection);
    return fail_libpq(err, "lost the connection to pmwal", PQerrorMessage(connection));
}

static int64_t time_allowed(const struct wait_limits *limits)
{
    int64_t silence = limits->silence ? limits->silence : SILENCE_MAX_S * NS_PER_S;
    return limits->timeout ? limits->timeout : silence;
}

static bool wait_for_socket(PGconn *connection, const struct wait_limits *limits, short events,
                            struct error *err)
{
    struct pollfd fds[] = {{.fd = PQsocket(connection), .events = events},
                           {.fd = limits->cancel_fd, .events = POLLIN}};
    int64_t allowed = time_allowed(limits);
    int64_t left = limits->timeout ? limits->began + allowed - monotonic_ns() : allowed;
    if (left <= 0 || poll(fds, COUNT_OF(fds), (int)min_u64(left / NS_PER_MS + 1, INT_MAX)) == 0)
        return fail_as(err, ERROR_UNREACHABLE, "pmwal has not answered for %s",
                       format_duration(allowed).text);
    return !fds[1].revents ||
           fail_as(err, ERROR_UNREACHABLE, "pmwal had not answered when the others had");
}

static bool wait_for(PGconn *connection, const struct wait_limits *limits, short events,
                     struct error *err)
{
    return wait_for_socket(connection, limits, events, err) &&
           (PQconsumeInput(connection) || lost(connection, err));
}

static bool flush(PGconn *connection, const struct wait_limits *limits, struct error *err)
{
    int left;
    while ((left = PQflush(connection)) > 0)
        if (!wait_for(connection, limits, POLLIN | POLLOUT, err))
            return false;
    return left == 0 || lost(connection, err);
}

static bool start_calls(PGconn *connection, const struct wait_limits *limits, struct error *err)
{
    if (!PQparameterStatus(connection, "pmwal_version")) {
        fail(err, "the server at \"%s\", port %s, is not pmwal", PQhost(connection),
             PQport(connection));
        return with_hint(err,
                         "pmwal's port is " DAEMON_DEFAULT_PORT " unless it is set otherwise.");
    }
    if (PQsetnonblocking(connection, 1) != 0 || !PQsendQuery(connection, CALLS_COMMAND))
        return lost(connection, err);
    if (!flush(connection, limits, err))
        return false;
    while (PQisBusy(connection))
        if (!wait_for(connection, limits, POLLIN, err))
            return false;
    AUTO_RESULT PGresult *result = PQgetResult(connection);
    return PQresultStatus(result) == PGRES_COPY_BOTH || lost(connection, err);
}

/* libpq's own wait cannot be cut short, but only it moves on from a silent host to the next. */
static bool connect_to(const char *const *keys, const char *const *values,
                       const struct wait_limits *limits, PGconn **connection, struct error *err)
{
    bool bounded = limits->timeout || limits->cancel_fd >= 0;
    if (!bounded)
        *connection = PQconnectdbParams(keys, values, true);
    else if (!connection_begin(keys, values, limits->cancel_fd, time_allowed(limits), connection,
                               err))
        return with_context(err, "could not connect to pmwal");
    PostgresPollingStatusType step = PGRES_POLLING_WRITING;
    while (PQstatus(*connection) != CONNECTION_OK && PQstatus(*connection) != CONNECTION_BAD) {
        if (!wait_for_socket(*connection, limits, step == PGRES_POLLING_READING ? POLLIN : POLLOUT,
                             err))
            return false;
        step = PQconnectPoll(*connection);
    }
    if (PQstatus(*connection) == CONNECTION_OK)
        return true;
    fail_libpq(err, "could not connect to pmwal", PQerrorMessage(*connection));
    return PQconnectionNeedsPassword(*connection) &&
           with_hint(err, "Put the account's password in a password file, such as ~/.pgpass, or in "
                          "PGPASSWORD.");
}

/* Later values win, so the conninfo overrides the defaults before it. */
static bool open_channel(const char *host, const char *port, const char *conninfo,
                         const struct wait_limits *limits, PGconn **connection, struct error *err)
{
    const char *keys[] = {"host",   "port", "connect_timeout", "fallback_application_name",
                          "dbname", NULL};
    const char *values[] = {host, port, CONNECT_TIMEOUT_S, "pmwal client", conninfo, NULL};
    CLEANUP(channel_close) PGconn *fresh = NULL;
    if (!connect_to(keys, values, limits, &fresh, err) || !start_calls(fresh, limits, err))
        return false;
    *connection = TAKE(fresh);
    return true;
}

bool channel_open_local(const struct local_socket *local, const struct wait_limits *limits,
                        PGconn **connection, struct error *err)
{
    /* The PG variables in the environment are meant for PostgreSQL. */
    const char *neutral = "hostaddr='' user=local password=none requirepeer='' sslmode=disable "
                          "gssencmode=disable channel_binding=disable target_session_attrs=any";
    return open_channel(local->directory.text, path_format("%d", local->port).text, neutral, limits,
                        connection, err);
}

/* To libpq a comma separates hosts, so it would look the rest of a path up as a host's name. */
static bool check_host_list(const char *list, struct error *err)
{
    bool broken = false;
    for (const char *host = list; host && !broken;) {
        struct path name = path_format("%.*s", (int)strcspn(host, ","), host);
        const char *comma = strchr(host, ',');
        if (*host == '/')
            broken = comma && comma[1] != '/' && path_is_missing(name.text);
        else
            broken = *host != '@' && strchr(name.text, '/');
        host = comma ? comma + 1 : NULL;
    }
    if (!broken)
        return true;
    fail_as(err, ERROR_UNREACHABLE,
            "\"%.300s\" is neither a socket's directory nor a list of hosts", list);
    return with_hint(err, "Give the absolute path of the daemon's socket_dir.");
}

static bool is_socket_directory(const char *host)
{
    return *host == '/' && strlen(host) < DIRECTORY_MAX &&
           (!strchr(host, ',') || !path_is_missing(host));
}

static bool open_by_socket(const char *directory, const char *port, const char *conninfo,
                           const struct wait_limits *limits, PGconn **connection, struct error *err)
{
    AUTO_LOCAL_SOCKET struct local_socket local =
        local_socket_at(directory, (int)strtol(port, NULL, 10));
    if (local.directory_fd < 0 && strcmp(local.directory.text, directory) != 0) {
        error_set_errno(err, "could not connect to pmwal in \"%.300s\"", directory);
        err->kind = ERROR_UNREACHABLE;
        return false;
    }
    AUTO_FREE char *renamed = conninfo_moved(conninfo, local.directory.text, NULL);
    return renamed ? open_channel(NULL, NULL, renamed, limits, connection, err) : fail_memory(err);
}

bool channel_open_remote(const char *server, const struct wait_limits *limits, PGconn **connection,
                         struct error *err)
{
    if (!conninfo_is_bare_host(server) && !conninfo_check(server, err))
        return with_context(err, "invalid --server");
    AUTO_FREE char *conninfo = conninfo_of_daemon(server);
    if (!conninfo)
        return fail_memory(err);
    AUTO_FREE char *host = conninfo_value(conninfo, "host");
    AUTO_FREE char *port = conninfo_value(conninfo, "port");
    AUTO_FREE char *address = conninfo_value(conninfo, "hostaddr");
    if (host && port && !address && is_socket_directory(host))
        return open_by_socket(host, port, conninfo, limits, connection, err);
    return check_host_list(host, err) &&
           open_channel(NULL, NULL, conninfo, limits, connection, err);
}

static bool send_frame(PGconn *connection, const struct wait_limits *limits, const char *frame,
                       size_t size, struct error *err)
{
    return (PQputCopyData(connection, frame, (int)size) == 1 || lost(connection, err)) &&
           flush(connection, limits, err);
}

static bool send_request(PGconn *connection, const struct wait_limits *limits,
                         const Pmwal__Request *request, const struct byte_source *upload,
                         struct error *err)
{
    Pmwal__Request announced = *request;
    announced.upload_size = upload ? upload->size : 0;
    AUTO_FREE char *frame = malloc(1 + pmwal__request__get_packed_size(&announced));
    if (!frame)
        return fail_memory(err);
    frame[0] = FRAME_REQUEST;
    return send_frame(connection, limits, frame,
                      1 + pmwal__request__pack(&announced, (uint8_t *)frame + 1), err);
}

static bool send_upload(PGconn *connection, const struct wait_limits *limits,
                        const struct byte_source *upload, struct error *err)
{
    AUTO_FREE char *frame = malloc(1 + CHUNK_SIZE);
    if (!frame)
        return fail_memory(err);
    frame[0] = FRAME_DATA;
    for (uint64_t offset = 0; upload && offset < upload->size; offset += CHUNK_SIZE) {
        size_t size = min_u64(CHUNK_SIZE, upload->size - offset);
        if (!source_read(upload, frame + 1, size, err) ||
            !send_frame(connection, limits, frame, 1 + size, err))
            return false;
    }
    return true;
}

static bool receive_frame(PGconn *connection, const struct wait_limits *limits, char **frame,
                          size_t *size, struct error *err)
{
    int length;
    while ((length = PQgetCopyData(connection, frame, true)) == 0)
        if (!wait_for(connection, limits, POLLIN, err))
            return false;
    *size = (size_t)length;
    return length > 0 || lost(connection, err);
}

static bool take_frame(PGconn *connection, const struct wait_limits *limits,
                       const struct exchange *exchange, Pmwal__Outcome **outcome, struct error *err)
{
    AUTO_FREE char *frame = NULL;
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    size_t size;
    if (!receive_frame(connection, limits, &frame, &size, err))
        return false;
    const uint8_t *body = (const uint8_t *)frame + 1;
    switch (frame[0]) {
    case FRAME_UPLOAD:
        return send_upload(connection, limits, exchange->upload, err);
    case FRAME_DATA:
        return !exchange->on_data || exchange->on_data(exchange->context, body, size - 1, err);
    case FRAME_REPLY:
        reply = pmwal__reply__unpack(NULL, size - 1, body);
        if (!reply)
            break;
        return !exchange->on_reply || exchange->on_reply(exchange->context, reply, err);
    case FRAME_OUTCOME:
        *outcome = pmwal__outcome__unpack(NULL, size - 1, body);
        if (!*outcome)
            break;
        return true;
    default:
        break;
    }
    return fail(err, "pmwal sent an invalid frame");
}

bool channel_call(PGconn **connection, const struct wait_limits *limits,
                  const Pmwal__Request *request, const struct exchange *exchange, struct error *err)
{
    Pmwal__Outcome *outcome = NULL;
    bool sound = send_request(*connection, limits, request, exchange->upload, err);
    while (sound && !outcome)
        sound = take_frame(*connection, limits, exchange, &outcome, err);
    if (!sound) {
        channel_close(connection);
        return false;
    }
    bool succeeded = outcome_to_error(outcome, err);
    pmwal__outcome__free_unpacked(outcome, NULL);
    return succeeded;
}
