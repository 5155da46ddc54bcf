/* The primary's synchronous_standby_names, kept for when the primary can no longer be asked.
 *
 * A failover counts on it, so it is known only while it was seen about as late as the store's last
 * WAL arrived. Whoever stops looking sets a limit, and WAL beyond that makes it unknown. One thread
 * at a time may change it. */
#pragma once

#include "store/store.h"

/* The rule of a store whose WAL ends here. Empty if it is unknown. */
const char *seen_rule_at(const struct seen_rule *rule, struct store_wal_end end);

/* What to record for a rule that the store's primary has now. Too long a one is unknown. */
struct seen_rule seen_rule_new(const char *names, uint32_t timeline);
/* The same rule, for no WAL beyond this position. An earlier limit stands. */
struct seen_rule seen_rule_limited(struct seen_rule rule, lsn_t end);
