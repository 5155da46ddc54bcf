#include "client/client.h"

#include <assert.h>
#include <poll.h>
#include <sys/stat.h>

#include "admin/offsite_answers.h"
#include "base/log.h"
#include "base/owner.h"
#include "client/channel.h"
#include "config/load.h"
#include "server/socket_link.h"

/* The daemon ends an idle session, so one that has been idle for this long is not used again. */
#define IDLE_MAX (500 * NS_PER_MS)
#define LOCK_RETRY_MS 20
#define LOCK_NOTICE_TRIES 50

struct client client_for(const char *conninfo, const struct settings *settings)
{
    return (struct client){.conninfo = conninfo, .settings = settings, .cancel_fd = -1};
}

void client_close(struct client *client)
{
    channel_close(&client->connection);
}

void client_free_reply(Pmwal__Reply **reply)
{
    pmwal__reply__free_unpacked(TAKE(*reply), NULL);
}

bool client_is_offline(const struct client *client)
{
    if (client->conninfo || client->connection || offsite_answers_all())
        return false;
    AUTO_LOCAL_SOCKET struct local_socket local =
        local_socket_at(client->settings->socket_dir, client->settings->port);
    return local_socket_is_dead(&local);
}

static bool only_reads(const struct request_type *type)
{
    return type->offline == OFFLINE_READ_ONLY || type->offline == OFFLINE_TRY_SALVAGE;
}

static bool open_and_call(const struct request_type *type, struct call call, struct error *err)
{
    AUTO_STORE struct store *store = NULL;
    struct store_options options =
        settings_store_options(call.settings, only_reads(type) ? STORE_READ_ONLY : STORE_MODIFY);
    options.salvage = type->offline == OFFLINE_SALVAGE || type->offline == OFFLINE_TRY_SALVAGE;
    if (!store_open(&options, &store, err)) {
        /* A missing part of the store says nothing about the object of the request. */
        err->kind = err->kind == ERROR_ABSENT ? ERROR_DAMAGE : err->kind;
        return false;
    }
    call.store = store;
    return type->handle(&call, err);
}

static bool call_offline(const struct request_type *type, struct call call, struct error *err)
{
    if (only_reads(type))
        return open_and_call(type, call, err);
    mode_t mask = owner_admit_group();
    bool handled = owner_assume(call.settings->archive_dir, err) && open_and_call(type, call, err);
    umask(mask);
    return owner_leave(err) && handled;
}

/* A socket outside the store may be another store's: two can be set up with one socket_dir, and a
 * copy of a store has the original's link. Paths that this user cannot see count as equal. */
static bool reaches_another_store(struct client *client)
{
    const char *served = PQparameterStatus(client->connection, "pmwal_archive_dir");
    struct stat theirs;
    struct stat ours;
    if (!served || stat(served, &theirs) != 0)
        return false;
    if (stat(client->settings->archive_dir, &ours) != 0)
        return errno == ENOENT;
    return ours.st_dev != theirs.st_dev || ours.st_ino != theirs.st_ino;
}

static bool call_locally(struct client *client, const struct wait_limits *limits,
                         const struct request_type *type, struct call call, struct error *err)
{
    const struct settings *settings = call.settings;
    AUTO_LOCAL_SOCKET struct local_socket local =
        local_socket_at(settings->socket_dir, settings->port);
    int64_t began = monotonic_ns();
    bool connected = channel_open_local(&local, limits, &client->connection, err);
    bool dead = !connected && local_socket_is_dead(&local);
    /* The daemon may have begun to listen just after the refusal. A timeout is not tried again. */
    if (!connected && !dead && monotonic_ns() - began < NS_PER_S) {
        channel_close(&client->connection);
        connected = channel_open_local(&local, limits, &client->connection, err);
    }
    if (connected && !reaches_another_store(client))
        return channel_call(&client->connection, limits, call.request, call.exchange, err);
    channel_close(&client->connection);

    bool down = connected || dead;
    /* Reading is safe beside a daemon that is only too busy, but it must not be called stopped. */
    bool reads = type->offline == OFFLINE_READ_ONLY && type->kind != PMWAL__REQUEST__KIND_STATUS;
    if (reads || (down && type->offline != OFFLINE_NEVER))
        return call_offline(type, call, err);
    if (!down)
        return access(local.path.text, W_OK) != 0 && errno == EACCES &&
               with_hint(err, "Run this as root, or as a member of the daemon's group.");
    fail_as(err, ERROR_UNREACHABLE, "pmwal is not running: %s listens on \"%s\"",
            connected ? "another store's daemon" : "nothing", local.path.text);
    return with_hint(err, "This command needs the daemon. Start it with \"pmwal run\".");
}

/* A daemon that is starting or stopping has the store's lock, and does not listen. Soon it either
 * listens, perhaps somewhere new, or lets go. */
static bool call_in_turn(struct client *client, const struct wait_limits *limits,
                         const struct request_type *type, struct call call, struct error *err)
{
    struct settings settings = *client->settings;
    int64_t deadline = limits->began + (limits->timeout ? limits->timeout : STORE_WAIT_MAX);
    call.settings = &settings;
    for (int tries = 1; !call_locally(client, limits, type, call, err); tries++) {
        if (err->kind != ERROR_BUSY)
            return false;
        if (tries == LOCK_NOTICE_TRIES)
            log_message(LEVEL_WARNING, "%s; waiting for it", err->message);
        if (monotonic_ns() > deadline ||
            poll(&(struct pollfd){limits->cancel_fd, POLLIN, 0}, 1, LOCK_RETRY_MS) > 0) {
            err->kind = ERROR_UNREACHABLE;
            return false;
        }
        socket_link_follow(&settings);
    }
    return true;
}

bool client_call(struct client *client, const Pmwal__Request *request,
                 const struct exchange *exchange, struct error *err)
{
    static const struct exchange nothing;
    struct call call = {.settings = client->settings,
                        .request = request,
                        .exchange = exchange ? exchange : &nothing};
    struct wait_limits limits = {monotonic_ns(), client->timeout, client->cancel_fd,
                                 client->silence};
    const struct request_type *type;
    if (!request_type_of(request, &type, err))
        return false;
    if (offsite_answers_all())
        return offsite_answer(&call, err);
    if (limits.began - client->last_used > IDLE_MAX)
        client_close(client);
    bool done = !client->connection && !client->conninfo
                    ? call_in_turn(client, &limits, type, call, err)
                    : (client->connection ||
                       channel_open_remote(client->conninfo, &limits, &client->connection, err)) &&
                          channel_call(&client->connection, &limits, request, call.exchange, err);
    client->last_used = monotonic_ns();
    return done;
}

bool client_read_store(const struct settings *settings, const Pmwal__Request *request,
                       const struct exchange *exchange, struct error *err)
{
    const struct request_type *type;
    if (!request_type_of(request, &type, err))
        return false;
    assert(type->offline == OFFLINE_READ_ONLY);
    return open_and_call(
        type, (struct call){.settings = settings, .request = request, .exchange = exchange}, err);
}

static bool keep_reply(void *context, const Pmwal__Reply *reply, struct error *err)
{
    Pmwal__Reply **kept = context;
    AUTO_FREE uint8_t *packed = malloc(pmwal__reply__get_packed_size(reply) + 1);
    client_free_reply(kept);
    if (packed)
        *kept = pmwal__reply__unpack(NULL, pmwal__reply__pack(reply, packed), packed);
    return *kept || fail_memory(err);
}

bool client_ask(struct client *client, const Pmwal__Request *request, Pmwal__Reply__KindCase kind,
                Pmwal__Reply **reply, struct error *err)
{
    client_free_reply(reply);
    return client_call(client, request,
                       &(struct exchange){.on_reply = keep_reply, .context = reply}, err) &&
           ((*reply && (*reply)->kind_case == kind) || fail(err, "pmwal sent an unexpected reply"));
}
