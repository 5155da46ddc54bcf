/* The job that runs forward_command on each finished file, in order. A file is handed over at least
 * once: after a crash, the last one may be handed over again. Stopping the job kills the command.
 */
#pragma once

#include <stdatomic.h>

#include "jobs/job.h"

struct forwarder {
    struct job job; /* wake it when a file enters the archive */
    int64_t retry_after;
    atomic_bool reloaded;
    /* Since the daemon started. Any thread may read these. */
    _Atomic uint64_t forwarded;
    _Atomic uint64_t failures;
};

bool forwarder_start(struct forwarder *forwarder, const struct job_env *env, struct error *err);
/* Has it read the settings again and, if it is waiting to retry, try now. */
void forwarder_reload(struct forwarder *forwarder);
