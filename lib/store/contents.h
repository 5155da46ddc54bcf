/* What a store holds at one moment, for a copy that is made of it. Nothing here judges whether the
 * WAL is complete, and the unflushed tail is left out. */
#pragma once

#include "store/store.h"

struct store_contents {
    struct control control;
    const struct listing *listing;
    /* The streamed WAL that is not yet in a finished file. It starts at a segment's start. */
    uint32_t timeline;
    lsn_t from;
    lsn_t to;
};

#define AUTO_STORE_CONTENTS CLEANUP(store_contents_release)

bool store_contents(struct store *store, struct store_contents *contents, struct error *err);
void store_contents_release(struct store_contents *contents);

/* Opens what there is of a file, even if a loss cuts it short. A segment's name finds its partial
 * file too. */
bool store_open_held(struct store *store, struct wal_name name, struct store_file **file,
                     struct error *err);
/* Checks a listed file as it lies on disk, and says where that is. */
bool store_check_listed(struct store *store, const struct catalog_entry *entry, struct path *path,
                        struct error *err);
bool store_has_set_aside(struct store *store, uint32_t timeline);
