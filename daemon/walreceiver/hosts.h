/* A look at each host of primary_conninfo, beside the stream. It takes one short replication
 * connection a host, so it needs no right that the receiver lacks, and it acknowledges nothing. */
#pragma once

#include "walreceiver/connection.h"

#define WATCH_NAME "pmwal watch" /* the daemon's application_name for it */

/* A server of the store's cluster. */
struct host {
    struct connection *conn; /* its server and standby fields say who it is */
    uint32_t timeline;       /* 0 for a standby on an ordinary connection */
};

struct host_tour {
    const struct settings *settings;
    const struct conninfo_overrides *overrides; /* may be NULL */
    const char *database;                       /* for ordinary connections instead; else NULL */
    const char *application_name; /* not the daemon's, or it would pass for a second daemon */
    uint64_t system_id;
    size_t first_host;
    int interrupt_fd; /* -1 for none */

    void *context;
    /* False ends the tour. */
    bool (*visit)(void *context, const struct host *host);
    /* For a host that does not answer, or is of another cluster. */
    bool (*miss)(void *context, const struct error *why);
};

/* A host that hangs costs at most a few seconds, unless the connect_timeout option says more. */
void hosts_visit(const struct host_tour *tour);
/* Whether the host has replaced the primary that pmwal follows, and what to do about that. */
bool host_supersedes(const struct host *host, const char *followed, uint32_t followed_timeline,
                     struct error *problem);
