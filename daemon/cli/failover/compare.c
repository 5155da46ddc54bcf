/* Looks the source's WAL up in the server's pg_wal. quorum/sample.h says why. */
#include "cli/failover/internal.h"

#define MISMATCH_TIMEOUT (2 * NS_PER_S)

/* Each time recovery restores a segment again, it first removes the file. So on a standby, only a
 * mismatch that lasts is one. */
static bool look_up(struct standby *standby, const struct remote_wal *wal,
                    const struct wal_sample *sample, bool decisive, bool *differs,
                    struct error *err)
{
    uint32_t timeline = wal_history_at(&wal->history, sample->lsn + sample->size - 1)->timeline;
    struct wal_name name = wal_name_at(&wal->cluster, timeline, sample->lsn, WAL_SEGMENT);
    for (int64_t began = monotonic_ns();;) {
        bool compared = standby_differs(standby, name, sample->lsn % wal->cluster.segment_size,
                                        sample->bytes, sample->size, differs, err);
        bool mismatch = compared ? *differs : decisive && err->kind == ERROR_ABSENT;
        if (!mismatch || !standby->in_recovery || monotonic_ns() - began > MISMATCH_TIMEOUT)
            return compared;
        if (!failover_pause(began, err))
            return false;
    }
}

/* Any daemon that has got as far will do. */
static const struct holder *fetch_sample(const struct agreement *agreement, lsn_t end,
                                         struct wal_sample *sample, struct error *err)
{
    const struct holder *source = agreement->source;
    if (source->last && source->holding->end == end) {
        *sample = *source->last;
        return source;
    }
    if (remote_wal_last(&source->wal, end, sample, err))
        return source;
    FOR_EACH_HOLDER (holder, agreement)
        if (holder != source && holder_backs_source(agreement, holder) &&
            holder->holding->end >= end && remote_wal_last(&holder->wal, end, sample, err))
            return holder;
    return NULL;
}

/* A standby that is far ahead of pmwal has recycled the segment. That must not bar a failover,
 * unless there is known to be a second history that it could have. */
static bool may_go_uncompared(const struct failover *failover, bool final, struct error *err)
{
    const struct agreement *agreement = &failover->agreement;
    error_add_context(err, "the server's WAL could not be compared with that of %s",
                      agreement->source->label);
    FOR_EACH_HOLDER (holder, agreement)
        if (failover->standby.in_recovery && holder->status &&
            (holder->status->met_diverged || holder_has_other_history(agreement, holder)))
            return with_context(err,
                                "%s has seen a second history, and the standby may have that one",
                                holder->label);
    if (final || !failover->standby.in_recovery)
        say("Warning: %s", err->message);
    return true;
}

bool failover_compare(struct failover *failover, bool final, struct error *err)
{
    struct standby *standby = &failover->standby;
    const struct holder *source = failover->agreement.source;
    AUTO_FREE struct wal_sample *sample = malloc(sizeof(*sample));
    lsn_t end = source->holding->end;
    if (!sample)
        return fail_memory(err);
    if (!standby_refresh(standby, err))
        return false;
    if (standby->in_recovery)
        end = min_u64(end, standby->replayed);
    bool decisive = !standby->in_recovery || end == source->holding->end;
    bool differs = !standby->in_recovery && standby->flushed < end;
    const struct holder *sampled =
        differs ? NULL : fetch_sample(&failover->agreement, end, sample, err);
    failover->compared =
        differs || (sampled && look_up(standby, &sampled->wal, sample, decisive, &differs, err));
    if (failover->compared && differs)
        fail_as(err, ERROR_CONFLICT,
                "the server does not have the WAL that %s has before " LSN_FORMAT
                " on timeline %u, so it would lose commits",
                source->label, LSN_ARGS(end), source->holding->timeline);
    else if (failover->compared || !decisive || may_go_uncompared(failover, final, err))
        return true;
    return with_hint(err, ANOTHER_STANDBY);
}

/* Whether the WAL before the end is known to match or, without `match`, known to differ. */
static bool is_known_to(bool match, struct standby *standby, const struct remote_wal *wal,
                        lsn_t end)
{
    AUTO_FREE struct wal_sample *sample = malloc(sizeof(*sample));
    struct error ignored;
    bool differs;
    return sample && remote_wal_last(wal, end, sample, &ignored) &&
           look_up(standby, wal, sample, false, &differs, &ignored) && differs != match;
}

/* Only what the server has replayed tells: its files may hold anything beyond that. And a promotion
 * takes nothing back, so the difference must precede the switchpoint. */
static bool supersedes(struct failover *failover, const struct holder *holder)
{
    struct standby *standby = &failover->standby;
    const struct holding *holding = holder->holding;
    CLEANUP(remote_wal_close) struct remote_wal wal = {0};
    struct error ignored;
    lsn_t switchpoint;
    if (!standby_switchpoint(standby, holding->timeline, &switchpoint, &ignored))
        return false;
    lsn_t end = min_u64(min_u64(holding->end, switchpoint),
                        standby->in_recovery ? standby->replayed : standby->flushed);
    if (end <= holding->flushed ||
        !remote_wal_open(&holder->member->client, holder->status->segment_size, holding->timeline,
                         &wal, &ignored) ||
        !is_known_to(false, standby, &wal, end) ||
        !is_known_to(true, standby, &wal, holding->flushed))
        return false;
    if (holding->timeline == standby->timeline - !standby->in_recovery)
        failover->agreement.candidate_end = max_u64(failover->agreement.candidate_end, end);
    return true;
}

bool failover_drop_stale_tail(struct failover *failover, struct holder *holder)
{
    struct holding *holding = holder->holding;
    struct holding *known = &failover->stale[holder - failover->agreement.holders];
    if (!holding->counts || !may_supersede(NULL, holding))
        return false;
    if (known->timeline != holding->timeline || known->run != holding->run ||
        known->end != holding->end) {
        if (!supersedes(failover, holder))
            return false;
        *known = *holding;
        holder_say_stale(holder);
    }
    holding->end = holding->flushed;
    return true;
}
