/* The client's end of admin/frames.h, over libpq. Whatever goes wrong with the connection is
 * ERROR_UNREACHABLE, and closes it. */
#pragma once

#include <libpq-fe.h>

#include "admin/request.h"
#include "server/sockets.h"

/* How long one request may wait. */
struct wait_limits {
    int64_t began;
    int64_t timeout; /* from then; 0 for as long as the daemon is not silent for minutes */
    int cancel_fd;   /* the wait ends once this is readable; -1 for none */
    int64_t silence; /* replaces those minutes, unless it is 0 */
};

bool channel_open_local(const struct local_socket *local, const struct wait_limits *limits,
                        PGconn **connection, struct error *err);
/* The server is as --server takes it. */
bool channel_open_remote(const char *server, const struct wait_limits *limits, PGconn **connection,
                         struct error *err);
void channel_close(PGconn **connection);
bool channel_call(PGconn **connection, const struct wait_limits *limits,
                  const Pmwal__Request *request, const struct exchange *exchange,
                  struct error *err);
