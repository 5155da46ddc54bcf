/* The job that checks and lists the archive's files that the catalog lacks. It runs when the daemon
 * starts, and on request. */
#pragma once

#include <stdatomic.h>

#include "jobs/job.h"
#include "store/rescan.h"

struct rescan_job {
    struct job job;
    atomic_bool busy; /* a rescan is due or under way; any thread may read this */
};

bool rescan_start(struct rescan_job *rescan, const struct job_env *env, struct error *err);
void rescan_request(struct rescan_job *rescan);
void rescan_log(const struct rescan_result *result);
