/* Finds which daemons have the last WAL of which others, and whose unflushed tail is stale. */
#include "quorum/internal.h"

static bool read_last_wal(struct member *member, void *context, struct error *err)
{
    struct agreement *agreement = context;
    struct holder *holder = holder_of(agreement, member);
    forget_wal(holder);
    if (!remote_wal_open(&member->client, holder->status->segment_size, holder->holding->timeline,
                         &holder->wal, err))
        return false;
    if (agreement->group.count == 1)
        return true;
    AUTO_FREE struct wal_sample *last = malloc(sizeof(*last));
    if (!last)
        return fail_memory(err);
    if (!remote_wal_last(&holder->wal, holder->holding->end, last, err))
        return with_context(err, "could not read its last WAL");
    holder->last = TAKE(last);
    return true;
}

/* Fails if that is unknown, as when the other's end has been pruned here. */
static bool has_last_wal_of(const struct holder *holder, const struct holder *other, bool *has,
                            struct error *err)
{
    const struct wal_sample *ours = holder->last;
    const struct wal_sample *theirs = other->last;
    *has = history_contains(&holder->wal.history, &other->wal.history, other->holding->end);
    if (!*has)
        return true;
    if (ours->lsn != theirs->lsn || ours->size != theirs->size)
        return remote_wal_matches(&holder->wal, theirs, has, err);
    *has = memcmp(ours->bytes, theirs->bytes, ours->size) == 0;
    return true;
}

static bool find_contained(struct member *member, void *context, struct error *err)
{
    struct agreement *agreement = context;
    struct holder *holder = holder_of(agreement, member);
    holder->holding->contains = holder->holding->differs = 0;
    FOR_EACH_HOLDER (other, agreement) {
        bool has;
        if (other == holder || !other->holding->counts ||
            other->holding->end > holder->holding->end)
            continue;
        if (has_last_wal_of(holder, other, &has, err))
            *(has ? &holder->holding->contains : &holder->holding->differs) |=
                bit_of(agreement, other);
        else if (err->kind == ERROR_UNREACHABLE)
            return false;
    }
    return true;
}

static void run_round(struct agreement *agreement, group_task *task)
{
    group_run(&agreement->group, task, agreement_has_enough, agreement);
    FOR_EACH_HOLDER (holder, agreement)
        if (holder->holding->counts && !holder->member->answered)
            holder_leave_out(holder, &holder->member->error);
}

/* Whether the WAL before the end is known to match or, without `match`, known to differ. */
static bool is_known_to(bool match, const struct holder *holder, const struct holder *other,
                        lsn_t end)
{
    AUTO_FREE struct wal_sample *sample = malloc(sizeof(*sample));
    struct error ignored;
    bool matches;
    return sample && remote_wal_last(&other->wal, end, sample, &ignored) &&
           remote_wal_matches(&holder->wal, sample, &matches, &ignored) && matches == match;
}

static bool supersedes(const struct agreement *agreement, const struct holder *witness,
                       const struct holder *holder)
{
    const struct holding *ours = witness->holding;
    const struct holding *theirs = holder->holding;
    if (!ours->counts || !theirs->counts || !may_supersede(ours, theirs) ||
        !(ours->differs & bit_of(agreement, holder) ||
          theirs->differs & bit_of(agreement, witness)))
        return false;
    /* A promotion takes nothing back: what it leaves behind may have been acknowledged. */
    lsn_t switchpoint = wal_history_switchpoint(&witness->wal.history, &holder->wal.history);
    if (switchpoint <= theirs->flushed || (switchpoint < min_u64(ours->end, theirs->end) &&
                                           !is_known_to(false, witness, holder, switchpoint)))
        return false;
    return is_known_to(true, witness, holder, theirs->flushed);
}

/* It asks only about daemons that differ, which is too rare to be worth a round. */
static void find_stale_tails(struct agreement *agreement)
{
    FOR_EACH_HOLDER (witness, agreement) {
        witness->holding->supersedes = 0;
        FOR_EACH_HOLDER (holder, agreement)
            if (supersedes(agreement, witness, holder))
                witness->holding->supersedes |= bit_of(agreement, holder);
    }
}

void agreement_compare(struct agreement *agreement)
{
    run_round(agreement, read_last_wal);
    run_round(agreement, find_contained);
    find_stale_tails(agreement);
}
