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

/* Drops the content, and makes room for this much. */
bool bytes_allocate(struct bytes *bytes, size_t size, struct error *err);
/* Frees what the actions have allocated. */
void facts_free(struct facts *facts);
