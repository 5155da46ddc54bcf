/* What the healer is doing. It writes this, and status reads it. */
#pragma once

#include "config/peers.h"
#include "pmwal.pb-c.h"

struct healing_facts {
    char fetching[256]; /* empty while it is idle */
    uint64_t remaining_bytes;
    uint64_t fetched_files;
    uint64_t fetched_bytes;
    uint64_t failures;
    uint32_t usable_peers;
    bool settled;                           /* the last round found nothing more that it could do */
    char peer_faults[DAEMONS_MAX - 1][512]; /* empty for one that is usable */
};

struct healing {
    pthread_mutex_t mutex;
    struct healing_facts facts;
};

/* A message, and all that it points to. */
struct healing_report {
    Pmwal__Healing message;
    struct healing_facts facts;
    char *faults[DAEMONS_MAX - 1];
    struct error obstacle;
};

struct problems;

void report_healing(struct healing *healing, struct problems *problems,
                    struct healing_report *report);
