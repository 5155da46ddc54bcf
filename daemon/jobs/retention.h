/* Prunes a store as its settings and its consumers allow, with or without the daemon. */
#pragma once

#include "config/settings.h"
#include "store/prune.h"

/* Notes in the store what these settings keep, so that it also holds while the daemon is down. A
 * failure is only logged: a full disk must not bar a start. */
void retention_record_holds(struct store *store, const struct settings *settings);
/* Completes the caller's rules, of which before, consumed, dry_run and the callback stay. */
bool retention_apply(struct store *store, const struct settings *settings, bool in_daemon,
                     struct prune_rules rules, struct prune_result *result, struct error *err);
