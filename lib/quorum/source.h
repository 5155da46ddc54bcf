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
    uint32_t differs;  /* the same, if some of it is known not to be */

    /* Unless the run is 0, WAL from `flushed` on is its unflushed tail. */
    lsn_t run;
    lsn_t flushed;
    bool met_diverged;
    uint32_t supersedes; /* bit i is set if this one has other WAL in place of daemon i's tail */
};

/* Where the WAL ends that no primary can take back. */
static inline lsn_t flushed_end(lsn_t run, lsn_t flushed, lsn_t end)
{
    return run ? min_u64(flushed, end) : end;
}

static inline lsn_t holding_flushed(const struct holding *holding)
{
    return flushed_end(holding->run, holding->flushed, holding->end);
}

static inline bool holding_has_tail(const struct holding *holding)
{
    return holding_flushed(holding) < holding->end;
}

/* Whether one history has the other's timeline up to that position. Equal numbers do not prove
 * equal WAL, so the bytes must be compared too. */
bool history_contains(const struct wal_history *history, const struct wal_history *other,
                      lsn_t end);

/* Whether other WAL in place of the holding's tail would show that tail to be stale: taken back by
 * a later run, which kept each of its acknowledged commits. The two must also have the same WAL
 * before the tail. The witness is NULL for a server, all of whose WAL is flushed. */
bool may_supersede(const struct holding *witness, const struct holding *holding);
/* The daemons that count, and whose tail this one shows to be stale, as bits. */
uint32_t stale_tails(const struct holding *holdings, size_t count, const struct holding *witness);

/* Of those that count, the one that contains the most. NULL if none counts. */
const struct holding *choose_source(const struct holding *holdings, size_t count);
/* The daemons that count, and all of whose WAL the source has, stale tails apart. As bits. */
uint32_t source_backers(const struct holding *holdings, size_t count, const struct holding *source);
/* How many synchronous standbys may have a commit that the backers lack. The source has every
 * acknowledged commit if these are fewer than the rule needs. The candidate may be NULL. */
size_t count_unaccounted(const struct quorum *rule, const struct holding *holdings, size_t count,
                         uint32_t backers, const char *candidate);
