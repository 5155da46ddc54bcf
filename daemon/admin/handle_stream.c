/* The operator's decisions about the stream from the primary. */
#include "admin/handlers.h"
#include "base/owner.h"
#include "config/redirect.h"
#include "jobs/device_watch.h"
#include "store/wal_reader.h"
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

/* Opening the store for this request has already given up a lost ring, or its bad sectors. */
static bool skip_gap_offline(const struct call *call, Pmwal__Gap *gap, struct error *err)
{
    struct store_status status;
    struct store_end end;
    if (!store_status(call->store, &status, err) || !store_end(call->store, &end, err))
        return false;
    gap->from_lsn = end.resume;
    gap->to_lsn = end.lost_end;
    if (end.lost_end)
        return store_skip_gap(call->store, 0, 0, err);
    gap->end_accepted = status.salvaged && status.cut_short;
    gap->mended = status.salvaged && !status.cut_short;
    if (status.salvaged || (status.control.ring_copies == 0 && status.control.owner.generation > 0))
        return true;
    fail_as(err, ERROR_ABSENT, "the ring is neither lost nor damaged");
    return with_hint(err, "To skip WAL that the primary has removed, start the daemon first.");
}

/* ERROR_ABSENT if there is none. */
static bool skip_known_gap(const struct call *call, Pmwal__Gap *gap, struct error *err)
{
    struct receiver *receiver = receiver_of(call);
    if (call->daemon && !receiver)
        return fail_as(err, ERROR_ABSENT, "with stream = off, no gap holds pmwal up");
    return receiver ? receiver_skip_gap(receiver, &gap->from_lsn, &gap->to_lsn, err)
                    : skip_gap_offline(call, gap, err);
}

/* Whether nothing is known to be missing, and no stream is about to settle the doubt. */
static bool has_only_doubt(const struct call *call, const struct store_status *status)
{
    struct receiver_status live = {.state = RECEIVER_CONNECTING};
    if (receiver_of(call))
        receiver_status(receiver_of(call), &live);
    return status->control.end_in_doubt && status->ring.lost_end == 0 &&
           live.state != RECEIVER_GAP && live.state != RECEIVER_STREAMING;
}

/* With nothing else to skip, the damaged WAL of a timeline that the ring has left is given up. */
static bool skip_lost_range(const struct call *call, const struct control *control, Pmwal__Gap *gap,
                            struct error *err)
{
    const struct lost_range *range = control->lost_ranges;
    while (range->timeline == 0) {
        if (++range == control->lost_ranges + LOST_RANGES_MAX)
            return false;
    }
    gap->from_lsn = range->from;
    gap->to_lsn = range->to;
    if (!store_give_up_lost_range(call->store, range->timeline, err))
        return false;
    if (call->daemon)
        log_message(LEVEL_WARNING, "gave up timeline %u from " LSN_FORMAT " to " LSN_FORMAT,
                    range->timeline, LSN_ARGS(range->from), LSN_ARGS(range->to));
    return true;
}

bool handle_skip_gap(const struct call *call, struct error *err)
{
    Pmwal__Gap gap = PMWAL__GAP__INIT;
    struct store_status status;
    struct store_wal_end wal_end;
    if (!store_status(call->store, &status, err) || !store_wal_end(call->store, &wal_end, err))
        return false;
    gap.end_accepted = has_only_doubt(call, &status);
    gap.from_lsn = wal_end.end;
    if (!gap.end_accepted && !skip_known_gap(call, &gap, err))
        return err->kind == ERROR_ABSENT && skip_lost_range(call, &status.control, &gap, err) &&
               call_reply(call, REPLY(GAP, gap, &gap), err);
    if (!store_trust_end(call->store, err))
        return false;
    if (call->daemon && gap.end_accepted)
        log_message(LEVEL_WARNING, "accepted " LSN_FORMAT " as the end of WAL",
                    LSN_ARGS(wal_end.end));
    if (call->daemon)
        device_watch_wake(call->daemon->device_watch);
    return call_reply(call, REPLY(GAP, gap, &gap), err);
}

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
    return redirect_set(call->daemon, address->host, address->port, err);
}
