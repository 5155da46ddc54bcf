/* What the files of daemon/server share. */
#pragma once

#include <stdatomic.h>

#include "server/session.h"
#include "server/throttle.h"

struct server {
    struct server_env env;
    struct listeners listeners;
    pthread_t thread;
    bool started;
    int wake_fd; /* for the listener's thread */
    atomic_bool stopping;
    struct throttle throttle;

    pthread_mutex_t mutex;    /* never held across I/O */
    struct session *sessions; /* newest first */
    SSL_CTX *tls;
};

/* server.c */
bool server_has_room(struct session *session, int limit, struct error *err);
/* An operator gets in beyond the limit. */
bool server_admit(struct session *session, int limit, bool is_operator, struct error *err);
/* NULL without certificates. */
SSL *server_new_tls(struct server *server);

/* session.c */
void session_run(struct session *session);

/* login.c */
bool session_login(struct session *session, struct error *err);

/* parameters.c */
bool session_greet(struct session *session, struct error *err);
