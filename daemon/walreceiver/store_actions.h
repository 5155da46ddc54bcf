/* Carries out the receiver's actions on the store. The power-cut simulator runs this file too, so
 * it uses nothing else of the daemon. Only the ring's writer may call these. */
#pragma once

#include "receiver/step.h"
#include "store/backlog.h"

/* The backlog starts as zeros. Of ACTION_DISCONNECT, this is the store's part. */
enum event perform_on_store(struct store *store, struct backlog *backlog,
                            const struct action *action, struct facts *facts);
/* Takes no lock. */
void observe_ring(const struct store *store, struct ring_facts *ring);
/* ACTION_FENCE, which is also all there is to do while no receiver runs. */
bool fence_store(struct store *store, struct fence *fence, struct error *err);
/* The same for ACTION_RELEASE_FENCED. */
bool release_fenced_tail(struct store *store, uint32_t timeline, lsn_t lsn, struct error *err);
/* Whether that has anything to do. It fails unless the timeline is fenced. Any thread may ask. */
bool find_fenced_tail(struct store *store, uint32_t timeline, bool *has_tail, struct error *err);

/* Drops the content, and makes room for this much. */
bool bytes_allocate(struct bytes *bytes, size_t size, struct error *err);
/* Frees what the actions have allocated. */
void facts_free(struct facts *facts);
