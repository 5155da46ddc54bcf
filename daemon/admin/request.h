/* The requests of proto/pmwal.proto. One handler serves a request wherever it comes from: a session
 * of the daemon, or a client command that has opened the store because the daemon is down.
 *
 * To add one: a field in Request (and Reply), a handler in handlers.h, a row in request.c. */
#pragma once

#include "base/problems.h"
#include "config/live.h"
#include "config/roles.h"
#include "pmwal.pb-c.h"

struct session;

/* The running parts that requests report on and command. */
struct admin_env {
    struct store *store;
    struct problems *problems;
    struct live_settings *settings;
    struct receiver *receiver; /* NULL with stream = off */
    struct device_watch *device_watch;
    struct primary_watch *primary_watch;
    struct forwarder *forwarder;
    struct healing *healing;
    struct backup_job *backups;
    struct offsite_job *offsite;
    struct server *server;
    struct walsender *walsender;
    time_t started;

    void *context;
    void (*file_archived)(void *context);
    void (*file_pushed)(void *context); /* after file_archived */
};

/* The caller's end of one request. Any member may be NULL. A callback that fails ends the call. */
struct exchange {
    const struct byte_source *upload;
    bool (*on_reply)(void *context, const Pmwal__Reply *reply, struct error *err);
    bool (*on_data)(void *context, const void *data, size_t size, struct error *err);
    void *context;
};

struct call {
    const struct admin_env *daemon; /* NULL while the daemon is down */
    struct store *store;
    const struct settings *settings;
    const Pmwal__Request *request;
    const struct exchange *exchange;
};

/* NULL while the daemon is down, or with stream = off. */
static inline struct receiver *call_receiver(const struct call *call)
{
    return call->daemon ? call->daemon->receiver : NULL;
}

/* How a request is served while the daemon is down. */
enum offline {
    OFFLINE_NEVER,
    OFFLINE_READ_ONLY,
    OFFLINE_MODIFY,
    OFFLINE_SALVAGE,     /* as OFFLINE_MODIFY, even if the ring is lost */
    OFFLINE_TRY_SALVAGE, /* the same, but read-only */
};

struct request_type {
    Pmwal__Request__KindCase kind;
    unsigned roles; /* the caller needs one of these */
    enum offline offline;
    bool (*handle)(const struct call *call, struct error *err);
};

/* Fails for a request that this version does not know. */
bool request_type_of(const Pmwal__Request *request, const struct request_type **type,
                     struct error *err);
const char *request_name(const struct request_type *type);

/* Serves a request inside the daemon. */
bool request_serve(const struct admin_env *daemon, const Pmwal__Request *request,
                   const struct exchange *exchange, struct error *err);
/* Serves a session's requests until its client ends COPY. A failure is ERROR_UNREACHABLE. */
bool request_serve_session(const struct admin_env *daemon, struct session *session,
                           struct error *err);

/* Whether the daemon does what it is set up to do, problems or not. */
static inline bool status_is_working(const Pmwal__Status *status)
{
    return strcmp(status->state, "streaming") == 0 || strcmp(status->state, "archiving") == 0;
}

/* A handler may reply any number of times, from one thread at a time: progress, or pages of a
 * list. The reply is copied, so it may point into the handler's stack. */
bool call_reply(const struct call *call, const Pmwal__Reply *reply, struct error *err);
/* Sends at most CHUNK_SIZE bytes. */
bool call_send(const struct call *call, const void *data, size_t size, struct error *err);

/* REQUEST(PUSH, push, &file_name) and REPLY(COPY, copy, &copy) point to a message that lasts until
 * the end of the enclosing block. */
#define REQUEST(KIND, field, message)                                                              \
    (&(Pmwal__Request){.base = PROTOBUF_C_MESSAGE_INIT(&pmwal__request__descriptor),               \
                       .kind_case = PMWAL__REQUEST__KIND_##KIND,                                   \
                       .field = (message)})
static inline Pmwal__Request *reading_through(Pmwal__Request *request)
{
    request->read_through = true;
    return request;
}
#define EMPTY_REQUEST(KIND, field) REQUEST(KIND, field, &(Pmwal__Empty)PMWAL__EMPTY__INIT)
#define REPLY(KIND, field, message)                                                                \
    (&(Pmwal__Reply){.base = PROTOBUF_C_MESSAGE_INIT(&pmwal__reply__descriptor),                   \
                     .kind_case = PMWAL__REPLY__KIND_##KIND,                                       \
                     .field = (message)})
