/* The table of states, and the life of a connection: open it, give it up, try again. */
#include <assert.h>

#include "receiver/internal.h"

#define RETRY_MIN (25 * NS_PER_MS)
#define RETRY_MAX NS_PER_S
/* What only an operator can repair is tried less often, to spare the server's log. */
#define RETRY_MAX_REFUSED (5 * NS_PER_S)

const char *const receiver_state_names[] = {"connecting", "streaming", "stalled", "refused",
                                            "gap",        "fenced",    "retired"};

static state_step step_in_connect, step_in_blocked, step_in_finished;

#define TO(state) (1U << STATE_##state)

/* A failure or an admin command can also lead from any state to BLOCKED or PAUSED. */
static const struct {
    state_step *step;
    unsigned leads_to;
} states[STATE_COUNT] = {
    [STATE_CONNECT] = {step_in_connect, TO(IDENTIFY) | TO(FINISHED)},
    [STATE_IDENTIFY] = {step_in_identify, TO(TAKE_BACK) | TO(VERIFY) | TO(PREPARE)},
    [STATE_TAKE_BACK] = {step_in_take_back, TO(IDENTIFY) | TO(VERIFY)},
    [STATE_VERIFY] = {step_in_verify, TO(PREPARE)},
    [STATE_PREPARE] = {step_in_prepare, TO(CATCH_UP) | TO(STREAM)},
    [STATE_CATCH_UP] = {step_in_catch_up, TO(STREAM) | TO(FILL_GAP)},
    [STATE_STREAM] = {step_in_stream, TO(IDENTIFY) | TO(FILL_GAP) | TO(FINISHED)},
    [STATE_FILL_GAP] = {step_in_fill_gap, TO(IDENTIFY) | TO(FINISHED)},
    [STATE_BLOCKED] = {step_in_blocked, TO(CONNECT) | TO(FINISHED)},
    [STATE_PAUSED] = {step_in_paused, TO(CONNECT) | TO(FINISHED)},
    [STATE_FINISHED] = {step_in_finished, 0},
};

/* The only place where the state changes. */
void fsm_set_state(struct receiver_fsm *fsm, enum fsm_state state)
{
    assert(state == fsm->state ||
           (states[fsm->state].leads_to | TO(BLOCKED) | TO(PAUSED)) & 1U << state);
    fsm->state = state;
}

struct action fsm_enter(struct receiver_fsm *fsm, enum fsm_state state)
{
    fsm_set_state(fsm, state);
    fsm->action = ACT(NONE);
    return states[state].step(fsm, EVENT_DONE);
}

const struct action *receiver_step(struct receiver_fsm *fsm, enum event event,
                                   const struct facts *facts)
{
    fsm->facts = facts;
    if (event >= EVENT_FENCE) {
        assert(fsm->command == EVENT_DONE);
        fsm->command = event;
        fsm->action = fsm_enter(fsm, STATE_PAUSED);
    } else {
        fsm->action = states[fsm->state].step(fsm, event);
    }
    return &fsm->action;
}

struct action fsm_block(struct receiver_fsm *fsm, enum receiver_state reason)
{
    if (fsm->command != EVENT_DONE)
        return command_answer(fsm, false);
    fsm->reason = reason;
    return fsm_enter(fsm, STATE_BLOCKED);
}

struct action fsm_failed(struct receiver_fsm *fsm, enum event event)
{
    fsm->err = fsm->facts->err;
    return fsm_block(fsm, event == EVENT_STORE_FAILED ? RECEIVER_STALLED : RECEIVER_CONNECTING);
}

struct action fsm_refuse(struct receiver_fsm *fsm)
{
    error_add_context(&fsm->err, "refusing %s", fsm->facts->server.name);
    return fsm_block(fsm, RECEIVER_REFUSED);
}

bool fsm_turns_server_down(const struct receiver_fsm *fsm)
{
    return fsm->state == STATE_BLOCKED && fsm->reason != RECEIVER_CONNECTING &&
           fsm->reason != RECEIVER_STALLED;
}

struct action fsm_ring_is_full(struct receiver_fsm *fsm)
{
    fail(&fsm->err, "the ring is full, so commits are waiting");
    error_set_hint(&fsm->err, "Fix what keeps pmwal from archiving, and it goes on by itself.");
    return fsm_block(fsm, RECEIVER_STALLED);
}

bool fsm_at_end_position(const struct receiver_fsm *fsm)
{
    const struct facts *facts = fsm->facts;
    return ring_takes_wal(facts->ring.phase) &&
           min_u64(facts->ring.last.end, flushed_limit(facts->ring.flushed)) >=
               facts->settings.end_position;
}

struct action fsm_identify_again(struct receiver_fsm *fsm)
{
    return fsm_enter(fsm, fsm_at_end_position(fsm) ? STATE_FINISHED : STATE_IDENTIFY);
}

/* Staying connected without acknowledging would block the primary's shutdown, and another
 * receiver's turn. So whatever keeps the store from taking WAL is settled before connecting. */
static struct action step_in_connect(struct receiver_fsm *fsm, enum event event)
{
    const struct facts *facts = fsm->facts;
    if (event != EVENT_DONE)
        return fsm_failed(fsm, event);
    switch (fsm->action.type) {
    case ACTION_NONE:
        return ACT(READ_STATUS);
    case ACTION_READ_STATUS:
        if (!facts->store.retired)
            return facts->ring.phase == RING_ABSENT ? ACT(CONNECT) : ACT(RECOVER_RING);
        fail(&fsm->err, "the store is retired, and takes no more WAL");
        error_set_hint(&fsm->err, "It still serves restores. Give new WAL a new archive_dir.");
        return fsm_block(fsm, RECEIVER_RETIRED);
    case ACTION_RECOVER_RING:
        /* Only the server can let a ring drain that is full of unflushed WAL. */
        if (!ring_is_empty(facts->ring.phase) && facts->ring.room == 0 &&
            !holds_unflushed(&facts->ring))
            return fsm_ring_is_full(fsm);
        return fsm_at_end_position(fsm) ? fsm_enter(fsm, STATE_FINISHED) : ACT(CONNECT);
    default:
        return fsm_enter(fsm, STATE_IDENTIFY);
    }
}

static struct action report(struct receiver_fsm *fsm, bool knows_status)
{
    const struct store_facts *store = &fsm->facts->store;
    bool needs_operator = fsm->reason == RECEIVER_REFUSED || fsm->reason == RECEIVER_GAP ||
                          fsm->reason == RECEIVER_RETIRED;
    uint64_t doubled = 2 * max_u64(fsm->retry_delay, RETRY_MIN);
    fsm->retry_delay =
        fsm->shown == RECEIVER_STREAMING
            ? RETRY_MIN
            : (int64_t)min_u64(doubled, needs_operator ? RETRY_MAX_REFUSED : RETRY_MAX);
    /* The new primary may be about to be promoted, and its first commit will wait for us. */
    if (fsm->followed_at != 0)
        fsm->retry_delay = (int64_t)min_u64(
            fsm->retry_delay, max_u64((fsm->facts->now - fsm->followed_at) / 8, RETRY_MIN));
    fsm->shown = fsm->reason;
    /* What only an operator can end has a hint of its own. */
    if (!*fsm->err.hint)
        error_set_hint(
            &fsm->err, "pmwal keeps trying. If this lasts, %s.",
            fsm->reason == RECEIVER_CONNECTING
                ? "see that the server runs, and read its log"
                : "run \"pmwal verify\", and look for device errors in the kernel's log");
    /* Damage matters more than whatever keeps it from being repaired, so it comes first. */
    if (knows_status && store->lost_end != 0)
        error_add_context(&fsm->err,
                          "acknowledged WAL from " LSN_FORMAT " to " LSN_FORMAT
                          " is damaged, and could not be fetched again",
                          LSN_ARGS(store->lost_from), LSN_ARGS(store->lost_end));
    return ACT(REPORT);
}

static struct action step_in_blocked(struct receiver_fsm *fsm, enum event event)
{
    switch (fsm->action.type) {
    case ACTION_NONE:
        return ACT(DISCONNECT);
    case ACTION_DISCONNECT:
        return fsm_at_end_position(fsm) ? fsm_enter(fsm, STATE_FINISHED) : ACT(READ_STATUS);
    case ACTION_READ_STATUS:
        return report(fsm, event == EVENT_DONE);
    case ACTION_REPORT:
        return fsm->facts->settings.no_loop
                   ? fsm_enter(fsm, STATE_FINISHED)
                   : ACT(SLEEP, .until = fsm->facts->now + fsm->retry_delay);
    default:
        return fsm_enter(fsm, STATE_CONNECT);
    }
}

static struct action step_in_finished(struct receiver_fsm *fsm, enum event event)
{
    (void)event;
    if (fsm->action.type == ACTION_NONE)
        return ACT(DISCONNECT);
    if (fsm->exiting)
        return ACT(SLEEP, .until = INT64_MAX);
    fsm->exiting = true;
    return ACT(EXIT, .success = fsm_at_end_position(fsm));
}
