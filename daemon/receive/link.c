/* Commands on an open link. dial.c opens it. */
#include "receive/link.h"

#include <ctype.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>

void link_close(struct link *link)
{
    PQfinish(TAKE(link->connection));
}

void link_free_result(PGresult **result)
{
    PQclear(TAKE(*result));
}

bool link_fail(struct error *err, const char *prefix, const char *text)
{
    char line[sizeof(err->message)];
    size_t length = 0;
    for (; *text && length + 1 < sizeof(line); text++) {
        if (!isspace((unsigned char)*text))
            line[length++] = *text;
        else if (text[1] && !isspace((unsigned char)text[1]))
            line[length++] = ' ';
    }
    line[length] = '\0';
    return fail_as(err, ERROR_UNREACHABLE, "%s: %s", prefix, line);
}

bool link_lost(struct link *link, struct error *err)
{
    return link_fail(err, path_format("lost the connection to %s", link->server).text,
                     PQerrorMessage(link->connection));
}

bool link_failed_with(const struct link *link, const char *sqlstate)
{
    return strcmp(link->sqlstate, sqlstate) == 0;
}

bool link_has_buffered(const struct link *link)
{
    const SSL *ssl = PQsslStruct(link->connection, "OpenSSL");
    return ssl && SSL_pending(ssl) > 0;
}

/* Waits until input has been read. */
static bool link_wait(struct link *link, struct error *err)
{
    int unsent = PQflush(link->connection);
    struct pollfd fds[] = {{PQsocket(link->connection), POLLIN | (unsent ? POLLOUT : 0), 0},
                           {link->interrupt_fd, POLLIN, 0}};
    if (unsent < 0 || fds[0].fd < 0)
        return link_lost(link, err);
    if (!link_has_buffered(link)) {
        int ready = (int)TEMP_FAILURE_RETRY(poll(fds, 2, (int)(link->timeout / NS_PER_MS)));
        if (ready < 0)
            return fail_errno(err, "could not wait for %s", link->server);
        if (ready == 0)
            return fail_as(err, ERROR_UNREACHABLE, "%s did not answer within primary_timeout",
                           link->server);
        if (fds[1].revents)
            return fail_as(err, ERROR_UNREACHABLE, "interrupted");
    }
    return PQconsumeInput(link->connection) || link_lost(link, err);
}

static bool next_result(struct link *link, PGresult **result, struct error *err)
{
    while (PQisBusy(link->connection)) {
        if (!link_wait(link, err))
            return false;
    }
    *result = PQgetResult(link->connection);
    return true;
}

static bool is_copy(const PGresult *result)
{
    ExecStatusType status = PQresultStatus(result);
    return status == PGRES_COPY_BOTH || status == PGRES_COPY_IN || status == PGRES_COPY_OUT;
}

/* Leaves the connection ready for the next command, if it is still alive. */
static void skip_results(struct link *link)
{
    struct error ignored;
    for (bool more = true; more;) {
        AUTO_RESULT PGresult *result = NULL;
        more = next_result(link, &result, &ignored) && result && !is_copy(result) &&
               PQstatus(link->connection) == CONNECTION_OK;
    }
}

bool link_result(struct link *link, PGresult **taken_result, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    link->sqlstate[0] = '\0';
    if (!next_result(link, &result, err))
        return false;
    if (!result || PQresultStatus(result) != PGRES_FATAL_ERROR) {
        *taken_result = TAKE(result);
        return true;
    }
    const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);
    const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    if (!sqlstate || !message)
        return link_lost(link, err);
    snprintf(link->sqlstate, sizeof(link->sqlstate), "%s", sqlstate);
    link_fail(err, path_format("%s says", link->server).text, message);
    if (link_failed_with(link, SQLSTATE_IN_USE))
        hint = "pmwal waits for the slot. If another receiver owns it, give each its own slot.";
    if (hint)
        error_set_hint(err, "%s", hint);
    skip_results(link);
    return false;
}

bool link_run(struct link *link, PGresult **taken_result, struct error *err, const char *format,
              ...)
{
    AUTO_RESULT PGresult *result = NULL;
    AUTO_FREE char *command = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&command, format, arguments);
    va_end(arguments);
    link->sqlstate[0] = '\0';
    if (length < 0) {
        command = NULL;
        return fail_memory(err);
    }
    if (!PQsendQuery(link->connection, command))
        return link_lost(link, err);
    if (!link_result(link, &result, err))
        return false;
    if (!result)
        return link_lost(link, err);
    if (!is_copy(result))
        skip_results(link);
    *taken_result = TAKE(result);
    return true;
}

bool link_copy_data(struct link *link, char **data, size_t *size, struct error *err)
{
    int length;
    link->sqlstate[0] = '\0';
    while ((length = PQgetCopyData(link->connection, data, 1)) == 0) {
        if (!link_wait(link, err))
            return false;
    }
    *size = length > 0 ? (size_t)length : 0;
    return length >= -1 || link_lost(link, err);
}

bool link_send(struct link *link, const char *data, int size, struct error *err)
{
    return (PQputCopyData(link->connection, data, size) == 1 && PQflush(link->connection) >= 0) ||
           link_lost(link, err);
}

bool link_end_copy(struct link *link, struct error *err)
{
    for (;;) {
        AUTO_RESULT PGresult *result = NULL;
        if (!link_result(link, &result, err))
            return false;
        if (!result)
            return true;
        if (PQresultStatus(result) == PGRES_COPY_OUT) {
            for (size_t size = 1; size > 0;) {
                char *data = NULL;
                if (!link_copy_data(link, &data, &size, err))
                    return false;
                PQfreemem(data);
            }
        } else if (is_copy(result) && PQputCopyEnd(link->connection, NULL) != 1) {
            return link_lost(link, err);
        }
    }
}

bool link_create_slot(struct link *link, const char *slot, bool if_not_exists, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    return link_run(link, &result, err, "CREATE_REPLICATION_SLOT \"%s\" PHYSICAL RESERVE_WAL",
                    slot) ||
           (if_not_exists && link_failed_with(link, SQLSTATE_DUPLICATE)) ||
           with_context(err, "could not create slot \"%s\"", slot);
}

bool link_drop_slot(struct link *link, const char *slot, bool if_exists, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    return link_run(link, &result, err, "DROP_REPLICATION_SLOT \"%s\"", slot) ||
           (if_exists && link_failed_with(link, SQLSTATE_UNDEFINED)) ||
           with_context(err, "could not drop slot \"%s\"", slot);
}
