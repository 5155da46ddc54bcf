/* One client's connection, as those who answer its queries see it. */
#pragma once

#include "base/sqlstate.h"
#include "config/roles.h"
#include "server/server.h"
#include "server/sockets.h"
#include "server/wire.h"

/* Fails, and gives the client this SQLSTATE. */
#define refuse(session, state, err, ...) ((session)->sqlstate = (state), fail(err, __VA_ARGS__))

enum session_stage {
    SESSION_PENDING, /* not yet authenticated */
    SESSION_ADMITTED,
    SESSION_RESERVED, /* an operator's, beyond max_connections */
    SESSION_DROPPED,  /* too many were pending or reserved, and it was the oldest */
    SESSION_ENDED,    /* its thread can be joined */
};

struct identity {
    char user[SETTING_NAME_MAX];
    char application_name[SETTING_NAME_MAX];
    char address[64];
};

struct session {
    struct server *server;
    pthread_t thread;
    struct sockaddr_storage peer;

    /* Its own thread's. */
    struct wire wire;
    unsigned roles;
    const char *sqlstate; /* of the failure that is being returned; NULL for the usual one */

    /* Written under the server's mutex. */
    struct session *next;
    enum session_stage stage;
    struct identity identity;
};

static inline bool session_is_local(const struct session *session)
{
    return session->peer.ss_family == AF_UNIX;
}

/* Whether the session has one of the roles, which the named action needs. */
bool session_may(struct session *session, unsigned roles, const char *action, struct error *err);
/* Answers SHOW. */
bool session_show(struct session *session, const char *name, struct error *err);
