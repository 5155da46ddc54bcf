#include "quorum/fence.h"

#include "base/log.h"

void agreement_tell_end(const struct agreement *agreement, uint32_t fenced, struct member *member)
{
    const struct holder *source = agreement->source;
    const struct wal_history *history = &source->wal.history;
    const struct wal_branch *branch = wal_history_last(history);
    Pmwal__QuorumEnd end = PMWAL__QUORUM_END__INIT;
    struct error ignored;
    /* That the source's parent ends where it does proves nothing if commits were left behind. */
    if (branch->timeline > fenced && agreement->nothing_abandoned && history->count > 1)
        branch--;
    end.timeline = branch->timeline;
    end.lsn = branch == wal_history_last(history)
                  ? max_u64(source->holding->end, agreement->candidate_end)
                  : branch->end;
    if (end.timeline <= fenced)
        client_call(&member->client, REQUEST(QUORUM_END, quorum_end, &end), NULL, &ignored);
}

bool daemon_release_tail(struct client *client, uint32_t timeline, lsn_t end, struct error *err)
{
    Pmwal__TailEnd tail = PMWAL__TAIL_END__INIT;
    tail.timeline = timeline;
    tail.lsn = end;
    return client_call(client, REQUEST(RELEASE_TAIL, release_tail, &tail), NULL, err);
}

bool agreement_release_tail(struct agreement *agreement, struct error *err)
{
    const struct holder *source = agreement->source;
    struct holding *holding = source->holding;
    if (holding_has_tail(holding) &&
        !daemon_release_tail(&source->member->client, holding->timeline, holding->end, err))
        return with_context(err, "%s could not release its unflushed WAL to standbys",
                            source->label);
    holding->flushed = holding->end;
    return true;
}

static bool is_fenced(const struct holder *holder)
{
    return holder->status && holder->member->answered;
}

/* Returns the newest timeline that a fenced daemon has met. */
static uint32_t fence_all(struct agreement *agreement, Pmwal__FenceOrder *order)
{
    uint32_t newest = 0;
    FOR_EACH_HOLDER (holder, agreement)
        holder->member->left_out = !holder->status;
    group_ask(&agreement->group, REQUEST(FENCE, fence, order), PMWAL__REPLY__KIND_FENCE,
              agreement_has_enough, agreement);
    FOR_EACH_HOLDER (holder, agreement)
        if (is_fenced(holder))
            newest = max_u64(newest, holder->member->reply->fence->joined_timeline);
    return newest;
}

bool explain_held_tail(struct error *err)
{
    error_add_context(err, "the fence holds, but standbys cannot reach the final position");
    return with_hint(err, "Run this again.");
}

static void take_fences(struct agreement *agreement, fence_visit *visit, void *context)
{
    FOR_EACH_HOLDER (holder, agreement) {
        struct member *member = holder->member;
        bool fenced = is_fenced(holder);
        if (fenced) {
            holder_take_fence(holder, member->reply->fence);
            member->left_out = !holder->holding->counts;
        } else {
            holder_leave_out(holder, holder->status ? &member->error : &holder->reason);
            log_message(LEVEL_WARNING, "%s (%s) is not fenced: %s", holder->label,
                        member->label.text, holder->reason.message);
        }
        if (visit)
            visit(context, holder, fenced);
    }
}

bool agreement_fence(struct agreement *agreement, Pmwal__FenceOrder *order, fence_visit *visit,
                     void *context, struct error *err)
{
    bool chosen = order->timeline != 0;
    FOR_EACH_HOLDER (holder, agreement)
        order->timeline = max_u64(order->timeline, chosen ? 0 : holder_newest_timeline(holder));
    /* One may have met a later timeline since it gave its status. */
    for (uint32_t newest; (newest = fence_all(agreement, order)) > order->timeline && !chosen;)
        order->timeline = newest;
    take_fences(agreement, visit, context);
    agreement_compare(agreement);
    if (!agreement_choose(agreement, err))
        return with_context(err,
                            "the primary may not be fenced, and the final position is unknown");
    FOR_EACH_HOLDER (holder, agreement)
        if (holder_backs_source(agreement, holder))
            agreement_tell_end(agreement, order->timeline, holder->member);
    return agreement->source->holding->timeline > order->timeline ||
           agreement_release_tail(agreement, err) || explain_held_tail(err);
}
