/* The listener: PostgreSQL's wire protocol on a Unix socket and optionally TCP, with a thread for
 * each session. Any thread may call these. */
#pragma once

#include "config/live.h"

struct server;
struct session;

/* The callbacks run on the session's thread. */
struct server_env {
    struct store *store;
    struct live_settings *settings;

    void *context;
    /* Answers a query. A failure is sent to the client, and ERROR_UNREACHABLE ends the session. */
    bool (*query)(void *context, struct session *session, const char *text, struct error *err);
    void (*session_ended)(void *context, struct session *session);
};

/* Binds the sockets and loads the certificates. */
bool server_open(const struct server_env *env, struct server **server, struct error *err);
/* Starts to accept sessions, once the rest of the daemon is running. */
bool server_start(struct server *server, struct error *err);
/* Ends every session. Call it before stopping the receiver. */
void server_stop(struct server *server);
void server_close(struct server **server);
/* Reads the certificates again. After a failure the old ones stay in use. */
bool server_reload(struct server *server, struct error *err);
/* Ends the account's network sessions, but for the caller's own. */
void server_disconnect_user(struct server *server, const char *user);
