/* Prunes the archive, but for the WAL that the store needs to go on. */
#pragma once

#include "archive/prune.h"
#include "store/store.h"

bool store_prune(struct store *store, const struct prune_rules *rules, struct prune_result *result,
                 struct error *err);
