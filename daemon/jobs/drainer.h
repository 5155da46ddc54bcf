/* The job that moves finished segments from the ring to the archive. */
#pragma once

#include <stdatomic.h>

#include "jobs/job.h"

struct drainer {
    struct job job;
    atomic_bool busy; /* it has work to do; any thread may read this, as a hint */
};

bool drainer_start(struct drainer *drainer, const struct job_env *env, struct error *err);
/* Says that a segment has been filled. Never waits. */
void drainer_wake(struct drainer *drainer);
