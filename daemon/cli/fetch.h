/* Fetches one file for a recovering server. */
#pragma once

#include "client/client.h"

struct wanted_file {
    const char *name;
    const char *path;
    bool take_unfinished;
    bool flushed_only; /* no WAL that the primary may take back */
    int ahead;         /* how many of the next segments to start on */
};

/* The path gets the whole file or stays as it was. ERROR_ABSENT means that PostgreSQL may go on
 * without: the file does not exist, or its own copy beside the path is better. */
bool fetch_file(struct client *client, struct wanted_file wanted, struct error *err);

/* The same from several daemons, of which enough must answer and agree. The rule may be NULL. */
bool fetch_from_quorum(const struct daemon_list *daemons, const struct settings *settings,
                       const char *rule, struct wanted_file wanted, struct error *err);
