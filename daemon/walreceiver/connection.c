/* Commands on an open connection. connect.c opens it. */
#include "walreceiver/connection.h"

#include <openssl/ssl.h>
#include <stdarg.h>
#include <stdio.h>

#include "receiver/status.h"

void connection_close(struct connection *conn)
{
    PQfinish(TAKE(conn->pg));
}

void connection_free_result(PGresult **result)
{
    PQclear(TAKE(*result));
}

void connection_free_data(char **data)
{
    PQfreemem(TAKE(*data));
}

bool fail_libpq(struct error *err, const char *action, const char *libpq_message)
{
    char line[sizeof(err->message)];
    size_t length = 0;
    for (const char *c = libpq_message; *c && length + 1 < sizeof(line); c++) {
        bool blank = strchr(" \t\n", *c) != NULL;
        if (!blank || (length > 0 && line[length - 1] != ' '))
            line[length++] = blank ? ' ' : *c;
    }
    line[length - (length > 0 && line[length - 1] == ' ')] = '\0';
    return fail_as(err, ERROR_UNREACHABLE, "%s: %s", action, line);
}

bool connection_lost(struct connection *conn, struct error *err)
{
    return fail_libpq(err, path_format("lost the connection to %s", conn->server).text,
                      PQerrorMessage(conn->pg));
}

bool connection_failed_with(const struct connection *conn, const char *sqlstate)
{
    return strcmp(conn->sqlstate, sqlstate) == 0;
}

bool connection_has_buffered(const struct connection *conn)
{
    const SSL *ssl = PQsslStruct(conn->pg, "OpenSSL");
    return ssl && SSL_pending(ssl) > 0;
}

static void beat(struct heartbeat *heartbeat, bool waiting)
{
    if (!heartbeat)
        return;
    __atomic_store_n(&heartbeat->beats, heartbeat->beats + 1, __ATOMIC_RELAXED);
    __atomic_store_n(&heartbeat->waiting, waiting, __ATOMIC_RELAXED);
}

int connection_poll(const struct connection *conn, struct pollfd *fds, size_t count,
                    int64_t timeout)
{
    struct timespec span = {timeout / NS_PER_S, timeout % NS_PER_S};
    beat(conn->heartbeat, true);
    int ready = (int)TEMP_FAILURE_RETRY(
        ppoll(fds, count, timeout > 0 ? &span : &(struct timespec){0}, NULL));
    beat(conn->heartbeat, false);
    return ready;
}

/* Waits until input has been read. */
static bool connection_wait(struct connection *conn, struct error *err)
{
    int unsent = PQflush(conn->pg);
    struct pollfd fds[] = {{PQsocket(conn->pg), POLLIN | (unsent ? POLLOUT : 0), 0},
                           {conn->interrupt_fd, POLLIN, 0}};
    if (unsent < 0 || fds[0].fd < 0)
        return connection_lost(conn, err);
    if (!connection_has_buffered(conn)) {
        int ready = connection_poll(conn, fds, COUNT_OF(fds), conn->timeout);
        if (ready < 0)
            return fail_errno(err, "could not wait for %s", conn->server);
        if (ready == 0)
            return fail_as(err, ERROR_UNREACHABLE, "%s did not answer within %s", conn->server,
                           conn->timeout_name ? conn->timeout_name : "primary_timeout");
        if (fds[1].revents)
            return fail_as(err, ERROR_UNREACHABLE, "interrupted");
    }
    return PQconsumeInput(conn->pg) || connection_lost(conn, err);
}

static bool next_result(struct connection *conn, PGresult **result, struct error *err)
{
    while (PQisBusy(conn->pg)) {
        if (!connection_wait(conn, err))
            return false;
    }
    *result = PQgetResult(conn->pg);
    return true;
}

static bool is_copy(const PGresult *result)
{
    ExecStatusType status = PQresultStatus(result);
    return status == PGRES_COPY_BOTH || status == PGRES_COPY_IN || status == PGRES_COPY_OUT;
}

/* Leaves the connection ready for the next command, if it is still alive. */
static void skip_results(struct connection *conn)
{
    struct error ignored;
    for (bool more = true; more;) {
        AUTO_RESULT PGresult *result = NULL;
        more = next_result(conn, &result, &ignored) && result && !is_copy(result) &&
               PQstatus(conn->pg) == CONNECTION_OK;
    }
}

/* Unlike the message, the function's name is not translated. */
static bool comes_from(const PGresult *result, const char *function)
{
    const char *source = PQresultErrorField(result, PG_DIAG_SOURCE_FUNCTION);
    return source && strcmp(source, function) == 0;
}

bool connection_result(struct connection *conn, PGresult **taken_result, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    conn->sqlstate[0] = '\0';
    if (!next_result(conn, &result, err))
        return false;
    if (!result || PQresultStatus(result) != PGRES_FATAL_ERROR) {
        *taken_result = TAKE(result);
        return true;
    }
    const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);
    const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    if (!sqlstate || !message)
        return connection_lost(conn, err);
    /* For a removed segment that was copied back, the code comes from whatever errno then was. */
    if (comes_from(result, "CheckXLogRemoved"))
        sqlstate = SQLSTATE_WAL_REMOVED;
    snprintf(conn->sqlstate, sizeof(conn->sqlstate), "%s", sqlstate);
    fail_libpq(err, path_format("%s says", conn->server).text, message);
    if (connection_failed_with(conn, SQLSTATE_IN_USE))
        hint = "pmwal waits for the slot. If another receiver owns it, give each its own slot.";
    else if (comes_from(result, "WALReadRaiseError"))
        hint = DAMAGED_SEGMENT_HINT;
    else if (comes_from(result, "tliSwitchPoint"))
        hint = "The history file of the server's timeline is missing or wrong. Put a good copy in "
               "its pg_wal.";
    if (hint)
        error_set_hint(err, "%s", hint);
    skip_results(conn);
    return false;
}

bool connection_run(struct connection *conn, PGresult **taken_result, struct error *err,
                    const char *format, ...)
{
    AUTO_RESULT PGresult *result = NULL;
    AUTO_FREE char *command = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&command, format, arguments);
    va_end(arguments);
    conn->sqlstate[0] = '\0';
    if (length < 0) {
        command = NULL;
        return fail_memory(err);
    }
    if (!PQsendQuery(conn->pg, command))
        return connection_lost(conn, err);
    if (!connection_result(conn, &result, err))
        return false;
    if (!result)
        return connection_lost(conn, err);
    if (!is_copy(result))
        skip_results(conn);
    if (taken_result)
        *taken_result = TAKE(result);
    return true;
}

bool connection_copy_data(struct connection *conn, char **data, size_t *size, struct error *err)
{
    int length;
    conn->sqlstate[0] = '\0';
    while ((length = PQgetCopyData(conn->pg, data, 1)) == 0) {
        if (!connection_wait(conn, err))
            return false;
    }
    *size = length > 0 ? (size_t)length : 0;
    return length >= -1 || connection_lost(conn, err);
}

bool connection_send(struct connection *conn, const char *data, int size, struct error *err)
{
    return (PQputCopyData(conn->pg, data, size) == 1 && PQflush(conn->pg) >= 0) ||
           connection_lost(conn, err);
}

bool connection_end_copy(struct connection *conn, struct error *err)
{
    for (;;) {
        AUTO_RESULT PGresult *result = NULL;
        if (!connection_result(conn, &result, err))
            return false;
        if (!result)
            return true;
        if (PQresultStatus(result) == PGRES_COPY_OUT) {
            for (size_t size = 1; size > 0;) {
                char *data = NULL;
                if (!connection_copy_data(conn, &data, &size, err))
                    return false;
                PQfreemem(data);
            }
        } else if (is_copy(result) && PQputCopyEnd(conn->pg, NULL) != 1) {
            return connection_lost(conn, err);
        }
    }
}

bool connection_create_slot(struct connection *conn, const char *slot, bool if_not_exists,
                            struct error *err)
{
    return connection_run(conn, NULL, err, "CREATE_REPLICATION_SLOT \"%s\" PHYSICAL RESERVE_WAL",
                          slot) ||
           (if_not_exists && connection_failed_with(conn, SQLSTATE_DUPLICATE)) ||
           with_context(err, "could not create slot \"%s\"", slot);
}

bool connection_drop_slot(struct connection *conn, const char *slot, bool if_exists,
                          struct error *err)
{
    return connection_run(conn, NULL, err, "DROP_REPLICATION_SLOT \"%s\"", slot) ||
           (if_exists && connection_failed_with(conn, SQLSTATE_NO_OBJECT)) ||
           with_context(err, "could not drop slot \"%s\"", slot);
}
