/* Which daemon has every acknowledged commit. docs/failover-protocol.md gives the reasons. */
#pragma once

#include "quorum/rule.h"
#include "wal/history.h"

/* What one daemon holds. */
struct holding {
    bool counts;      /* it answers, and is known to have all that it acknowledged */
    const char *name; /* its application_name; NULL if it has not answered */
    uint32_t timeline;
    lsn_t end;
    uint32_t contains; /* bit i is set if all of daemon i's WAL is in this one's history */
};

/* Whether one history has the other's timeline up to that position. Equal numbers do not prove
 * equal WAL, so the bytes must be compared too. */
bool history_contains(const struct wal_history *history, const struct wal_history *other,
                      lsn_t end);

/* Of those that count, the one that contains the most. NULL if none counts. */
const struct holding *choose_source(const struct holding *holdings, size_t count);
/* The daemons that count and that the source contains, as bits. */
uint32_t source_backers(const struct holding *holdings, size_t count, const struct holding *source);
/* How many synchronous standbys may have a commit that the backers lack. The source has every
 * acknowledged commit if these are fewer than the rule needs. The candidate may be NULL. */
size_t count_unaccounted(const struct quorum *rule, const struct holding *holdings, size_t count,
                         uint32_t backers, const char *candidate);
