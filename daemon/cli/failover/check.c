/* All that promote can refuse while nothing has changed. */
#include "cli/failover/internal.h"
#include "client/status.h"

const char *failover_rule(const struct failover *failover)
{
    if (failover->options->quorum)
        return failover->options->quorum;
    return *failover->standby_rule ? failover->standby_rule
                                   : failover->agreement.source->status->synchronous_standby_names;
}

uint32_t failover_timeline(const struct failover *failover)
{
    const struct standby *standby = &failover->standby;
    return standby->in_recovery ? max_u64(standby->timeline, final_position(failover)->timeline)
                                : standby->timeline - 1;
}

/* A daemon that went on with the old primary has WAL that the server lacks, so it does not count.
 */
static bool leave_out_if_ahead(struct failover *failover, struct holder *holder, struct error *err)
{
    const struct holding *holding = holder->holding;
    if (!holding->counts ||
        standby_descends(&failover->standby, holding->timeline, holding->end, err))
        return true;
    if (err->kind != ERROR_CONFLICT)
        return false;
    holder_leave_out(holder, err);
    return true;
}

static bool screen_daemon(struct failover *failover, struct holder *holder, struct error *err)
{
    const Pmwal__Status *status = holder->status;
    const char *cluster = failover->standby.system_id.text;
    if (status_is_stopped(status)) {
        error_set(err, ERROR_UNREACHABLE, "the daemon is not running");
        holder_leave_out(holder, err);
        holder->status = NULL;
        return true;
    }
    if (!*status->application_name)
        return fail(err, "%s has stream = off, so it acknowledges nothing", holder->label);
    if (*status->system_id && strcmp(status->system_id, cluster) != 0)
        return fail(err, "the standby is of cluster %s, and %s of cluster %s", cluster,
                    holder->label, status->system_id);
    failover_drop_stale_tail(failover, holder);
    return leave_out_if_ahead(failover, holder, err);
}

static bool screen(struct agreement *agreement, struct error *err)
{
    struct failover *failover = (struct failover *)agreement;
    /* Only now: a daemon may have followed its promotion, whose timeline must not be fenced. */
    if (!standby_refresh(&failover->standby, err))
        return false;
    FOR_EACH_HOLDER (holder, agreement)
        if (holder->status && !screen_daemon(failover, holder, err))
            return false;
    return true;
}

static bool refuse_for_daemons(const struct failover *failover, struct error *err)
{
    return failover->agreement.group.count > 1 && with_context(err, "promotion could lose commits");
}

/* If flushed WAL differs too, a primary was rolled back, and a tail that seems stale may hold
 * commits. This is stale_tails in test/model/direct. */
static bool check_stale_tails(const struct failover *failover, struct error *err)
{
    const struct agreement *agreement = &failover->agreement;
    bool dropped = false;
    bool disputed = false;
    FOR_EACH_HOLDER (holder, agreement) {
        dropped |= failover->stale[holder - agreement->holders].run != 0;
        disputed |= holder_has_other_history(agreement, holder);
    }
    if (!dropped || !disputed)
        return true;
    fail_as(err, ERROR_CONFLICT,
            "promotion could lose commits: the daemons disagree, and the standby has other WAL "
            "than one of them");
    error_set_hint(err, "Restore from each side alone, and see what it holds.");
    return with_holders(agreement, err);
}

/* The standby would take the number of a timeline that exists, or that is fenced. */
static bool check_no_later_timeline(struct failover *failover, struct error *err)
{
    uint32_t timeline = failover_timeline(failover);
    FOR_EACH_HOLDER (holder, &failover->agreement) {
        if (holder_newest_timeline(holder) <= timeline + !failover->standby.in_recovery &&
            (!holder->status || holder->status->fenced_timeline <= timeline))
            continue;
        fail(err, "%s has met a later timeline than %u", holder->label, timeline);
        error_set_hint(err, "It may still be catching up with a later primary, or another failover "
                            "may be under way. See \"pmwal status\".");
        return with_holders(&failover->agreement, err);
    }
    return true;
}

static bool is_promised_to_another(const struct failover *failover, const struct holder *holder)
{
    const Pmwal__Promise *promise = holder->status->promise;
    uint32_t timeline = failover_timeline(failover);
    return promise && promise->timeline == timeline && holder->holding->timeline <= timeline &&
           strcmp(promise->candidate, failover->standby.identity.text) != 0;
}

static bool check_not_promised(struct failover *failover, struct error *err)
{
    struct agreement *agreement = &failover->agreement;
    bool conflict = false;
    FOR_EACH_HOLDER (holder, agreement) {
        if (!holder->holding->counts || !is_promised_to_another(failover, holder))
            continue;
        promise_explain_refusal(holder->status->promise->address, err);
        holder_leave_out(holder, err);
        conflict = true;
    }
    if (!conflict || agreement_choose(agreement, err))
        return true;
    return with_hint(err, PROMISED_HINT) || refuse_for_daemons(failover, err);
}

/* PostgreSQL removes standby.signal before it writes the new timeline's first record. */
static bool check_left_timeline(struct failover *failover, struct error *err)
{
    const struct standby *standby = &failover->standby;
    FOR_EACH_HOLDER (holder, &failover->agreement) {
        const Pmwal__Promise *promise = holder->status ? holder->status->promise : NULL;
        if (!promise || promise->timeline != standby->timeline ||
            strcmp(promise->candidate, standby->identity.text) != 0)
            continue;
        fail(err, "the server's promotion was cut short, and it is a primary on fenced timeline %u",
             standby->timeline);
        return with_hint(err, "Nothing is lost. Stop it, create standby.signal, start it, and run "
                              "this again.");
    }
    return true;
}

/* Another server may have been promoted onto the same number. */
static bool check_primary(struct failover *failover, struct error *err)
{
    struct standby *standby = &failover->standby;
    if (!check_left_timeline(failover, err))
        return false;
    if (standby->timeline == 1)
        return fail(err, "the server is not a standby, and never was promoted");
    FOR_EACH_HOLDER (holder, &failover->agreement) {
        bool active = true;
        if (status_is_streaming(holder->status, standby->timeline) &&
            !standby_slot_is_active(standby, holder->status->slot, &active, err))
            return false;
        if (!active)
            return fail(err, "%s is streaming timeline %u from %s, which is another server",
                        holder->label, standby->timeline, holder->status->primary);
    }
    return true;
}

static bool check_standby(struct failover *failover, struct error *err)
{
    const struct standby *standby = &failover->standby;
    const struct holder *source = failover->agreement.source;
    const struct wal_branch *branch = wal_history_find(&source->wal.history, standby->timeline);
    if (standby->paused) {
        fail(err, "promotion would lose commits: the standby's replay is paused");
        return with_hint(err, "Run SELECT pg_wal_replay_resume() on it.");
    }
    if (standby->timeline >= source->holding->timeline ||
        (branch && standby->replayed <= branch->end))
        return true;
    fail_as(err, ERROR_CONFLICT,
            "the standby can never catch up: it has replayed " LSN_FORMAT
            " on timeline %u, which is not in the history of %s, on timeline %u",
            LSN_ARGS(standby->replayed), standby->timeline, source->label,
            source->holding->timeline);
    return with_hint(err, ANOTHER_STANDBY " \"pmwal rejoin\" can rewind this one.");
}

static void say_who_is_left_out(const struct agreement *agreement)
{
    FOR_EACH_HOLDER (holder, agreement) {
        if (!holder_backs_source(agreement, holder))
            say("Leaving out %s (%s): %s", holder->label, holder->member->label.text,
                holder_standing(agreement, holder));
        else if (holder_has_stale_tail(agreement, holder))
            holder_say_stale(holder);
    }
}

bool failover_check(struct failover *failover, struct error *err)
{
    if (!agreement_reach(&failover->agreement, screen, err))
        return refuse_for_daemons(failover, err);
    if (!check_stale_tails(failover, err) ||
        !(failover->standby.in_recovery ? check_standby : check_primary)(failover, err) ||
        !check_no_later_timeline(failover, err) || !failover_compare(failover, false, err) ||
        !check_not_promised(failover, err))
        return false;
    say_who_is_left_out(&failover->agreement);
    return true;
}

bool failover_recheck(struct failover *failover, bool moved, struct error *err)
{
    struct agreement *agreement = &failover->agreement;
    if (!standby_refresh(&failover->standby, err))
        return false;
    FOR_EACH_HOLDER (holder, agreement) {
        moved |= failover_drop_stale_tail(failover, holder);
        if (!leave_out_if_ahead(failover, holder, err))
            return false;
    }
    if (moved)
        agreement_compare(agreement);
    return agreement_choose(agreement, err)
               ? check_stale_tails(failover, err) && failover_check_timeline(failover, err)
               : refuse_for_daemons(failover, err);
}

bool failover_check_timeline(const struct failover *failover, struct error *err)
{
    if (!failover->standby.in_recovery || failover_timeline(failover) == failover->timeline)
        return true;
    fail(err, "timeline %u is no longer the newest that the daemons and the standby have",
         failover->timeline);
    return with_hint(err, "Run this again.") || with_holders(&failover->agreement, err);
}
