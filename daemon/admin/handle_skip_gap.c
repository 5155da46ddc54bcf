/* skip-gap: the operator accepts that WAL is missing. */
#include "admin/handlers.h"
#include "jobs/device_watch.h"
#include "store/wal_reader.h"
#include "store/writer.h"

static struct receiver *receiver_of(const struct call *call)
{
    return call->daemon ? call->daemon->receiver : NULL;
}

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
    if (!receiver)
        return skip_gap_offline(call, gap, err);
    struct receiver_gap skipped;
    if (!receiver_skip_gap(receiver, false, &skipped, err))
        return false;
    gap->from_lsn = skipped.from;
    gap->to_lsn = skipped.to;
    return true;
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
