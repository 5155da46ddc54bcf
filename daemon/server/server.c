#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "base/log.h"
#include "server/internal.h"
#include "server/tls.h"

#define SESSION_STACK_SIZE (512 * KIB)
#define PENDING_MAX 256
#define RESERVED_MAX 16
#define ACCEPT_RETRY_MS 100

static void *session_main(void *argument)
{
    struct session *session = argument;
    session_run(session);
    HOLD(&session->server->mutex);
    session->stage = SESSION_ENDED;
    eventfd_write(session->server->wake_fd, 1);
    return NULL;
}

static void session_free(struct session *session)
{
    close(session->wire.fd);
    free(session);
}

/* TCP and the Unix socket are counted apart, so that the network cannot lock the operator out. */
static int count_peers(const struct session *session, enum session_stage stage,
                       struct session **oldest)
{
    int count = 0;
    for (struct session *other = session->server->sessions; other; other = other->next) {
        if (other->stage == stage && session_is_local(other) == session_is_local(session)) {
            *oldest = other;
            count++;
        }
    }
    return count;
}

static bool has_room(struct session *session, int limit, struct error *err)
{
    struct session *oldest;
    return (session->stage == SESSION_PENDING &&
            count_peers(session, SESSION_ADMITTED, &oldest) < limit) ||
           refuse(session, SQLSTATE_TOO_MANY, err, "too many connections: max_connections is %d",
                  limit);
}

bool server_has_room(struct session *session, int limit, struct error *err)
{
    HOLD(&session->server->mutex);
    return has_room(session, limit, err);
}

/* Drops the stage's oldest session if it is full, so that silent clients cannot keep one out. */
static void make_room(const struct session *session, enum session_stage stage, int limit)
{
    struct session *oldest = NULL;
    if (count_peers(session, stage, &oldest) >= limit && oldest) {
        oldest->stage = SESSION_DROPPED;
        shutdown(oldest->wire.fd, SHUT_RDWR);
    }
}

bool server_admit(struct session *session, int limit, bool is_operator, struct error *err)
{
    HOLD(&session->server->mutex);
    if (has_room(session, limit, err)) {
        session->stage = SESSION_ADMITTED;
        return true;
    }
    if (!is_operator || session->stage != SESSION_PENDING)
        return false;
    make_room(session, SESSION_RESERVED, RESERVED_MAX);
    session->stage = SESSION_RESERVED;
    session->sqlstate = NULL;
    return true;
}

static void add_session(struct session *session)
{
    struct server *server = session->server;
    make_room(session, SESSION_PENDING, PENDING_MAX);
    session->next = server->sessions;
    server->sessions = session;
}

static void prepare_socket(struct session *session)
{
    const int on = 1;
    struct identity *identity = &session->identity;
    if (session_is_local(session)) {
        /* Unlike TCP's it does not grow, and a file's chunks must queue while the next is made. */
        setsockopt(session->wire.fd, SOL_SOCKET, SO_SNDBUF, &(int){2 * CHUNK_SIZE}, sizeof(int));
        strcpy(identity->address, "local");
        return;
    }
    getnameinfo((struct sockaddr *)&session->peer, sizeof(session->peer), identity->address,
                sizeof(identity->address), NULL, 0, NI_NUMERICHOST);
    setsockopt(session->wire.fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    setsockopt(session->wire.fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
}

static bool start_thread(pthread_t *thread, void *(*run)(void *), void *argument, struct error *err)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, SESSION_STACK_SIZE);
    int code = pthread_create(thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    errno = code;
    return code == 0 || fail_errno(err, "could not start a thread to serve clients");
}

static bool accept_session(struct server *server, int listener, struct error *err)
{
    AUTO_FREE struct session *session = calloc(1, sizeof(*session));
    if (!session)
        return fail_memory(err);
    session->server = server;
    session->wire.fd = accept4(listener, (struct sockaddr *)&session->peer,
                               &(socklen_t){sizeof(session->peer)}, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (session->wire.fd < 0)
        return errno == EAGAIN || errno == EINTR || errno == ECONNABORTED ||
               fail_errno(err, "could not accept a connection");
    prepare_socket(session);

    HOLD(&server->mutex);
    if (!start_thread(&session->thread, session_main, session, err)) {
        session_free(TAKE(session));
        return false;
    }
    add_session(TAKE(session));
    return true;
}

static struct session *take_session(struct server *server, bool only_ended)
{
    HOLD(&server->mutex);
    for (struct session **link = &server->sessions; *link; link = &(*link)->next) {
        struct session *session = *link;
        if (!only_ended || session->stage == SESSION_ENDED) {
            *link = session->next;
            return session;
        }
    }
    return NULL;
}

static void join_sessions(struct server *server, bool only_ended)
{
    for (struct session *session; (session = take_session(server, only_ended));) {
        pthread_join(session->thread, NULL);
        session_free(session);
    }
}

static void *listener_main(void *argument)
{
    struct server *server = argument;
    size_t count = server->listeners.count;
    struct pollfd fds[LISTENERS_MAX + 1];
    struct error err;
    pthread_setname_np(pthread_self(), "pmwal serve");
    for (size_t i = 0; i <= count; i++)
        fds[i] = (struct pollfd){i < count ? server->listeners.fds[i] : server->wake_fd, POLLIN, 0};

    while (!atomic_load(&server->stopping)) {
        if (poll(fds, count + 1, -1) < 0)
            continue;
        if (fds[count].revents) {
            eventfd_read(server->wake_fd, &(eventfd_t){0});
            join_sessions(server, true);
        }
        for (size_t i = 0; i < count; i++) {
            if (fds[i].revents && !accept_session(server, fds[i].fd, &err)) {
                log_report(LEVEL_WARNING, &err);
                poll(NULL, 0, ACCEPT_RETRY_MS);
            }
        }
    }
    return NULL;
}

/* Sessions must not use up the descriptors that the archive needs. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = max_u64(limit.rlim_cur, min_u64(limit.rlim_max, 64 * KIB));
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

bool server_open(const struct server_env *env, struct server **server, struct error *err)
{
    struct settings settings;
    CLEANUP(server_close) struct server *fresh = calloc(1, sizeof(*fresh));
    if (!fresh)
        return fail_memory(err);
    fresh->env = *env;
    pthread_mutex_init(&fresh->mutex, NULL);
    throttle_init(&fresh->throttle);
    fresh->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (fresh->wake_fd < 0)
        return fail_errno(err, "could not create an event descriptor");
    raise_descriptor_limit();
    live_settings_get(env->settings, &settings);
    if (!server_reload(fresh, err) || !listeners_open(&settings, &fresh->listeners, err))
        return false;
    *server = TAKE(fresh);
    return true;
}

bool server_start(struct server *server, struct error *err)
{
    server->started = start_thread(&server->thread, listener_main, server, err);
    return server->started;
}

static void disconnect_all(struct server *server)
{
    HOLD(&server->mutex);
    for (struct session *session = server->sessions; session; session = session->next)
        shutdown(session->wire.fd, SHUT_RDWR);
}

void server_stop(struct server *server)
{
    if (!server)
        return;
    atomic_store(&server->stopping, true);
    eventfd_write(server->wake_fd, 1);
    if (server->started)
        pthread_join(server->thread, NULL);
    server->started = false;
    listeners_close(&server->listeners);
    disconnect_all(server);
    join_sessions(server, false);
}

void server_close(struct server **server)
{
    if (!*server)
        return;
    server_stop(*server);
    SSL_CTX_free((*server)->tls);
    cleanup_close(&(*server)->wake_fd);
    free(TAKE(*server));
}

void server_disconnect_user(struct server *server, const char *user)
{
    HOLD(&server->mutex);
    for (struct session *session = server->sessions; session; session = session->next)
        if (!session_is_local(session) && strcmp(session->identity.user, user) == 0 &&
            !pthread_equal(session->thread, pthread_self()))
            shutdown(session->wire.fd, SHUT_RDWR);
}

bool server_reload(struct server *server, struct error *err)
{
    struct settings settings;
    SSL_CTX *context;
    live_settings_get(server->env.settings, &settings);
    if (!tls_load(&settings, &context, err))
        return false;
    HOLD(&server->mutex);
    SSL_CTX_free(server->tls);
    server->tls = context;
    return true;
}

SSL *server_new_tls(struct server *server)
{
    HOLD(&server->mutex);
    return server->tls ? SSL_new(server->tls) : NULL;
}
