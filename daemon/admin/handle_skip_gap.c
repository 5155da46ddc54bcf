/* skip-gap: the operator accepts that WAL is missing. It first finds which case applies, so that it
 * can say so, and a dry run stops there. */
#include <stdio.h>

#include "admin/handlers.h"
#include "jobs/device_watch.h"
#include "store/abandoned.h"
#include "store/inventory.h"
#include "store/writer.h"

enum skip_kind {
    SKIP_LOST_RING,
    SKIP_LOST_RANGE,
    SKIP_BAD_SECTORS,
    SKIP_END_IN_DOUBT,
    SKIP_PRIMARY_GAP,
    SKIP_EARLIER_TIMELINE,
    SKIP_ABANDONED,
};

static const struct {
    const char *name;
    const char *situation;
} kinds[] = {
    [SKIP_LOST_RING] = {"lost_ring", "the ring is missing, or its header is damaged"},
    [SKIP_LOST_RANGE] = {"lost_range", "acknowledged WAL was damaged in the ring"},
    [SKIP_BAD_SECTORS] = {"bad_sectors", "sectors of the ring are damaged or cannot be read"},
    [SKIP_END_IN_DOUBT] = {"end_in_doubt", "the ring's device had an unsafe shutdown"},
    [SKIP_PRIMARY_GAP] = {"primary_gap", "the primary has removed WAL that pmwal never received"},
    [SKIP_EARLIER_TIMELINE] = {"earlier_timeline",
                               "acknowledged WAL of a timeline that pmwal has left was damaged"},
    [SKIP_ABANDONED] = {"abandoned", "a promotion has abandoned WAL that pmwal had stored"},
};

struct skip {
    enum skip_kind kind;
    uint32_t timeline;
    lsn_t from;
    lsn_t to;     /* 0 if it is unknown */
    bool nothing; /* no WAL is lost after all */
};

/* One that is still missing comes before one that is filled. */
static const struct loss *find_lost_range(const struct inventory *inventory, bool in_ring)
{
    const struct loss *found = NULL;
    FOR_EACH (loss, &inventory->losses) {
        if (loss->kind == LOSS_RANGE && loss->in_ring == in_ring && (!found || found->filled))
            found = loss;
    }
    return found;
}

static bool choose(struct skip *skip, struct skip chosen)
{
    *skip = chosen;
    return true;
}

/* Unless this is a dry run, the receiver gives its gap up at once, while it is still the same. */
static bool ask_receiver(struct receiver *receiver, bool dry_run, struct skip *skip,
                         struct error *err)
{
    struct receiver_gap gap;
    return receiver_skip_gap(receiver, dry_run, &gap, err) &&
           choose(skip, (struct skip){gap.kind == GAP_IN_RING ? SKIP_LOST_RANGE : SKIP_PRIMARY_GAP,
                                      gap.timeline, gap.from, gap.to});
}

/* The first case that applies. Opening the store has already given up a lost ring, or its bad
 * sectors. ERROR_ABSENT if there is none. */
static bool find_skip(const struct call *call, const struct store_status *status, bool dry_run,
                      struct skip *skip, struct error *err)
{
    AUTO_INVENTORY struct inventory inventory = {0};
    struct receiver *receiver = call_receiver(call);
    struct receiver_status live = {.state = RECEIVER_CONNECTING};
    struct store_wal_end end;
    if (!store_inventory(call->store, INVENTORY_LISTED, &inventory, err) ||
        !store_wal_end(call->store, &end, err))
        return false;
    if (receiver)
        receiver_status(receiver, &live);
    const struct loss *own = find_lost_range(&inventory, true);
    const struct loss *earlier = find_lost_range(&inventory, false);

    if (status->ring_given_up)
        return choose(skip, (struct skip){SKIP_LOST_RING, end.timeline, end.end});
    if (own && !receiver)
        return choose(
            skip, (struct skip){SKIP_LOST_RANGE, own->timeline, own->from, own->to, own->filled});
    if (status->salvaged)
        return choose(skip, (struct skip){SKIP_BAD_SECTORS, status->ring.timeline, status->ring.end,
                                          .nothing = !status->cut_short});
    /* A stream is about to settle the doubt, and a known gap comes first. */
    if (status->control.end_in_doubt && !own && live.state != RECEIVER_GAP &&
        live.state != RECEIVER_STREAMING)
        return choose(skip, (struct skip){SKIP_END_IN_DOUBT, end.timeline, end.end});
    if (receiver && ask_receiver(receiver, dry_run, skip, err))
        return true;
    if (receiver && err->kind != ERROR_ABSENT)
        return false;
    if (earlier)
        return choose(skip, (struct skip){SKIP_EARLIER_TIMELINE, earlier->timeline, earlier->from,
                                          earlier->to, earlier->filled});
    FOR_EACH (loss, &inventory.losses) {
        if (loss->kind == LOSS_ABANDONED)
            return choose(skip,
                          (struct skip){SKIP_ABANDONED, loss->timeline, loss->from, loss->to});
    }
    if (call->daemon)
        return !receiver && fail_as(err, ERROR_ABSENT, "with stream = off, no gap holds pmwal up");
    /* An earlier run has given the ring up, and may have been interrupted before it said so. */
    if (status->control.ring_copies == 0 && status->control.owner.generation > 0)
        return choose(skip, (struct skip){SKIP_LOST_RING, end.timeline, end.end});
    fail_as(err, ERROR_ABSENT, "the ring is neither lost nor damaged");
    return with_hint(err, "To skip WAL that the primary has removed, start the daemon first.");
}

static bool give_up(const struct call *call, const struct skip *skip, struct error *err)
{
    if (skip->kind == SKIP_EARLIER_TIMELINE)
        return store_give_up_lost_range(call->store, skip->timeline, err);
    if (skip->kind == SKIP_ABANDONED)
        return store_accept_abandoned(call->store, skip->timeline, err);
    if (skip->kind == SKIP_LOST_RANGE && !call_receiver(call) &&
        !store_skip_gap(call->store, 0, 0, err))
        return false;
    return store_trust_end(call->store, err);
}

static void describe_cost(const struct skip *skip, bool in_doubt, char *text, size_t size)
{
    bool later = in_doubt && skip->kind != SKIP_EARLIER_TIMELINE && skip->kind != SKIP_ABANDONED;
    if (skip->nothing && !later)
        snprintf(text, size, "no WAL");
    else if (skip->to == 0)
        snprintf(text, size, "any commits of timeline %u after " LSN_FORMAT, skip->timeline,
                 LSN_ARGS(skip->from));
    else
        snprintf(text, size, "the WAL of timeline %u from " LSN_FORMAT " to " LSN_FORMAT "%s",
                 skip->timeline, LSN_ARGS(skip->from), LSN_ARGS(skip->to),
                 later ? ", and whatever an unsafe shutdown took after that" : "");
}

bool handle_skip_gap(const struct call *call, struct error *err)
{
    bool dry_run = call->request->kind_case == PMWAL__REQUEST__KIND_SKIP_GAP_DRY_RUN;
    struct store_status status;
    struct skip skip;
    char cost[256];
    if (!store_status(call->store, &status, err) ||
        !find_skip(call, &status, dry_run, &skip, err) || (!dry_run && !give_up(call, &skip, err)))
        return false;
    describe_cost(&skip, status.control.end_in_doubt, cost, sizeof(cost));
    if (call->daemon && !dry_run) {
        log_message(LEVEL_WARNING, "skip-gap gave up %s: %s", cost, kinds[skip.kind].situation);
        device_watch_wake(call->daemon->device_watch);
    }
    Pmwal__Gap gap = PMWAL__GAP__INIT;
    gap.from_lsn = skip.from;
    gap.to_lsn = skip.to;
    gap.mended = skip.kind == SKIP_BAD_SECTORS && skip.nothing;
    gap.end_accepted =
        skip.kind == SKIP_END_IN_DOUBT || (skip.kind == SKIP_BAD_SECTORS && !skip.nothing);
    gap.kind = (char *)kinds[skip.kind].name;
    gap.timeline = skip.timeline;
    gap.situation = (char *)kinds[skip.kind].situation;
    gap.gives_up = cost;
    gap.dry_run = dry_run;
    gap.filled = skip.nothing && skip.to != 0;
    return call_reply(call, REPLY(GAP, gap, &gap), err);
}
