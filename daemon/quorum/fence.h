/* Fences the daemons of an agreement, and chooses its source again by their final positions. */
#pragma once

#include "quorum/agreement.h"

/* Told of each daemon. If it was fenced, its member's reply is the Fence. */
typedef void fence_visit(void *context, const struct holder *holder, bool fenced);

/* The agreement must have been reached. An order for timeline 0 gets the newest that any daemon has
 * met. It fails unless enough were fenced to stop the primary. The visit may be NULL. */
bool agreement_fence(struct agreement *agreement, Pmwal__FenceOrder *order, fence_visit *visit,
                     void *context, struct error *err);
/* Adds to the error of a release that failed after a fence. False. */
bool explain_held_tail(struct error *err);
