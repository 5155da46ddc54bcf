#include "unit/receiver_model.h"

static const char wal[4 * MIB];
struct model model;
struct receiver_fsm fsm;
struct facts facts;
const struct action *const action = &fsm.action;

struct last_record record_before(lsn_t lsn)
{
    lsn_t end = lsn - (lsn + RECORD * MIB - START) % RECORD;
    return (struct last_record){end, end - RECORD, end};
}

void set_history(struct wal_history *history, uint32_t timeline, const char *text)
{
    struct error err;
    wal_history_free(history);
    assert_succeeds(wal_history_parse(timeline, text, strlen(text), history, &err));
}

int tear_down(void **state)
{
    (void)state;
    wal_history_free(&facts.history);
    wal_history_free(&facts.server.history);
    return 0;
}

int set_up(void **state)
{
    struct cluster_identity cluster = {1, MIB, 8192};
    tear_down(state);
    memset(&model, 0, sizeof(model));
    fsm = (struct receiver_fsm){0};
    facts = (struct facts){
        .now = NS_PER_S,
        .ring = {RING_ACTIVE, record_before(START), START, 4 * MIB, 4 * MIB, {0}},
        .settings = {10 * NS_PER_S, 30 * NS_PER_S, 60 * NS_PER_S, UINT64_MAX, false},
        .server = {.cluster = cluster, .end = START, .name = "p"},
        .store.cluster = cluster,
    };
    set_history(&facts.history, 1, "");
    set_history(&facts.server.history, 1, "");
    receiver_step(&fsm, EVENT_DONE, &facts);
    return 0;
}

static void place_ring(lsn_t lsn)
{
    facts.ring.last = record_before(lsn);
    facts.ring.position = model.appended = lsn;
}

static enum event receive(void)
{
    size_t size = model.offered;
    if (size == 0 && !model.keepalive)
        return EVENT_NOTHING;
    model.keepalive = false;
    lsn_t end = facts.server.run != 0 ? model.flushed : model.sent + size + model.more_coming;
    facts.message =
        (struct sent_message){.start = model.sent, .server_end = end, .wal = wal, .size = size};
    facts.message.wants_reply = model.wants_reply;
    model.sent += size;
    model.offered = 0;
    return EVENT_DONE;
}

static enum event fetch(void)
{
    static char theirs[sizeof(wal)];
    static size_t changed;
    lsn_t differs_at = model.overlap_differs ? action->lsn : model.differs_at;
    theirs[changed] = 0;
    if (differs_at >= action->lsn && differs_at < action->lsn + action->size)
        theirs[changed = differs_at - action->lsn] = 1;
    facts.fetched = (struct bytes){theirs, action->size};
    return action->lsn < model.oldest ? EVENT_WAL_REMOVED : model.overlap;
}

static void raise_flushed(lsn_t lsn)
{
    if (facts.ring.flushed.run != 0)
        facts.ring.flushed.lsn = max_u64(facts.ring.flushed.lsn, lsn);
}

enum event perform(void)
{
    switch (action->type) {
    case ACTION_READ_END:
        facts.end = (struct store_end){1, facts.ring.last, facts.ring.last.end,
                                       facts.store.lost_end, facts.ring.flushed};
        break;
    case ACTION_READ_WAL:
        facts.stored = (struct bytes){(char *)wal, action->size};
        break;
    case ACTION_FETCH_WAL:
        return fetch();
    case ACTION_FIND_PADDING:
        facts.lsn =
            align_down(model.padding, MIB) == action->lsn ? model.padding : action->lsn + MIB;
        break;
    case ACTION_TAKE_BACK:
        place_ring(record_before(action->lsn).end);
        facts.store.lost_end = action->end;
        raise_flushed(facts.ring.last.end);
        break;
    case ACTION_RELEASE_TAIL:
        raise_flushed(action->lsn);
        break;
    case ACTION_BEGIN_RUN:
        facts.ring.flushed = (struct flush_point){facts.server.run, action->lsn};
        break;
    case ACTION_RECORD_END:
        raise_flushed(action->lsn);
        model.records++;
        break;
    case ACTION_FETCH_NEXT_HEADER:
        return EVENT_WAL_REMOVED;
    case ACTION_PLACE_RING:
        /* A lost range goes with the ring, as far as the server's history has it. */
        assert_int_equal(action->end,
                         min_u64(facts.end.lost_end, facts.server.history.branches[0].end));
        place_ring(action->lsn);
        facts.ring.flushed = (struct flush_point){0};
        break;
    case ACTION_START_COPY:
        model.sent = action->lsn;
        break;
    case ACTION_RECEIVE:
        return receive();
    case ACTION_APPEND:
        assert_true(action->size <= facts.ring.room);
        facts.ring.position = model.appended += action->size;
        facts.ring.room -= action->size;
        break;
    case ACTION_COMMIT:
        facts.ring.last = record_before(model.appended);
        model.barriers++;
        break;
    case ACTION_REPLY:
        model.replied = action->lsn;
        model.keep_from = action->keep_from;
        model.replies++;
        break;
    case ACTION_BEGIN_BACKLOG:
        facts.backlog.position = align_down(facts.ring.position, MIB);
        facts.backlog.archived = 0;
        break;
    case ACTION_ADD_TO_BACKLOG:
        assert_true(facts.backlog.position % MIB + action->size <= MIB);
        facts.backlog.position += action->size;
        if (facts.backlog.position % MIB == 0 && facts.backlog.position > facts.ring.position + MIB)
            facts.backlog.archived = facts.backlog.position - MIB;
        break;
    case ACTION_MOVE_RING:
    case ACTION_END_BACKLOG:
        place_ring(max_u64(facts.backlog.archived, facts.ring.position));
        break;
    case ACTION_HAND_OVER:
        place_ring(facts.backlog.position);
        break;
    case ACTION_SKIP_ARCHIVED:
        return EVENT_NOTHING;
    case ACTION_FENCE:
        facts.store.fenced_timeline = 1;
        break;
    default:
        break;
    }
    return EVENT_DONE;
}

void tell(enum event event)
{
    receiver_step(&fsm, event, &facts);
}

void run_until(enum action_type type)
{
    while (action->type != type) {
        assert_true(action->type != ACTION_WAIT && action->type != ACTION_SLEEP);
        tell(perform());
    }
}

void send_wal(size_t size)
{
    assert_int_equal(action->type, ACTION_WAIT);
    model.offered = size;
    tell(EVENT_DONE);
    run_until(ACTION_WAIT);
}

void assert_blocks(enum receiver_state reason, const char *text)
{
    run_until(ACTION_SLEEP);
    assert_int_equal(fsm.state, STATE_BLOCKED);
    assert_int_equal(fsm.shown, reason);
    assert_non_null(strstr(fsm.err.message, text));
}
