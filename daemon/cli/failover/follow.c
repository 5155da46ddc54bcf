/* Tells the daemons where the new primary is, and waits until enough acknowledge it. */
#include "cli/failover/internal.h"
#include "client/status.h"
#include "quorum/fence.h"

#define OTHER_RUN_WAIT NS_PER_S
#define FOLLOW_GRACE (3 * NS_PER_S)

/* One that was left out has yet to be fenced. A run that lost to this one may be about to withdraw.
 */
static bool fence_latecomer(struct failover *failover, struct member *member, struct error *err)
{
    struct error ignored;
    for (int64_t began = monotonic_ns(); !failover_ask_promise(failover, member, err);)
        if (err->kind != ERROR_CONFLICT || monotonic_ns() - began > OTHER_RUN_WAIT ||
            !failover_pause(began, &ignored))
            return false;
    return true;
}

static bool await_streaming(const struct failover *failover, struct member *member,
                            struct error *err)
{
    lsn_t before = 0;
    for (int64_t moved = monotonic_ns(); client_status(&member->client, &member->reply, err);) {
        const Pmwal__Status *status = member->reply->status;
        if (status_is_streaming(status, failover->standby.timeline))
            return true;
        moved = status->durable_lsn == before ? moved : monotonic_ns();
        before = status->durable_lsn;
        if (monotonic_ns() - moved > failover->options->timeout)
            return fail(err, "%s", status->n_problems ? status->problems[0] : status->state);
        if (!failover_pause(moved, err))
            return false;
    }
    return false;
}

static bool follow(struct member *member, void *context, struct error *err)
{
    struct failover *failover = context;
    const struct standby *standby = &failover->standby;
    const struct holder *holder = holder_of(&failover->agreement, member);
    Pmwal__Address address = PMWAL__ADDRESS__INIT;
    address.host = failover->host;
    address.port = failover->port;
    address.candidate = standby->in_recovery;
    if (!fence_latecomer(failover, member, err))
        return false;
    agreement_tell_end(&failover->agreement, failover->timeline, member);
    if (!standby->in_recovery && status_is_streaming(holder->status, standby->timeline))
        return true;
    return client_call(&member->client, REQUEST(FOLLOW, follow, &address), NULL, err) &&
           (standby->in_recovery || await_streaming(failover, member, err));
}

/* Whether the new primary can commit. With no rule, it takes every daemon that has answered. */
static bool enough_follow(const struct group *group, void *context)
{
    const struct failover *failover = context;
    struct quorum rule;
    struct error ignored;
    bool all = true;
    size_t listed = 0;
    bool known = quorum_parse(failover->standby_rule, &rule, &ignored);
    FOR_EACH_MEMBER (member, group) {
        if (member->left_out)
            continue;
        const struct holder *holder = &failover->agreement.holders[member - group->members];
        bool follows = !member->pending && member->answered;
        all &= follows;
        listed += follows && known && quorum_covers(&rule, holder->status->application_name);
    }
    return all || listed >= rule.needed;
}

static const char *cause_of(const struct member *member)
{
    const Pmwal__Reply *reply = member->reply;
    bool explains =
        reply && reply->kind_case == PMWAL__REPLY__KIND_STATUS && reply->status->n_problems;
    return member->cut_short && explains ? reply->status->problems[0] : member->error.message;
}

static void report(const struct failover *failover, const struct holder *holder)
{
    const struct standby *standby = &failover->standby;
    if (!holder->status) {
        say("Warning: %s is not fenced. Unless it has peers, run this again as soon as it is back.",
            holder->label);
        return;
    }
    if (!holder->member->answered)
        say("Warning: %s does not follow the new primary yet: %s", holder->label,
            cause_of(holder->member));
    else if (!standby->in_recovery)
        say("Timeline %u is acknowledged by %s.", standby->timeline, holder->label);
}

static void warn_of_tails(struct failover *failover)
{
    struct error err;
    FOR_EACH_HOLDER (holder, &failover->agreement) {
        const struct holding *holding = holder->holding;
        if (holding->timeline && !holder_backs_source(&failover->agreement, holder) &&
            !standby_descends(&failover->standby, holding->timeline, holding->end, &err))
            say("Warning: %s has WAL up to " LSN_FORMAT
                " that the server lacks, and that no quorum "
                "acknowledged.",
                holder->label, LSN_ARGS(holding->end));
    }
}

bool failover_follow(struct failover *failover, struct error *err)
{
    struct agreement *agreement = &failover->agreement;
    FOR_EACH_HOLDER (holder, agreement)
        holder->member->left_out = !holder->status;
    agreement->group.grace = failover->standby.in_recovery ? OTHER_RUN_WAIT : FOLLOW_GRACE;
    group_run(&agreement->group, follow, enough_follow, failover);
    warn_of_tails(failover);
    FOR_EACH_HOLDER (holder, agreement)
        report(failover, holder);
    if (!*failover->standby_rule)
        say("Warning: the new primary's synchronous_standby_names is empty, so its commits "
            "do not wait for pmwal.");
    /* A cluster manager goes on: the promotion is safe, and the daemons have primary_conninfo. */
    if (failover->standby.in_recovery || enough_follow(&agreement->group, failover))
        return true;
    FOR_EACH_HOLDER (holder, agreement)
        if (holder->status && !holder->member->answered)
            fail(err, "the server is promoted, but %s does not follow it: %s", holder->label,
                 cause_of(holder->member));
    return with_hint(err, "The daemon still has every commit. Remove the cause and run this again. "
                          "If the daemon knows the server by another address, give --follow.");
}
