/* The steps of the receiver and the drainer, which call the store as daemon/receive does. */
#include "crash/story.h"
#include "store/backlog.h"
#include "store/internal.h"
#include "store/writer.h"

static struct primary *const primary = &story.primary;
static struct ledger *const ledger = &story.ledger;
static struct error *const err = &story.err;

static bool put_histories(void)
{
    size_t count;
    if (ledger->foreign == PRESENT)
        ledger->foreign = MAYBE;
    if (!is_heard(store_set_aside_foreign(story.store, primary->current, &count, err)))
        return false;
    if (count > 0)
        ledger->foreign = ABSENT;
    for (uint32_t id = 2; id <= primary->current; id++) {
        const char *text = primary->timeline[id].history;
        if (!is_heard(store_put_history(story.store, id, text, strlen(text), err)))
            return false;
        ledger_promise_history(ledger, id);
    }
    return true;
}

static bool resume(struct ring *ring)
{
    struct store_end end;
    if (!store_end(story.store, &end, err))
        return false;
    lsn_t switchpoint =
        end.timeline == primary->current ? UINT64_MAX : primary->timeline[end.timeline + 1].begin;
    lsn_t lsn = end.timeline == 0 ? primary->oldest : min_u64(end.resume, switchpoint);
    if (end.timeline == 0)
        ledger->whole_from = primary->oldest;
    story.timeline = primary_file_timeline(primary, lsn);
    narrate("  from " LSN_FORMAT " on timeline %u to " LSN_FORMAT " on %u", LSN_ARGS(end.resume),
            end.timeline, LSN_ARGS(lsn), story.timeline);
    return store_resume(story.store, story.timeline, lsn, min_u64(switchpoint, end.lost_end),
                        err) &&
           ring_decoder(ring).position <= lsn;
}

/* The primary has removed what the store needs next. */
static bool bridge_gap(void)
{
    AUTO_HISTORY struct wal_history history = {0};
    bool moved;
    if (!store_history(story.store, primary->current, &history, err) ||
        !store_skip_archived(story.store, &history, &moved, err))
        return false;
    narrate(moved ? "  pushed segments fill in" : "  skip-gap");
    if (moved)
        return true;
    story.skipping = true;
    ledger->whole_from = primary->oldest;
    return store_skip_gap(story.store, primary_file_timeline(primary, primary->oldest),
                          primary->oldest, err);
}

static void acknowledge(struct ring *ring)
{
    lsn_t end = ring_last_record(ring).end;
    if (machine->halted)
        return;
    if (end > ring_decoder(ring).position)
        violation("the ring's end " LSN_FORMAT " is beyond what was sent", LSN_ARGS(end));
    /* Inside a record whose start it never saw, the ring knows no end, and none is acknowledged. */
    if (ring_last_record(ring).record_start != 0 || end >= ring_view(ring).base.position)
        ledger_acknowledge(ledger, story.timeline, end);
    if (end >= ledger->damaged)
        ledger->damaged = 0;
}

void replace_unsent_wal(struct ring *ring)
{
    struct timeline *timeline = &primary->timeline[story.timeline];
    lsn_t lsn = ring_decoder(ring).position;
    const struct last_record *last = timeline_record_ending(timeline, lsn);
    if (machine->halted || story.timeline != primary->current || !last || last->end != lsn ||
        lsn <= timeline->begin || lsn < story.pushed || ledger->damaged)
        return;
    narrate("  the primary writes other WAL from " LSN_FORMAT, LSN_ARGS(lsn));
    timeline_roll_back(timeline, *last);
}

bool connect_to_primary(void)
{
    if (!store_attach(story.store, &primary->timeline[1].writer.cluster, err))
        return false;
    struct ring *ring = story.store->ring;
    if (!put_histories() || !resume(ring))
        return false;
    while (ring_decoder(ring).position < primary->oldest) {
        if (!bridge_gap() || !resume(ring))
            return false;
    }
    story.skipping &= machine->halted;
    story.ring = ring;
    acknowledge(ring);
    return true;
}

static uint64_t unsent(void)
{
    lsn_t end = primary_end_of(primary, story.timeline);
    return end - min_u64(end, ring_decoder(story.ring).position);
}

static bool append(uint64_t size)
{
    lsn_t lsn = ring_decoder(story.ring).position;
    size = min_u64(size, ring_room(story.ring));
    narrate("  append " LSN_FORMAT " to " LSN_FORMAT, LSN_ARGS(lsn), LSN_ARGS(lsn + size));
    return size == 0 ||
           ring_append(story.ring, wal_writer_at(&primary->timeline[story.timeline].writer, lsn),
                       size, err);
}

static bool commit(void)
{
    if (!ring_commit(story.ring, err))
        return false;
    narrate("  commit to " LSN_FORMAT, LSN_ARGS(ring_last_record(story.ring).end));
    acknowledge(story.ring);
    return true;
}

bool append_one_record(void)
{
    const struct timeline *timeline = &primary->timeline[story.timeline];
    lsn_t lsn = ring_decoder(story.ring).position;
    if (unsent() == 0 && story.timeline == primary->current)
        primary_write(primary);
    for (size_t i = 0; i < timeline->record_count; i++) {
        if (timeline->records[i].end > lsn)
            return append(min_u64(unsent(), timeline->records[i].end - lsn));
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
        replace_unsent_wal(story.ring);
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
    if (ring_needs_recovery(store_ring_phase(story.store)) ||
        (unsent() == 0 && story.timeline != primary->current)) {
        story.ring = NULL;
        return true;
    }
    for (uint64_t records = unsent() == 0 ? 1 + draw(5) : 0; records > 0; records--)
        primary_write(primary);
    for (uint64_t messages = 1 + draw(3); messages > 0; messages--) {
        if (!append(draw(2) ? min_u64(unsent(), 3 * MIB / 2) : draw(unsent() + 1)))
            return false;
    }
    bool full = ring_room(story.ring) == 0;
    return ((!full && draw(6) == 0) || commit()) &&
           (draw(4) != 0 || ring_record(story.ring, err)) && (!full || step_drain());
}

static bool add_segments(struct backlog *backlog)
{
    const struct wal_writer *writer = &primary->timeline[story.timeline].writer;
    while (backlog->decoder.position + MIB <= primary_end_of(primary, story.timeline)) {
        struct byte_span span = {(const char *)wal_writer_at(writer, backlog->decoder.position)};
        narrate("  the segment at " LSN_FORMAT, LSN_ARGS(backlog->decoder.position));
        story.pushed = max_u64(story.pushed, backlog->decoder.position + MIB);
        if (!backlog_add(backlog, &(struct byte_source){span_read, &span, MIB}, err))
            return !machine->faulted && strstr(err->message, "longer than a segment");
        if (draw(4) == 0 && !backlog_move_ring(backlog, err))
            return false;
        acknowledge(story.ring);
    }
    return true;
}

bool step_take_backlog(void)
{
    if (ledger->damaged)
        return true;
    if (!connect_to_primary())
        return false;
    for (int records = 0; story.timeline == primary->current && unsent() < 3 * MIB && records < 40;
         records++)
        primary_write(primary);
    AUTO_BACKLOG struct backlog backlog = {0};
    if (!backlog_begin(story.store, &backlog, err) || !add_segments(&backlog) ||
        !(backlog.archived != 0 && draw(2) ? backlog_hand_over : backlog_move_ring)(&backlog, err))
        return false;
    acknowledge(story.ring);
    return true;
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

bool stream_everything(void)
{
    for (int rounds = 0; rounds < 200; rounds++) {
        bool progress;
        if (((!story.ring || unsent() == 0) && !connect_to_primary()) || !append(unsent()) ||
            !commit() || !store_drain(story.store, &progress, err))
            return false;
        if (!progress && story.timeline == primary->current &&
            ring_last_record(story.ring).end == primary_end_of(primary, story.timeline))
            return true;
    }
    return fail(err, "the receiver does not catch up with the primary");
}
