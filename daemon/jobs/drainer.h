/* The thread that moves finished segments from the ring to the archive. */
#pragma once

#include "jobs/job.h"

struct drainer;

bool drainer_start(const struct job_env *env, struct drainer **drainer, struct error *err);
/* Says that a segment has been filled. Never waits. */
void drainer_wake(struct drainer *drainer);
/* Whether it has work in hand. This is a hint, and costs one load. */
bool drainer_is_busy(const struct drainer *drainer);
/* Finishes the segment in hand, and frees the drainer. */
void drainer_stop(struct drainer **drainer);
