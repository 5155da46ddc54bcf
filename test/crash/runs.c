/* The steps of a primary that sends WAL before it has flushed it. */
#include "crash/shell.h"
#include "crash/story.h"

static struct primary *const primary = &story.primary;
static struct ledger *const ledger = &story.ledger;

bool step_flush(void)
{
    struct timeline *timeline = &primary->timeline[primary->current];
    primary_flush(primary, timeline_pick_end(timeline, timeline->flushed, &story.seed));
    narrate("  up to " LSN_FORMAT, LSN_ARGS(timeline->flushed));
    return !story.ring || send_keepalive();
}

/* With completion, it first takes from the store all that was acknowledged. */
void crash_primary(bool completes)
{
    uint32_t id = primary->current;
    const struct timeline *timeline = &primary->timeline[id];
    lsn_t least = timeline->flushed;
    if (completes && ledger->acked_timeline == id && ledger->stale[id].kept == 0)
        least = max_u64(least, ledger->acked);
    lsn_t kept = timeline_pick_end(timeline, least, &story.seed);
    for (int tries = story.script ? 50 : 2; tries > 0; tries--)
        kept = min_u64(kept, timeline_pick_end(timeline, least, &story.seed));
    narrate("  it had flushed " LSN_FORMAT ", and keeps " LSN_FORMAT " of " LSN_FORMAT "%s",
            LSN_ARGS(timeline->flushed), LSN_ARGS(kept), LSN_ARGS(timeline->writer.end),
            completes ? ", after completion" : "");
    ledger_note_crash(ledger, kept);
    primary_crash(primary, kept);
    story.ring = NULL;
}

/* While a divergence is recorded, no tail is taken back. */
bool step_crash_primary(void)
{
    if (story.met_impostor)
        return true;
    if (!story.ring && draw(2) && !connect_to_primary())
        return false;
    for (uint64_t records = story.ring ? 1 + draw(4) : 0; records > 0; records--) {
        if (!commit_one_record())
            return false;
    }
    for (uint64_t crashes = 1 + draw(4) / 3; crashes > 0; crashes--) {
        crash_primary(draw(3) == 0);
        for (uint64_t records = draw(2) * draw(6); records > 0; records--)
            primary_write(primary);
    }
    return true;
}

/* A copy of the primary from before the flush point. It may have crashed again since, and then its
 * run does not give it away. */
bool step_meet_impostor(void)
{
    static struct timeline impostor;
    const struct timeline *timeline = &primary->timeline[primary->current];
    const struct ring_facts *ring = &shell.facts.ring;
    if (!story.ring || story.timeline != primary->current || ledger->damaged || story.skipping)
        return true;
    lsn_t final = min_u64(flushed_limit(ring->flushed), ring->last.end);
    lsn_t after = max_u64(timeline->begin, max_u64(primary->oldest, ledger->whole_from));
    const struct last_record *last = timeline_pick(timeline, after, final - KIB, &story.seed);
    if (!last || ring->last.record_start <= after)
        return true;
    timeline_copy(timeline, &impostor);
    timeline_roll_back(&impostor, *last);
    for (lsn_t end = last->end + draw(2 * (ring->last.end - last->end));
         impostor.writer.end <= end;)
        timeline_write(&impostor, 50001);
    impostor.run = draw(2) ? last->end : impostor.writer.end;
    narrate("  from " LSN_FORMAT " to " LSN_FORMAT ", in run " LSN_FORMAT, LSN_ARGS(last->end),
            LSN_ARGS(impostor.writer.end), LSN_ARGS(impostor.run));
    story.met_impostor = true;
    shell.impostor = &impostor;
    bool streams = shell_command(EVENT_FOLLOW) && shell_run();
    shell.impostor = NULL;
    wal_writer_free(&impostor.writer);
    if (streams || (!machine->faulted && shell.fsm.reason != RECEIVER_REFUSED &&
                    shell.fsm.reason != RECEIVER_STALLED))
        violation("a primary that was rolled back is not refused: %s", story.err.message);
    story.impostors += shell.fsm.reason == RECEIVER_REFUSED;
    return connect_to_primary();
}

/* A failover that is called off. The primary has flushed its WAL meanwhile, unknown to pmwal. */
bool step_release(void)
{
    if (!story.ring || story.timeline != primary->current)
        return true;
    primary_flush(primary, UINT64_MAX);
    shell.facts.fence =
        (struct fence){.requested_timeline = story.timeline, .release_to = UINT64_MAX};
    if (!shell_command(EVENT_FENCE))
        return false;
    if (flushed_limit(shell.facts.fence.flushed) < shell.facts.ring.last.end && !machine->halted)
        violation("a fence has not released the tail");
    return true;
}
