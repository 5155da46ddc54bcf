/* Whether a primary's commits wait for this daemon, and how many standbys its rule can spare. These
 * only weigh facts, which primary_watch gathers. */
#pragma once

#include <libpq-fe.h>

#include "quorum/rule.h"
#include "walreceiver/hosts.h"

#define STANDBYS_QUERY "SELECT application_name, sync_state FROM " STREAMING_STANDBYS

enum sync_state {
    SYNC_UNKNOWN,
    SYNC_NONE,
    SYNC_POTENTIAL, /* in the rule, but others come first or it is catching up */
    SYNC_IN_EFFECT,
};

struct protection {
    enum sync_state state;
    size_t needed; /* 0 unless the standbys were counted */
    size_t listed;
    size_t streaming;
    struct error warning; /* its message is empty if all is well */
};

struct protection_facts {
    const char *name; /* the stream's application_name */
    bool has_peers;
    const char *rule;               /* synchronous_standby_names */
    const char *synchronous_commit; /* the server's */
    const PGresult *standbys;       /* of STANDBYS_QUERY, or NULL */
    const struct error *uncounted;  /* why that is NULL, although it is needed */
};

/* Whether the verdict depends on other standbys. */
bool protection_needs_standbys(const struct protection_facts *facts);
struct protection protection_of(const struct protection_facts *facts);
struct protection protection_behind_standby(const char *server);
