#include "crash/shell.h"

#include "crash/story.h"
#include "store/internal.h"
#include "walreceiver/store_actions.h"

/* The most that the primary sends beyond what it has flushed. */
#define LEAD MIB
#define NEVER (1000000 * NS_PER_S)

struct shell shell;
static struct facts *const facts = &shell.facts;
static struct primary *const primary = &story.primary;
static struct ledger *const ledger = &story.ledger;

void shell_reset(void)
{
    facts_free(facts);
    shell = (struct shell){.facts.settings = {.stall_timeout = NEVER,
                                              .primary_timeout = NEVER,
                                              .end_position = UINT64_MAX}};
}

uint64_t shell_unsent(void)
{
    lsn_t end = primary_end_of(primary, story.timeline);
    return end - min_u64(end, shell.sent);
}

static const struct timeline *server_timeline(uint32_t id)
{
    return shell.impostor && id == primary->current ? shell.impostor : &primary->timeline[id];
}

static const char *wal_at(uint32_t timeline, lsn_t lsn)
{
    return (const char *)wal_writer_at(&server_timeline(timeline)->writer, lsn);
}

static enum event send_bytes(const char *data, size_t size)
{
    UNWATCHED;
    if (!bytes_allocate(&facts->fetched, size, &facts->err))
        abort();
    memcpy(facts->fetched.data, data, size);
    return EVENT_DONE;
}

static enum event identify(void)
{
    UNWATCHED;
    const char *text = primary->timeline[primary->current].history;
    const struct timeline *newest = server_timeline(primary->current);
    if (!shell.impostor)
        primary_flush(primary, UINT64_MAX);
    server_facts_free(&facts->server);
    /* step_amend counts up in the version's field, and a handshake must not set it back. */
    facts->server = (struct server_facts){.cluster = primary->timeline[1].writer.cluster,
                                          .end = newest->writer.end,
                                          .run = primary->direct ? newest->run : 0,
                                          .name = "the primary",
                                          .version = ledger->control_word};
    if (!wal_history_parse(primary->current, text, strlen(text), &facts->server.history,
                           &facts->err))
        abort();
    return EVENT_DONE;
}

/* What a message that ends here gives as the server's end. */
static lsn_t flush_for(lsn_t end)
{
    struct timeline *timeline = &primary->timeline[primary->current];
    if (facts->server.run == 0) {
        primary_flush(primary, end);
        return UINT64_MAX;
    }
    if (end > timeline->flushed + LEAD)
        primary_flush(primary, end - LEAD);
    if (!story.script && draw(4) == 0)
        primary_flush(primary, timeline_pick_end(timeline, timeline->flushed, &story.seed));
    if (end > timeline->flushed)
        story.tail_timeline = story.timeline;
    return timeline->flushed;
}

static enum event receive(void)
{
    lsn_t lsn = shell.sent;
    if (shell.offered == 0 && shell.keepalive) {
        shell.keepalive = false;
        facts->message = (struct sent_message){.server_end = flush_for(lsn)};
        return EVENT_DONE;
    }
    if (shell.offered == 0)
        return shell_unsent() == 0 && story.timeline != primary->current ? EVENT_COPY_ENDED
                                                                         : EVENT_NOTHING;
    facts->message = (struct sent_message){.start = lsn,
                                           .server_end = flush_for(lsn + shell.offered),
                                           .wal = wal_at(story.timeline, lsn),
                                           .size = shell.offered};
    narrate("  WAL from " LSN_FORMAT " to " LSN_FORMAT ", flushed to " LSN_FORMAT, LSN_ARGS(lsn),
            LSN_ARGS(lsn + shell.offered), LSN_ARGS(primary->timeline[story.timeline].flushed));
    shell.sent += shell.offered;
    shell.offered = 0;
    return EVENT_DONE;
}

/* The primary believes it. Every later cut checks that the store has this WAL. */
static void hear_reply(lsn_t flush, lsn_t keep_from)
{
    const struct last_record *record =
        timeline_record_ending(&primary->timeline[story.timeline], flush);
    if (machine->halted)
        return;
    if (facts->ring.last.end > facts->ring.position)
        violation("the ring's end " LSN_FORMAT " is beyond what was sent",
                  LSN_ARGS(facts->ring.last.end));
    if (flush == 0)
        return;
    narrate("  acknowledged " LSN_FORMAT, LSN_ARGS(flush));
    if (!record || record->end != flush || flush > primary_end_of(primary, story.timeline))
        violation(LSN_FORMAT " is acknowledged, but none of the primary's records ends there",
                  LSN_ARGS(flush));
    if (flush < ledger->damaged)
        violation(LSN_FORMAT " is acknowledged, while WAL after it is damaged", LSN_ARGS(flush));
    ledger->damaged = 0;
    ledger_acknowledge(ledger, story.timeline, flush);
    /* The slot lets go of what comes before, so no later handshake can compare it. */
    ledger->final[story.timeline] = max_u64(ledger->final[story.timeline], keep_from);
}

/* While catching up, the receiver is sent WAL whenever it waits, or loses its connection. */
static enum event send_backlog(void)
{
    shell.offered = min_u64(shell_unsent(), 1 + draw(3 * MIB / 2));
    if (draw(12) != 0)
        return EVENT_DONE;
    fail(&facts->err, "the connection is lost");
    return EVENT_SERVER_FAILED;
}

static enum event perform_on_primary(const struct action *action)
{
    bool reads_wal = action->type == ACTION_FETCH_WAL || action->type == ACTION_FETCH_NEXT_HEADER ||
                     action->type == ACTION_FETCH_SEGMENT || action->type == ACTION_START_COPY;
    if (reads_wal && action->lsn < primary->oldest) {
        fail(&facts->err, "the primary has removed that WAL");
        return EVENT_WAL_REMOVED;
    }
    switch (action->type) {
    case ACTION_IDENTIFY:
        return identify();
    case ACTION_FETCH_HISTORY:
        return send_bytes(primary->timeline[action->timeline].history,
                          strlen(primary->timeline[action->timeline].history));
    case ACTION_FETCH_WAL:
    case ACTION_FETCH_NEXT_HEADER:
        return send_bytes(wal_at(action->timeline, action->lsn), action->size);
    case ACTION_PREPARE_SLOT:
    case ACTION_FIND_OLDEST:
        facts->lsn = primary->oldest;
        return EVENT_DONE;
    case ACTION_START_COPY:
        narrate("  timeline %u from " LSN_FORMAT "%s", action->timeline, LSN_ARGS(action->lsn),
                shell.fsm.state == STATE_CATCH_UP ? ", as a backlog" : "");
        story.timeline = action->timeline;
        shell.sent = action->lsn;
        shell.offered = 0;
        return EVENT_DONE;
    case ACTION_RECEIVE:
        return receive();
    case ACTION_REPLY:
        hear_reply(action->lsn, action->keep_from);
        return EVENT_DONE;
    case ACTION_WAIT:
        return send_backlog();
    case ACTION_FETCH_SEGMENT:
    case ACTION_FIND_HOLE:
    case ACTION_EXIT:
        violation("the receiver has no reason to ask for action %d", action->type);
    default:
        return EVENT_DONE;
    }
}

/* What the store may lose, or come to hold, from the moment that the action begins. */
static void expect(const struct action *action)
{
    uint32_t timeline = facts->end.timeline;
    if (shell.impostor && (action->type == ACTION_TAKE_BACK ||
                           action->type == ACTION_RELEASE_TAIL || action->type == ACTION_ATTACH))
        violation("a primary that was rolled back is believed");
    if (action->type == ACTION_TAKE_BACK && !machine->halted) {
        narrate("  takes back from " LSN_FORMAT ", with a lost range to " LSN_FORMAT,
                LSN_ARGS(action->lsn), LSN_ARGS(action->end));
        ledger_allow_take_back(ledger, timeline, action->lsn, action->end);
    }
    if (action->type == ACTION_PLACE_RING && shell.fsm.handshake.plan.abandoned_from != 0)
        ledger->released[timeline] = ledger->stale[timeline].abandoned = true;
    for (uint32_t id = 1; action->type == ACTION_RETIRE && id <= primary->current; id++)
        ledger->released[id] = true;
    if (action->type == ACTION_SKIP_GAP)
        ledger->damaged = min_u64(ledger->damaged, action->lsn);
    if (action->type == ACTION_SET_ASIDE_FOREIGN && ledger->foreign == PRESENT)
        ledger->foreign = MAYBE;
    if (action->type == ACTION_ADD_TO_BACKLOG)
        story.pushed = max_u64(story.pushed, align_down(facts->backlog.position, MIB) + MIB);
    if (action->type == ACTION_SKIP_GAP)
        story.skipping = true;
    if (action->type == ACTION_SKIP_GAP ||
        (action->type == ACTION_PLACE_RING && facts->end.timeline == 0))
        ledger->whole_from = primary->oldest;
}

/* After a handshake, the store has no WAL but the primary's and what is abandoned. */
static void note_handshake(void)
{
    /* A take-back that failed before its cut may have become needless, through pushes. */
    struct stale *stale = &ledger->stale[facts->end.timeline];
    if (stale->kept != 0 && facts->end.last.end >= stale->cut_to)
        stale->cut_from = stale->cut_to = 0;
    for (uint32_t id = 1; id <= primary->current; id++) {
        if (!ledger->stale[id].abandoned)
            ledger->stale[id].kept = 0;
    }
    story.tail_timeline = 0;
    story.tail_removed = story.met_impostor = false;
}

/* What the store has promised by finishing it. */
static void note_success(const struct action *action)
{
    struct ring_view ring =
        story.store->ring ? ring_view(story.store->ring) : (struct ring_view){0};
    lsn_t *final = &ledger->final[ring.timeline];
    *final = max_u64(*final, min_u64(flushed_limit(ring.flushed), ring.end));
    story.take_backs += action->type == ACTION_TAKE_BACK;
    if (action->type == ACTION_PLACE_RING)
        note_handshake();
    if (action->type == ACTION_SET_ASIDE_FOREIGN && facts->set_aside > 0)
        ledger->foreign = ABSENT;
    if (action->type == ACTION_PUT_HISTORY)
        ledger_promise_history(ledger, action->timeline);
    if (action->type == ACTION_PLACE_RING && facts->ring.position > action->lsn)
        violation("the ring resumes after " LSN_FORMAT, LSN_ARGS(action->lsn));
}

/* The receiver gets over some failures, which must not hide one that no fault has caused. */
static bool may_fail(const struct action *action)
{
    if (action->type == ACTION_READ_WAL)
        return facts->err.kind == ERROR_ABSENT ||
               (facts->err.kind == ERROR_DAMAGE && ledger->damaged);
    return action->type == ACTION_ADD_TO_BACKLOG &&
           strstr(facts->err.message, "longer than a segment");
}

static enum event perform(const struct action *action)
{
    if (!action_is_on_store(action->type) && action->type != ACTION_DISCONNECT)
        return perform_on_primary(action);
    expect(action);
    enum event event = perform_on_store(story.store, &shell.backlog, action, facts);
    if (is_heard(event == EVENT_DONE))
        note_success(action);
    if (event == EVENT_STORE_FAILED && !machine->faulted && !may_fail(action))
        violation("%s", facts->err.message);
    if (shell.small_ring)
        facts->ring.capacity =
            shell.fsm.state == STATE_CATCH_UP && draw(4) == 0 ? MIB / 4 : 2 * MIB;
    return event;
}

bool shell_run(void)
{
    const struct action *action = &shell.fsm.action;
    while (action->type != ACTION_SLEEP && action->type != ACTION_ANSWER &&
           (action->type != ACTION_WAIT || shell.fsm.state == STATE_CATCH_UP))
        receiver_step(&shell.fsm, perform(action), facts);
    story.ring = action->type == ACTION_WAIT ? story.store->ring : NULL;
    story.err = shell.fsm.err;
    return action->type == ACTION_WAIT || (action->type == ACTION_ANSWER && action->success);
}

bool shell_command(enum event command)
{
    receiver_step(&shell.fsm, command, facts);
    bool succeeded = shell_run();
    receiver_step(&shell.fsm, EVENT_DONE, facts);
    return succeeded;
}

bool shell_wake(int64_t elapsed, uint64_t size)
{
    facts->now += elapsed;
    shell.offered = size;
    observe_ring(story.store, &facts->ring);
    receiver_step(&shell.fsm, EVENT_DONE, facts);
    return shell_run();
}
