/* Promotes a standby without losing an acknowledged commit.
 *
 * 1. check      nothing has changed yet, so what can be refused is refused here
 * 2. fence      the old primary can no longer release a commit; unfence undoes this
 * 3. catch up   the standby replays up to the most advanced daemon's final position
 * 4. promote    there is no way back
 * 5. follow     the daemons acknowledge the new timeline
 *
 * Each step finds out whether it is already done, so after an interruption all can run again. */
#pragma once

#include "cli/failover/standby.h"
#include "client/client.h"

#define FAILOVER_DAEMONS_MAX 16

struct failover_daemon {
    const char *conninfo; /* NULL for the one that the settings name */
    const char *source;   /* how the standby reaches it; NULL for the same way as we do */

    char label[128];
    Pmwal__Reply *status; /* NULL if it does not answer */
    uint32_t timeline;
    lsn_t end;
};

struct failover {
    const struct settings *settings;
    const char *standby_conninfo;
    const char *quorum; /* the old primary's synchronous_standby_names; NULL for the standby's */
    const char *follow; /* how the daemons reach the standby; NULL for the same way as we do */
    int64_t timeout;    /* for a step that makes no progress */
    struct failover_daemon daemons[FAILOVER_DAEMONS_MAX];
    size_t count;

    struct standby standby;
};

/* Reports its progress on standard output. */
bool failover_run(struct failover *failover, struct error *err);

/* Waits until the standby has replayed all that the daemon holds. */
bool failover_catch_up(struct failover *failover, const struct failover_daemon *best,
                       struct error *err);
/* Fails if a server that has got as far as the daemon has other WAL there. */
bool failover_compare(struct failover *failover, const struct failover_daemon *daemon,
                      struct error *err);
#define FAILOVER_POLL_MS 50
