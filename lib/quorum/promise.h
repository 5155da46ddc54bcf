/* A daemon's part in a failover: the fence, and the promise that only one standby is promoted out
 * of a timeline. These functions change a copy of the control file, which the caller stores. */
#pragma once

#include "store/control.h"

/* NULL if there is none. A promise lasts no longer than its fence. */
const struct promise *promise_in_force(const struct control *control);

/* A plain fence. No withdrawal lifts it. */
void fence_raise(struct control *control, uint32_t timeline);
void fence_lift(struct control *control);

/* Fences wanted->timeline for this candidate alone. `joined` is the newest timeline that the store
 * has met, and `promoted` says that the candidate has left the timeline already. A refusal is
 * ERROR_CONFLICT, and changes nothing. */
bool promise_make(struct control *control, const struct promise *wanted, uint32_t joined,
                  bool promoted, struct error *err);
/* The refusal, given the address in the promise that stands. False. */
bool promise_explain_refusal(const char *address, struct error *err);
/* Takes back this attempt's promise and fence, unless another command relies on them. */
void promise_withdraw(struct control *control, uint64_t attempt);
