/* A look at each host of primary_conninfo, beside the stream. It takes one short replication
 * connection a host, so it needs no right that the receiver lacks, and it acknowledges nothing. */
#pragma once

#include "walreceiver/connection.h"

/* The application_name of the daemon's looks, and of those for `pmwal check`. */
#define WATCH_NAME "pmwal watch"
#define CHECK_NAME "pmwal check"
/* For a FROM clause. Most roles see only the name of a connection, and not its state. */
#define STREAMING_STANDBYS                                                                         \
    "pg_stat_replication WHERE coalesce(state, 'streaming') = 'streaming'"                         \
    " AND application_name NOT IN ('" WATCH_NAME "', '" CHECK_NAME "')"

/* A server of the store's cluster. */
struct host {
    struct connection *conn; /* its server and standby fields say who it is */
    uint32_t timeline;       /* 0 for a standby on an ordinary connection */
};

struct host_scan {
    const struct settings *settings;
    const struct conninfo_overrides *overrides; /* may be NULL */
    const char *database;                       /* for ordinary connections instead; else NULL */
    const char *application_name; /* not the daemon's, or it would pass for a second daemon */
    uint64_t system_id;
    size_t first_host;
    int interrupt_fd; /* -1 for none */

    void *context;
    /* False ends the scan. */
    bool (*visit)(void *context, const struct host *host);
    /* For a host that does not answer, or is of another cluster. */
    bool (*miss)(void *context, const struct error *why);
};

/* A host that hangs costs at most a few seconds, unless the connect_timeout option says more. */
void hosts_visit(const struct host_scan *scan);
/* Must come first on an ordinary connection. hosts_visit does it itself. */
bool host_secure_path(struct connection *conn, struct error *err);
/* Turns the failure of a new connection into a warning about the stream. */
void host_warn_of_reconnect(struct error *failure);
/* Whether a primary has replaced the one that pmwal follows, and what to do about that. */
bool host_supersedes(const char *server, uint32_t timeline, const char *followed,
                     uint32_t followed_timeline, struct error *problem);
