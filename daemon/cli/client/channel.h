/* The client's end of admin/frames.h, over libpq. Whatever goes wrong with the connection is
 * ERROR_UNREACHABLE, and closes it. */
#pragma once

#include <libpq-fe.h>

#include "admin/request.h"
#include "server/sockets.h"

bool channel_open_local(const struct local_socket *local, PGconn **connection, struct error *err);
/* What --server means: it may be a bare host name, and its port defaults to pmwal's. The caller
 * frees the connection string. */
char *channel_conninfo(const char *server);
bool channel_open_remote(const char *server, PGconn **connection, struct error *err);
void channel_close(PGconn **connection);
bool channel_call(PGconn **connection, const Pmwal__Request *request,
                  const struct exchange *exchange, struct error *err);
