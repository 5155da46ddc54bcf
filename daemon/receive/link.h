/* A libpq connection to the primary, on which every wait has a deadline and can be interrupted. */
#pragma once

#include <libpq-fe.h>

#include "config/settings.h"

/* What the command line adds to primary_conninfo. Each may be NULL. */
struct link_overrides {
    const char *host;
    const char *port;
    const char *user;
    const char *password;
};

#define SQLSTATE_DUPLICATE "42710"
#define SQLSTATE_UNDEFINED "42704"
#define SQLSTATE_IN_USE "55006"
#define SQLSTATE_INVALIDATED "55000"
#define SQLSTATE_WAL_REMOVED "58P01"

struct link {
    PGconn *connection;
    int interrupt_fd; /* a wait fails once this is readable; -1 for none */
    int64_t timeout;
    size_t hosts;        /* how many the last attempt could choose from */
    size_t first_host;   /* where the next attempt starts in a list of hosts */
    bool needs_password; /* the last attempt failed for want of one */
    bool standby;        /* the server is in recovery */
    char sqlstate[6];    /* of the last failed command */
    char server[320];    /* host and port, for messages */
};

#define LINK_INIT                                                                                  \
    {                                                                                              \
        .interrupt_fd = -1                                                                         \
    }
#define AUTO_LINK CLEANUP(link_close)
#define AUTO_RESULT CLEANUP(link_free_result)

/* Tries each host in turn; among several it takes only a primary. No message holds a password.
 * With a database it makes an ordinary connection, and with NULL one for replication. */
bool link_open(struct link *link, const struct settings *settings,
               const struct link_overrides *overrides, const char *database, struct error *err);
void link_close(struct link *link);
/* Whether link_open has ever given up on an attempt, whose thread may still be running. */
bool link_has_abandoned_thread(void);
/* Sets link->standby, which a promotion outdates. */
bool link_find_role(struct link *link, struct error *err);
/* Runs a command, and gives its first result: rows, a completion, or the start of COPY. */
bool link_run(struct link *link, PGresult **result, struct error *err, const char *format, ...)
    PRINTF_LIKE(4);
/* Waits for the next result, which is NULL after the last. A server's error is a failure. */
bool link_result(struct link *link, PGresult **result, struct error *err);
/* Waits for the next COPY message, which the caller frees with PQfreemem. The size is 0 once the
 * server has ended the COPY. */
bool link_copy_data(struct link *link, char **data, size_t *size, struct error *err);
/* Sends a COPY message, or leaves it in libpq's buffer. It never waits. */
bool link_send(struct link *link, const char *data, int size, struct error *err);
/* Ends a COPY from our side, and drops whatever is still on its way. */
bool link_end_copy(struct link *link, struct error *err);
/* Whether TLS has read bytes that libpq has not taken. The socket does not show those. */
bool link_has_buffered(const struct link *link);
bool link_failed_with(const struct link *link, const char *sqlstate);
/* Puts libpq's text on one line after the prefix. */
bool link_fail(struct error *err, const char *prefix, const char *text);
/* Fails with what libpq says of the connection. */
bool link_lost(struct link *link, struct error *err);
void link_free_result(PGresult **result);

/* pg_receivewal's --create-slot and --drop-slot. */
bool link_create_slot(struct link *link, const char *slot, bool if_not_exists, struct error *err);
bool link_drop_slot(struct link *link, const char *slot, bool if_exists, struct error *err);
