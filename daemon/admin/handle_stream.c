/* The operator's decisions about the stream from the primary. */
#include "admin/handlers.h"
#include "base/owner.h"
#include "config/redirect.h"
#include "quorum/promise.h"
#include "store/abandoned.h"
#include "walreceiver/slot.h"
#include "walreceiver/store_actions.h"

static bool drop_slot_offline(const struct call *call, struct error *err)
{
    struct settings settings = *call->settings;
    /* The password may be in a file that only root can read. */
    return redirect_settings(&settings, err) && owner_leave(err) &&
           slot_drop_on_primary(store_cluster(call->store), &settings, NULL, err);
}

bool handle_retire(const struct call *call, struct error *err)
{
    Pmwal__Retirement retirement = PMWAL__RETIREMENT__INIT;
    struct receiver *receiver = call_receiver(call);
    bool dropped = false;
    if (!(receiver ? receiver_retire(receiver, &dropped, err) : store_retire(call->store, err)))
        return false;
    if (call->settings->stream) {
        retirement.slot = (char *)call->settings->slot;
        retirement.slot_dropped = receiver ? dropped : drop_slot_offline(call, err);
        retirement.reason = retirement.slot_dropped ? "" : err->message;
    }
    return call_reply(call, REPLY(RETIREMENT, retirement, &retirement), err);
}

static struct promise promise_of(const Pmwal__FenceOrder *order)
{
    struct promise promise = {.timeline = *order->candidate ? order->timeline : 0,
                              .attempt = order->attempt};
    snprintf(promise.candidate, sizeof(promise.candidate), "%s", order->candidate);
    snprintf(promise.address, sizeof(promise.address), "%s", order->address);
    return promise;
}

bool handle_fence(const struct call *call, struct error *err)
{
    const Pmwal__FenceOrder *order = call->request->fence;
    struct receiver *receiver = call_receiver(call);
    struct fence fence = {.requested_timeline = order->timeline,
                          .promise = promise_of(order),
                          .promoted = order->promoted,
                          .release_to = order->hold_tail ? 0 : UINT64_MAX};
    if (!(receiver ? receiver_fence(receiver, &fence, err) : fence_store(call->store, &fence, err)))
        return false;
    log_message(call->daemon ? LEVEL_INFO : LEVEL_DEBUG,
                "fenced timeline %u; the final position is " LSN_FORMAT, fence.fenced_timeline,
                LSN_ARGS(fence.final_lsn));
    Pmwal__Fence reply = PMWAL__FENCE__INIT;
    reply.fenced_timeline = fence.fenced_timeline;
    reply.joined_timeline = fence.followed_timeline;
    reply.timeline = fence.final_timeline;
    reply.final_lsn = fence.final_lsn;
    reply.end_in_doubt = fence.end_in_doubt;
    reply.promised = fence.promise.timeline != 0;
    reply.run = fence.flushed.run;
    reply.flushed_lsn = fence.flushed.run != 0 ? fence.flushed.lsn : fence.final_lsn;
    return call_reply(call, REPLY(FENCE, fence, &reply), err);
}

bool handle_release_tail(const struct call *call, struct error *err)
{
    const Pmwal__TailEnd *end = call->request->release_tail;
    struct receiver *receiver = call_receiver(call);
    bool has_tail;
    if (!receiver)
        return release_fenced_tail(call->store, end->timeline, end->lsn, err);
    /* A needless command might interrupt a healthy stream. */
    return find_fenced_tail(call->store, end->timeline, &has_tail, err) &&
           (!has_tail || receiver_release_tail(receiver, end->timeline, end->lsn, err));
}

static bool lower_fence(struct control *control, void *context, struct error *err)
{
    const Pmwal__Withdrawal *withdrawal = context;
    (void)err;
    if (withdrawal)
        promise_withdraw(control, withdrawal->attempt);
    else
        fence_lift(control);
    return true;
}

/* It also serves the withdrawal of a promise. */
bool handle_unfence(const struct call *call, struct error *err)
{
    const Pmwal__Request *request = call->request;
    bool withdraws = request->kind_case == PMWAL__REQUEST__KIND_WITHDRAW;
    if (call->daemon && !withdraws && !redirect_forget_offer(call->daemon->settings, err))
        return false;
    if (!store_change_control(call->store, lower_fence, withdraws ? request->withdraw : NULL, err))
        return false;
    if (call_receiver(call))
        receiver_wake(call_receiver(call));
    return true;
}

bool handle_quorum_end(const struct call *call, struct error *err)
{
    const Pmwal__QuorumEnd *end = call->request->quorum_end;
    return store_dismiss_abandoned(call->store, end->timeline, end->lsn, err);
}

bool handle_follow(const struct call *call, struct error *err)
{
    const Pmwal__Address *address = call->request->follow;
    size_t place;
    if (!call_receiver(call))
        return fail(err, "with stream = off, pmwal follows no server");
    /* The command cuts short an attempt to reach the old primary, which may be silent. */
    return (address->candidate ? redirect_offer : redirect_set)(
               call->daemon->settings, address->host, address->port, &place, err) &&
           receiver_follow(call_receiver(call), place, err);
}
