/* Has the daemons fence the old timeline, and promise it to this standby alone. */
#include "cli/failover/internal.h"
#include "client/status.h"

#define FIRST_DAEMON_TIMEOUT NS_PER_S

static size_t index_of(const struct failover *failover, const struct member *member)
{
    return (size_t)(member - failover->agreement.group.members);
}

bool failover_ask_promise(struct failover *failover, struct member *member, struct error *err)
{
    size_t index = index_of(failover, member);
    const Pmwal__Status *status = failover->agreement.holders[index].status;
    struct path address = path_format("%s:%s", failover->host, failover->port);
    Pmwal__FenceOrder order = PMWAL__FENCE_ORDER__INIT;
    order.timeline = failover->timeline;
    order.candidate = failover->standby.identity.text;
    order.address = address.text;
    order.attempt = failover->attempt;
    order.promoted = !failover->standby.in_recovery;
    order.hold_tail = true;
    /* Fencing again would only interrupt a daemon that already follows the new timeline. */
    if (failover->promised[index] ||
        (status->fenced_timeline == order.timeline && status->timeline > order.timeline))
        return true;
    failover->asked[index] = true;
    if (!client_ask(&member->client, REQUEST(FENCE, fence, &order), PMWAL__REPLY__KIND_FENCE,
                    &member->reply, err))
        return false;
    /* An older daemon does not check this itself. */
    const Pmwal__Fence *fence = member->reply->fence;
    if (max_u64(fence->timeline, fence->joined_timeline) > order.timeline + order.promoted ||
        fence->fenced_timeline > order.timeline)
        return fail_as(err, ERROR_CONFLICT, "it has met a later timeline than %u", order.timeline);
    failover->promised[index] = true;
    return true;
}

static bool ask_promise(struct member *member, void *failover, struct error *err)
{
    return failover_ask_promise(failover, member, err);
}

/* Two runs that ask all at once can split the daemons, and then both fail. */
static bool ask_first_daemon(struct failover *failover, struct error *err)
{
    struct holder *first = failover->agreement.source;
    if (failover->agreement.group.count == 1)
        return true;
    FOR_EACH_HOLDER (holder, &failover->agreement)
        if (holder->holding->counts && strcmp(holder->holding->name, first->holding->name) < 0)
            first = holder;
    first->member->client.timeout = FIRST_DAEMON_TIMEOUT;
    bool promised = failover_ask_promise(failover, first->member, err);
    first->member->client.timeout = failover->options->timeout;
    return promised || err->kind != ERROR_CONFLICT || with_context(err, "%s", first->label) ||
           with_hint(err, PROMISED_HINT);
}

/* Returns whether the daemon's end has moved since its status. */
static bool take_final_position(const struct failover *failover, struct holder *holder)
{
    struct holding before = *holder->holding;
    if (!failover->promised[index_of(failover, holder->member)])
        return false;
    const Pmwal__Fence *fence = holder->member->reply->fence;
    holder_take_fence(holder, fence);
    say("Fenced timeline %u on %s, which ends at " LSN_FORMAT ".", fence->fenced_timeline,
        holder->label, LSN_ARGS(fence->final_lsn));
    if (!fence->promised)
        say("Warning: %s is too old to refuse a second promotion.", holder->label);
    return before.timeline != fence->timeline || before.end != fence->final_lsn ||
           before.run != fence->run;
}

/* Under a rule that needs most of the daemons for a commit, a few suffice for a failover. */
static void warn_of_minority(const struct failover *failover)
{
    const struct agreement *agreement = &failover->agreement;
    struct quorum rule;
    struct error ignored;
    if (!quorum_parse(failover_rule(failover), &rule, &ignored))
        return;
    size_t all = max_u64(rule.count, quorum_covers(&rule, "*") ? agreement->group.count : 1);
    size_t others = count_unaccounted(&rule, agreement->holdings, agreement->group.count,
                                      agreement->backers, agreement->candidate);
    if (2 * others >= all)
        say("Warning: %zu of %zu synchronous standbys have not agreed, and could agree to another "
            "promotion. Make sure that no other standby has been or is being promoted.",
            others, all);
}

bool failover_fence(struct failover *failover, struct error *err)
{
    struct agreement *agreement = &failover->agreement;
    bool moved = false;
    bool refused = false;
    failover->timeline = failover_timeline(failover);
    if (!ask_first_daemon(failover, err))
        return false;
    group_run(&agreement->group, ask_promise, agreement_has_enough, failover);
    FOR_EACH_HOLDER (holder, agreement) {
        struct member *member = holder->member;
        if (holder->holding->counts && member->answered) {
            moved |= take_final_position(failover, holder);
        } else if (holder->holding->counts) {
            refused |= member->error.kind == ERROR_CONFLICT;
            holder_leave_out(holder, &member->error);
            if (agreement->group.count > 1)
                say("Leaving out %s: %s", holder->label, member->error.message);
        }
    }
    if (!failover_recheck(failover, moved, err))
        return refused && with_hint(err, PROMISED_HINT);
    warn_of_minority(failover);
    const Pmwal__Status *before = agreement->source->status;
    if (failover->standby.in_recovery && status_is_streaming(before, failover->timeline))
        say("The primary at %s was still connected. Its commits now wait for ever, so stop it.",
            before->primary);
    return true;
}

static bool withdraw(struct member *member, void *context, struct error *err)
{
    Pmwal__Withdrawal withdrawal = PMWAL__WITHDRAWAL__INIT;
    withdrawal.attempt = ((const struct failover *)context)->attempt;
    return client_call(&member->client, REQUEST(WITHDRAW, withdraw, &withdrawal), NULL, err) &&
           client_status(&member->client, &member->reply, err);
}

void failover_withdraw(struct failover *failover)
{
    struct agreement *agreement = &failover->agreement;
    FOR_EACH_MEMBER (member, &agreement->group)
        member->left_out = !failover->asked[index_of(failover, member)];
    group_run(&agreement->group, withdraw, NULL, failover);
    FOR_EACH_HOLDER (holder, agreement) {
        const struct member *member = holder->member;
        if (member->left_out)
            continue;
        if (!member->answered)
            say("Warning: %s may still be fenced: %s", holder->label, member->error.message);
        else if (member->reply->status->fenced_timeline >= failover->timeline)
            say("Timeline %u stays fenced on %s, by another command.", failover->timeline,
                holder->label);
        else
            say("Lifted the fence on %s.", holder->label);
    }
}
