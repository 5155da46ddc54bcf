/* The daemon's status, for the commands and the endpoints that judge it. */
#pragma once

#include "cli/client/client.h"

static inline bool client_status(struct client *client, Pmwal__Reply **reply, struct error *err)
{
    return client_ask(client, EMPTY_REQUEST(STATUS, status), PMWAL__REPLY__KIND_STATUS, reply, err);
}

/* Whether it does what it is set up to do, problems or not. */
static inline bool status_is_working(const Pmwal__Status *status)
{
    return strcmp(status->state, "streaming") == 0 || strcmp(status->state, "archiving") == 0;
}
