/* What the files of daemon/serve share. The ack thread takes none of these locks. */
#pragma once

#include <stdatomic.h>

#include "admin/request.h"
#include "server/server.h"
#include "server/sockets.h"
#include "server/wire.h"
#include "store/wal_reader.h"
#include "walsender/grammar.h"
#include "walsender/slots.h"

#define SQLSTATE_AUTHORIZATION "28000"
#define SQLSTATE_DAMAGE "XX001"
#define SQLSTATE_DUPLICATE "42710"
#define SQLSTATE_IN_USE "55006"
#define SQLSTATE_INTERNAL "XX000"
#define SQLSTATE_INVALID_NAME "42602"
#define SQLSTATE_NOT_READY "57P03"
#define SQLSTATE_NO_FILE "58P01"
#define SQLSTATE_NO_OBJECT "42704"
#define SQLSTATE_PASSWORD "28P01"
#define SQLSTATE_PRIVILEGE "42501"
#define SQLSTATE_PROTOCOL "08P01"
#define SQLSTATE_SYNTAX "42601"
#define SQLSTATE_TOO_MANY "53300"
#define SQLSTATE_UNSUPPORTED "0A000"

/* Fails, and gives the client this SQLSTATE. */
#define refuse(session, state, err, ...) ((session)->sqlstate = (state), fail(err, __VA_ARGS__))

enum session_stage {
    SESSION_PENDING, /* not yet authenticated */
    SESSION_ADMITTED,
    SESSION_EVICTED,
    SESSION_ENDED, /* its thread can be joined */
};

struct identity {
    char user[SETTING_NAME_MAX];
    char application_name[SETTING_NAME_MAX];
    char address[64];
};

/* A session while it streams WAL. */
struct consumer {
    uint32_t timeline; /* 0 if it is not streaming */
    bool caught_up;
    int wake_fd;
    char slot[SETTING_NAME_MAX];
    lsn_t sent;
    lsn_t write;
    lsn_t flush;
    lsn_t replay;
    struct feedback feedback; /* unless a slot holds it */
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
    struct consumer consumer;
    bool asleep; /* it wants its wake_fd written when WAL arrives */
};

struct server {
    struct daemon *daemon;
    struct listeners listeners;
    pthread_t thread;
    bool started;
    int wake_fd; /* for the listener's thread */
    atomic_bool stopping;
    atomic_bool has_sleepers;
    struct slots *slots;

    pthread_mutex_t relaying; /* taken before the mutex */
    struct feedback relayed;

    pthread_mutex_t mutex;    /* never held across I/O */
    struct session *sessions; /* newest first */
    SSL_CTX *tls;
};

static inline bool session_is_local(const struct session *session)
{
    return session->peer.ss_family == AF_UNIX;
}

/* server.c */
bool server_has_room(struct session *session, int limit, struct error *err);
bool server_admit(struct session *session, int limit, struct error *err);
/* NULL without certificates. */
SSL *server_new_tls(struct server *server);
/* Ends the account's network sessions, but for the caller's own. */
void server_disconnect_user(struct server *server, const char *user);

/* session.c */
void session_run(struct session *session);
/* Whether the session has one of the roles, which the named action needs. */
bool session_may(struct session *session, unsigned roles, const char *action, struct error *err);

/* login.c */
bool session_login(struct session *session, struct error *err);

/* calls.c: serves requests until the client ends COPY. */
bool session_serve_calls(struct session *session, struct error *err);

/* parameters.c */
bool session_greet(struct session *session, struct error *err);
bool session_show(struct session *session, const char *name, struct error *err);

/* replication.c: the session can go on after any failure but ERROR_UNREACHABLE. */
bool session_run_command(struct session *session, const char *text, struct error *err);
/* Fails if the store has no WAL. */
bool session_wal_end(struct session *session, struct store_wal_end *wal_end, struct error *err);
/* Chooses the SQLSTATE for an error of serve/slots.h, and fails. */
bool session_slot_failed(struct session *session, const char *conflict, const struct error *err);

/* sender.c */
bool session_stream(struct session *session, const struct replication_command *command,
                    struct error *err);

/* consumers.c */
struct listed_consumer {
    struct identity identity;
    struct consumer state;
};

void consumer_publish(struct session *session, const struct consumer *state);
/* Has the published wake_fd written, once, when WAL next arrives. */
void consumer_await_wal(struct session *session);
void consumers_wake(struct server *server);
/* The caller frees the list. */
bool consumers_list(struct server *server, struct listed_consumer **list, size_t *count,
                    struct error *err);
/* Gives the receiver the oldest of all feedback, if that has changed. */
void consumers_relay_feedback(struct server *server);
