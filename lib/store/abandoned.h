/* An abandoned tail is a timeline's stored WAL beyond the switchpoint at which the store left it.
 * It may hold acknowledged commits that the new primary lacks. So it is a loss, and is kept from
 * pruning, until an operator accepts it or it is known that no quorum acknowledged it. The
 * unflushed tail of store/tail.h is another thing. Any thread may call these.
 * None needs new space. */
#pragma once

#include "store/store.h"

/* Call it before the ring leaves the timeline. It records nothing for a tail that was dismissed. */
bool store_record_abandoned(struct store *store, uint32_t timeline, lsn_t switchpoint, lsn_t end,
                            struct error *err);
/* Notes that no quorum has acknowledged this timeline beyond a position, or ever will. That
 * dismisses a tail which starts there or later, whether it is recorded already or only afterwards.
 * Lowering the fence takes the note back, since the timeline may then go on. */
bool store_dismiss_abandoned(struct store *store, uint32_t timeline, lsn_t from, struct error *err);
/* The operator gives the tail up. Its WAL stays until it is pruned. */
bool store_accept_abandoned(struct store *store, uint32_t timeline, struct error *err);
/* False unless the timeline has a tail that is still a loss. */
bool store_has_abandoned(struct store *store, uint32_t timeline);
