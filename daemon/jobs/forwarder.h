/* The thread that runs forward_command on each finished file, in order. A file is handed over at
 * least once: after a crash, the one that was in hand is handed over again. */
#pragma once

#include "jobs/job.h"

struct forwarder;

bool forwarder_start(const struct job_env *env, struct forwarder **forwarder, struct error *err);
/* Says that a file has entered the archive. Never waits. */
void forwarder_wake(struct forwarder *forwarder);
/* Has it read the settings again and, if it is waiting to retry, try now. */
void forwarder_reload(struct forwarder *forwarder);
/* Counts since the daemon started. */
void forwarder_counts(struct forwarder *forwarder, uint64_t *forwarded, uint64_t *failures);
/* Kills a command that is running. */
void forwarder_stop(struct forwarder **forwarder);
