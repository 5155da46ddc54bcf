/* Puts the questions of questions.h to the servers, and replies with an Answer for each. The daemon
 * does that for its clients, and `pmwal check` does it itself where no daemon can. */
#pragma once

#include "admin/request.h"

struct examiner {
    const struct settings *settings;
    const struct conninfo_overrides *overrides; /* may be NULL */
    uint64_t system_id;                         /* the store's; 0 while it is unknown */
    int interrupt_fd;                           /* -1 for none */
    const struct exchange *exchange;
};

/* A server that fails is an answer too. These fail only if a reply does. */
bool examine_primary(const struct examiner *examiner, struct error *err);
/* The last part of examine_primary. */
bool examine_hosts(const struct examiner *examiner, struct error *err);
