/* The steps that concern the receiver and the drainer. They choose what arrives and when; what is
 * done about it is for lib/receiver to say. */
#include "crash/shell.h"
#include "crash/story.h"

/* Longer than a batch waits for more WAL. */
#define BATCH_TIMEOUT (10 * NS_PER_MS)

static struct primary *const primary = &story.primary;
static struct ledger *const ledger = &story.ledger;
static struct error *const err = &story.err;

void replace_unsent_wal(void)
{
    struct timeline *timeline = &primary->timeline[story.timeline];
    lsn_t lsn = shell.sent;
    const struct last_record *last = timeline_record_ending(timeline, lsn);
    if (machine->halted || primary->direct || story.timeline != primary->current || !last ||
        last->end != lsn || lsn <= timeline->begin || lsn < story.pushed || ledger->damaged)
        return;
    narrate("  the primary writes other WAL from " LSN_FORMAT, LSN_ARGS(lsn));
    timeline_roll_back(timeline, *last);
}

/* Does what an operator or the drainer would about the reason why the receiver is blocked. */
static bool unblock(void)
{
    narrate("  %s: %s", receiver_state_names[shell.fsm.reason], err->message);
    if (machine->faulted)
        return false;
    if (shell.fsm.reason == RECEIVER_GAP)
        return shell_command(EVENT_SKIP_GAP);
    if (shell.fsm.reason == RECEIVER_FENCED)
        return store_record(story.store, fenced_timeline, (uint32_t){0}, err);
    if (shell.fsm.reason == RECEIVER_STALLED)
        return shell.facts.ring.room == 0 && step_drain();
    return shell.fsm.reason == RECEIVER_CONNECTING;
}

bool connect_to_primary(void)
{
    for (int tries = 0; tries < 20; tries++) {
        if (shell_command(EVENT_FOLLOW) && shell_run()) {
            story.skipping &= machine->halted;
            return true;
        }
        if (!unblock())
            return false;
    }
    return false;
}

/* A timeline may end meanwhile, and the next handshake may block. */
static bool wake(int64_t elapsed, uint64_t size)
{
    return shell_wake(elapsed, size) || (unblock() && connect_to_primary());
}

static bool send_wal(uint64_t size)
{
    return wake(0, size);
}

static bool commit(void)
{
    return wake(BATCH_TIMEOUT, 0);
}

bool send_keepalive(void)
{
    shell.keepalive = true;
    return wake(0, 0);
}

bool append_one_record(void)
{
    const struct timeline *timeline = &primary->timeline[story.timeline];
    if (shell_unsent() == 0 && story.timeline == primary->current)
        primary_write(primary);
    for (size_t i = 0; i < timeline->record_count; i++) {
        if (timeline->records[i].end > shell.sent)
            return send_wal(min_u64(shell_unsent(), timeline->records[i].end - shell.sent));
    }
    return true;
}

bool commit_one_record(void)
{
    return append_one_record() && commit();
}

bool step_connect(void)
{
    if (!connect_to_primary())
        return false;
    if (draw(4) != 0)
        replace_unsent_wal();
    /* If anything stale lies after the first new record, it now looks like the next one. */
    return draw(4) == 0 || commit_one_record();
}

/* Whole records arrive, and before their barrier the connection, the process or the power goes. */
bool step_break_off(void)
{
    uint64_t how = draw(4);
    for (uint64_t records = 2 + draw(3); records > 0; records--) {
        if (!append_one_record())
            return false;
    }
    story.ring = NULL;
    if (how > 0 && !machine->halted) {
        machine->halted = true;
        story.power_failed = how > 1;
    }
    return true;
}

bool step_stream(void)
{
    if (ring_needs_recovery(store_ring_phase(story.store))) {
        story.ring = NULL;
        return true;
    }
    for (uint64_t records = shell_unsent() == 0 ? 1 + draw(5) : 0; records > 0; records--)
        primary_write(primary);
    for (uint64_t messages = 1 + draw(3); messages > 0; messages--) {
        if (!send_wal(draw(2) ? min_u64(shell_unsent(), 3 * MIB / 2) : draw(shell_unsent() + 1)))
            return false;
    }
    bool full = shell.facts.ring.room == 0;
    /* After a second, the receiver records the ring's end. */
    return (draw(6) == 0 || wake(draw(4) == 0 ? NS_PER_S : BATCH_TIMEOUT, 0)) &&
           (!full || step_drain());
}

bool step_take_backlog(void)
{
    if (ledger->damaged)
        return true;
    if (!connect_to_primary())
        return false;
    for (int records = 0;
         story.timeline == primary->current && shell_unsent() < 3 * MIB && records < 40; records++)
        primary_write(primary);
    shell.small_ring = true;
    bool connected = connect_to_primary();
    shell.small_ring = false;
    return connected;
}

bool step_drain(void)
{
    bool progress = true;
    for (uint64_t rounds = 1 + draw(3); progress && rounds > 0; rounds--) {
        if (!store_drain(story.store, &progress, err))
            return ledger->damaged && err->kind == ERROR_DAMAGE;
    }
    return true;
}

bool step_retire(void)
{
    ledger->retired = is_heard(shell_command(EVENT_RETIRE));
    return ledger->retired;
}

bool stream_everything(void)
{
    if (!connect_to_primary())
        return false;
    for (int rounds = 0; rounds < 200; rounds++) {
        bool progress;
        if (!send_wal(shell_unsent()) || !commit())
            return false;
        primary_flush(primary, UINT64_MAX);
        if (!send_keepalive() || !store_drain(story.store, &progress, err))
            return false;
        if (!progress && story.timeline == primary->current &&
            min_u64(shell.facts.ring.last.end, flushed_limit(shell.facts.ring.flushed)) ==
                primary_end_of(primary, story.timeline))
            return true;
    }
    return fail(err, "the receiver does not catch up with the primary");
}
