/* How a command makes requests: to the daemon through libpq or, while that is down, by running the
 * same handlers on the store. After offsite_answers_begin, an off-site copy answers them all.
 *
 *     AUTO_CLIENT struct client client = client_for(NULL, settings);
 *     AUTO_REPLY Pmwal__Reply *reply = NULL;
 *     client_ask(&client, EMPTY_REQUEST(STATUS, status), PMWAL__REPLY__KIND_STATUS, &reply, err)
 */
#pragma once

#include <libpq-fe.h>

#include "admin/request.h"
#include "config/peers.h"

/* The daemons of one command. Each is as --server takes it, or NULL for the settings' own. */
struct daemon_list {
    size_t count;
    const char *conninfos[DAEMONS_MAX];
};

struct client {
    const char *conninfo;
    const struct settings *settings;
    /* The caller's: the longest that each request may take, connecting included; 0 for no limit.
     * It does not bound work on a store whose daemon is down. */
    int64_t timeout;
    int64_t silence; /* without a timeout, the longest wait for the next bytes; 0 for minutes */
    int cancel_fd;   /* a wait ends once this is readable; -1 for none */
    PGconn *connection;
    int64_t last_used;
};

#define AUTO_CLIENT CLEANUP(client_close)
#define AUTO_REPLY CLEANUP(client_free_reply)

/* With a conninfo, that daemon. With NULL, the daemon or the store that the settings name. Both
 * must outlive the client. It connects with the first request. */
struct client client_for(const char *conninfo, const struct settings *settings);
void client_close(struct client *client);

/* Whether the store would stand in. A request may then change the process's user for a while. */
bool client_is_offline(const struct client *client);

/* Makes one request. The exchange may be NULL. ERROR_UNREACHABLE means that the daemon is down or
 * was lost, and that the store could not stand in. The next request connects again. */
bool client_call(struct client *client, const Pmwal__Request *request,
                 const struct exchange *exchange, struct error *err);
/* Serves a request that only reads from the settings' store, even while its daemon runs. */
bool client_read_store(const struct settings *settings, const Pmwal__Request *request,
                       const struct exchange *exchange, struct error *err);
/* Makes a request, and keeps its last reply, which must be of this kind. */
bool client_ask(struct client *client, const Pmwal__Request *request, Pmwal__Reply__KindCase kind,
                Pmwal__Reply **reply, struct error *err);
void client_free_reply(Pmwal__Reply **reply);
