/* A libpq connection to the primary, on which every wait has a deadline and can be interrupted. */
#pragma once

#include <libpq-fe.h>
#include <poll.h>

#include "base/sqlstate.h"
#include "config/conninfo.h"
#include "config/settings.h"

/* A thread's signs of life. Other threads read them with relaxed atomics. */
struct heartbeat {
    uint64_t beats;
    bool waiting; /* in connection_poll, which is no hang however long it takes */
};

struct connection {
    PGconn *pg;
    int interrupt_fd;            /* a wait fails once this is readable; -1 for none */
    struct heartbeat *heartbeat; /* may be NULL */
    int64_t timeout;
    const char *timeout_name; /* for messages; NULL for primary_timeout */
    size_t hosts;             /* how many the last attempt could choose from */
    size_t first_host;        /* where the next attempt starts in a list of hosts */
    /* Counted from 1, or 0 for none. It comes first, and is tried again while another is silent. */
    size_t preferred_host;
    struct error passed_over; /* why another was taken instead; else its message is empty */
    bool needs_password;      /* the last attempt failed for want of one */
    bool standby;             /* the server is in recovery */
    char sqlstate[6];         /* of the last failed command */
    char server[320];         /* host and port, for messages */

    /* For a connection beside the stream. */
    bool only_first_host;         /* try no other, and take a standby too */
    const char *application_name; /* overrides the settings and primary_conninfo, unless NULL */
};

#define CONNECTION_INIT                                                                            \
    {                                                                                              \
        .interrupt_fd = -1                                                                         \
    }
#define AUTO_CONNECTION CLEANUP(connection_close)
#define AUTO_RESULT CLEANUP(connection_free_result)

/* Tries each host in turn; among several it takes only a primary. No message holds a password.
 * With a database it makes an ordinary connection, and with NULL one for replication. */
bool connection_open(struct connection *conn, const struct settings *settings,
                     const struct conninfo_overrides *overrides, const char *database,
                     struct error *err);
void connection_close(struct connection *conn);
/* PQconnectStartParams, whose lookup of the host's name ends with the timeout, or once the
 * descriptor is readable. */
bool connection_begin(const char *const *keywords, const char *const *values, int cancel_fd,
                      int64_t timeout, PGconn **connection, struct error *err);
/* Whether this process has ever given up on an attempt to connect, whose thread may still be
 * running. */
bool connection_has_abandoned_thread(void);
/* Sets conn->standby, which a promotion outdates. */
bool connection_find_role(struct connection *conn, struct error *err);
/* poll(2), with a timeout in nanoseconds, on behalf of the connection's thread. */
int connection_poll(const struct connection *conn, struct pollfd *fds, size_t count,
                    int64_t timeout);
/* Runs a command, and gives its first result: rows, a completion, or the start of COPY. The result
 * may be NULL. */
bool connection_run(struct connection *conn, PGresult **result, struct error *err,
                    const char *format, ...) PRINTF_LIKE(4);
/* Waits for the next result, which is NULL after the last. A server's error is a failure. */
bool connection_result(struct connection *conn, PGresult **result, struct error *err);
/* Waits for the next COPY message, which the caller frees. The size is 0 once the
 * server has ended the COPY. */
bool connection_copy_data(struct connection *conn, char **data, size_t *size, struct error *err);
/* Sends a COPY message, or leaves it in libpq's buffer. It never waits. */
bool connection_send(struct connection *conn, const char *data, int size, struct error *err);
/* Ends a COPY from our side, and drops whatever is still on its way. */
bool connection_end_copy(struct connection *conn, struct error *err);
/* Whether TLS has read bytes that libpq has not taken. The socket does not show those. */
bool connection_has_buffered(const struct connection *conn);
bool connection_failed_with(const struct connection *conn, const char *sqlstate);
/* Fails as ERROR_UNREACHABLE, with the action and what libpq says, on one line. */
bool fail_libpq(struct error *err, const char *action, const char *libpq_message);
/* Fails with what libpq says of the connection. */
bool connection_lost(struct connection *conn, struct error *err);
void connection_free_result(PGresult **result);
void connection_free_data(char **data);

/* pg_receivewal's --create-slot and --drop-slot. */
bool connection_create_slot(struct connection *conn, const char *slot, bool if_not_exists,
                            struct error *err);
bool connection_drop_slot(struct connection *conn, const char *slot, bool if_exists,
                          struct error *err);
