/* Promotes a standby without losing an acknowledged commit. docs/failover-protocol.md has the
 * rules.
 *
 * 1. check      nothing has changed yet, so what can be refused is refused here
 * 2. catch up   the standby shows that it can, while the old primary may still commit
 * 3. fence      the old primary can release no commit, and no other standby can be promoted
 * 4. catch up   to the final position
 * 5. promote    a failure before this undoes steps 2 to 4; from here there is no way back
 * 6. follow     the daemons acknowledge the new timeline
 *
 * Each step finds out whether it is already done, so after an interruption all can run again. */
#pragma once

#include "client/client.h"

struct failover_options {
    const struct settings *settings;
    const struct daemon_list *daemons;
    const char *sources[DAEMONS_MAX]; /* how the standby reaches each; NULL for as we do */
    const char *standby;
    const char *quorum; /* the old primary's synchronous_standby_names; may be NULL */
    const char *follow; /* how the daemons reach the standby; NULL for the same way as we do */
    int64_t timeout;    /* for a step that makes no progress */
    bool no_promote;    /* step 5 is left to a cluster manager */
};

/* Reports its progress on standard output. */
bool failover_run(const struct failover_options *options, struct error *err);
