/* Fences the daemons of an agreement, and settles where their WAL ends. */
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

/* Once enough daemons are fenced: tells them where acknowledged WAL ends on that timeline, or on
 * the source's parent if it has gone on. A daemon that went on alone learns from this that its WAL
 * beyond is no loss. It may run in the member's thread. An older daemon ignores it. */
void agreement_tell_end(const struct agreement *agreement, uint32_t fenced, struct member *member);

/* Lets standbys have the source's unflushed tail, which no primary can then take back. Its timeline
 * must be fenced, and nothing may be left that could show the tail to be stale. */
bool agreement_release_tail(struct agreement *agreement, struct error *err);
/* The same for any daemon, up to this position. */
bool daemon_release_tail(struct client *client, uint32_t timeline, lsn_t end, struct error *err);
