#include "quorum/source.h"

bool history_contains(const struct wal_history *history, const struct wal_history *other, lsn_t end)
{
    const struct wal_branch *branch =
        wal_history_find(history, wal_history_at(other, end - 1)->timeline);
    return branch && branch->begin < end && end <= branch->end;
}

/* Neither the end nor the run ranks two holdings: a daemon of the later run may still be behind. */
bool may_supersede(const struct holding *witness, const struct holding *holding)
{
    if (!holding_has_tail(holding) || holding->met_diverged)
        return false;
    return !witness || (witness->run != holding->run && witness->timeline >= holding->timeline &&
                        holding_flushed(witness) > holding->flushed);
}

uint32_t stale_tails(const struct holding *holdings, size_t count, const struct holding *witness)
{
    size_t own = (size_t)(witness - holdings);
    uint32_t stale = 0;
    for (size_t i = 0; witness->counts && i < count; i++) {
        const struct holding *other = &holdings[i];
        bool differs = witness->differs >> i & 1 || other->differs >> own & 1;
        if (other->counts && witness->supersedes >> i & 1)
            stale |= 1U << i;
        /* The witness may have followed a primary that was rolled back, and that kept nothing. */
        else if (other->counts && differs && !(other->supersedes >> own & 1))
            return 0;
    }
    return stale;
}

uint32_t source_backers(const struct holding *holdings, size_t count, const struct holding *source)
{
    uint32_t backers = source ? stale_tails(holdings, count, source) : 0;
    for (size_t i = 0; source && i < count; i++)
        if (holdings[i].counts && (source == &holdings[i] || source->contains >> i & 1))
            backers |= 1U << i;
    return backers;
}

static bool is_later(const struct holding *a, const struct holding *b)
{
    if (a->timeline != b->timeline)
        return a->timeline > b->timeline;
    return a->end != b->end ? a->end > b->end : holding_flushed(a) > holding_flushed(b);
}

const struct holding *choose_source(const struct holding *holdings, size_t count)
{
    const struct holding *best = NULL;
    int most = 0;
    for (const struct holding *holding = holdings; holding < holdings + count; holding++) {
        int backers = __builtin_popcount(source_backers(holdings, count, holding));
        if (holding->counts &&
            (!best || backers > most || (backers == most && is_later(holding, best)))) {
            best = holding;
            most = backers;
        }
    }
    return best;
}

size_t count_unaccounted(const struct quorum *rule, const struct holding *holdings, size_t count,
                         uint32_t backers, const char *candidate)
{
    struct quorum left = *rule;
    if (candidate)
        quorum_remove(&left, candidate);
    size_t others = 0;
    for (size_t i = 0; i < count; i++) {
        if (backers >> i & 1)
            quorum_remove(&left, holdings[i].name);
        else
            others +=
                !holdings[i].name || rule->count == 0 || quorum_covers(rule, holdings[i].name);
    }
    return quorum_remaining(&left, others);
}
