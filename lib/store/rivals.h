/* With stream = off, no primary shows which timeline is its own. Restores follow the newest, which
 * may be that of a promoted copy. So stored WAL that the newest timeline leaves out counts as
 * abandoned, until the operator accepts that or sets the timeline aside. */
#pragma once

#include "store/store.h"

struct set_aside_result {
    size_t files;
    uint32_t timeline; /* the newest that still has WAL */
};

/* Sets aside the pushed files of this timeline and all later ones, and forgets that they abandoned
 * WAL. It refuses if any of them was streamed, or is not known to leave out WAL that is kept. */
bool store_set_aside_rival(struct store *store, uint32_t timeline, bool dry_run,
                           struct set_aside_result *result, struct error *err);
