/* How a command makes requests: to the daemon through libpq or, while that is down, by running the
 * same handlers on the store.
 *
 *     AUTO_CLIENT struct client *client = NULL;
 *     AUTO_REPLY Pmwal__Reply *reply = NULL;
 *     client_open(NULL, settings, &client, err) &&
 *         client_ask(client, EMPTY_REQUEST(STATUS, status), PMWAL__REPLY__KIND_STATUS, &reply, err)
 */
#pragma once

#include "admin/request.h"

struct client;
#define AUTO_CLIENT CLEANUP(client_close)
#define AUTO_REPLY CLEANUP(client_free_reply)

/* With a conninfo, that daemon. With NULL, the daemon or the store that the settings name. Both
 * must outlive the client. It connects with the first request. */
bool client_open(const char *conninfo, const struct settings *settings, struct client **client,
                 struct error *err);
void client_close(struct client **client);

/* Makes one request. The exchange may be NULL. ERROR_UNREACHABLE means that the daemon is down or
 * was lost, and that the store could not stand in. The next request connects again. */
bool client_call(struct client *client, const Pmwal__Request *request,
                 const struct exchange *exchange, struct error *err);
/* Makes a request, and keeps its last reply, which must be of this kind. */
bool client_ask(struct client *client, const Pmwal__Request *request, Pmwal__Reply__KindCase kind,
                Pmwal__Reply **reply, struct error *err);
void client_free_reply(Pmwal__Reply **reply);
