/* The operator's decisions about the stream from the primary. */
#include "admin/handlers.h"
#include "base/owner.h"
#include "config/redirect.h"
#include "store/writer.h"

static struct receiver *receiver_of(const struct call *call)
{
    return call->daemon ? call->daemon->receiver : NULL;
}

static struct receiver *paused(struct receiver *receiver)
{
    if (receiver)
        receiver_pause(receiver);
    return receiver;
}

static void resume(struct receiver **receiver)
{
    if (*receiver)
        receiver_resume(*receiver);
}

/* Until the end of the enclosing block, nothing is acknowledged. */
#define PAUSE_RECEIVER(call)                                                                       \
    CLEANUP(resume) __attribute__((unused)) struct receiver *pause = paused(receiver_of(call))

static bool drop_slot_offline(const struct call *call, struct error *err)
{
    struct settings settings = *call->settings;
    /* The password may be in a file that only root can read. */
    return redirect_settings(&settings, err) && owner_leave(err) &&
           receiver_drop_slot(call->store, &settings, &(struct conninfo_overrides){0}, err);
}

bool handle_retire(const struct call *call, struct error *err)
{
    Pmwal__Retirement retirement = PMWAL__RETIREMENT__INIT;
    struct receiver *receiver = receiver_of(call);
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

/* 1. pause the receiver    from here on no acknowledgement leaves
 * 2. record the fence      a crash before this is a fence that failed; after it, one that holds
 * 3. resume                the receiver now refuses a primary on a fenced timeline */
static bool set_fence(const struct call *call, Pmwal__Fence *fence, struct error *err)
{
    struct store_status status;
    struct store_end end;
    PAUSE_RECEIVER(call);
    if (!store_status(call->store, &status, err) || !store_end(call->store, &end, err))
        return false;
    uint32_t timeline = call->request->fence->timeline;
    fence->joined_timeline = max_u64(end.timeline, store_primary_timeline(call->store));
    if (timeline == 0)
        timeline = fence->joined_timeline;
    if (timeline == 0) {
        fail(err, "the store has no WAL, so it has no timeline to fence");
        return with_hint(err, "Name the primary's timeline with --timeline.");
    }
    fence->fenced_timeline = max_u64(timeline, status.control.fenced_timeline);
    fence->timeline = end.timeline;
    fence->final_lsn = max_u64(end.last.end, end.lost_end);
    fence->end_in_doubt = status.control.end_in_doubt != 0;
    return store_record(call->store, fenced_timeline, fence->fenced_timeline, err);
}

bool handle_fence(const struct call *call, struct error *err)
{
    Pmwal__Fence fence = PMWAL__FENCE__INIT;
    if (!set_fence(call, &fence, err))
        return false;
    log_message(call->daemon ? LEVEL_INFO : LEVEL_DEBUG,
                "fenced timeline %u; the final position is " LSN_FORMAT, fence.fenced_timeline,
                LSN_ARGS(fence.final_lsn));
    return call_reply(call, REPLY(FENCE, fence, &fence), err);
}

bool handle_unfence(const struct call *call, struct error *err)
{
    uint32_t none = 0;
    if (!store_record(call->store, fenced_timeline, none, err))
        return false;
    if (receiver_of(call))
        receiver_wake(receiver_of(call));
    return true;
}

bool handle_follow(const struct call *call, struct error *err)
{
    const Pmwal__Address *address = call->request->follow;
    if (!receiver_of(call))
        return fail(err, "with stream = off, pmwal follows no server");
    /* The pause cuts short an attempt to reach the old primary, which may be silent. */
    PAUSE_RECEIVER(call);
    return redirect_set(call->daemon->settings, address->host, address->port, err);
}
