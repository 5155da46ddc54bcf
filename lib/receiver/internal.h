/* What the files of lib/receiver share. */
#pragma once

#include "receiver/step.h"

#define ACT(name, ...) ((struct action){.type = ACTION_##name, __VA_ARGS__})

#define DIVERGED_HINT                                                                              \
    "If that server was rolled back by mistake, recover it from this store. To accept its "        \
    "history, close this store with \"pmwal retire\" and start a new one."
#define UNLINKED_HINT                                                                              \
    "Its WAL does not link to the last stored record, so it may have diverged. " DIVERGED_HINT

/* One for each state. fsm->action has ended in the event, or is ACTION_NONE on entry. */
typedef struct action state_step(struct receiver_fsm *fsm, enum event event);
state_step step_in_identify, step_in_take_back, step_in_verify, step_in_prepare, step_in_catch_up,
    step_in_stream, step_in_fill_gap, step_in_paused;

/* step.c */
void fsm_set_state(struct receiver_fsm *fsm, enum fsm_state state);
/* Also gives the state's first action. */
struct action fsm_enter(struct receiver_fsm *fsm, enum fsm_state state);
/* These block for fsm->err, or fail the admin command with it. */
struct action fsm_block(struct receiver_fsm *fsm, enum receiver_state reason);
struct action fsm_refuse(struct receiver_fsm *fsm);
struct action fsm_ring_is_full(struct receiver_fsm *fsm);
/* Blocks for the failure of the last action. */
struct action fsm_failed(struct receiver_fsm *fsm, enum event event);
/* Begins the next handshake on the same connection. */
struct action fsm_identify_again(struct receiver_fsm *fsm);
bool fsm_at_end_position(const struct receiver_fsm *fsm);

/* handshake.c: refuses a server for good, because its byte at this position differs. */
struct action refuse_differing(struct receiver_fsm *fsm, lsn_t lsn);
/* Refuses a server whose history file of this timeline is not the store's, as fsm->err says. */
struct action refuse_other_history(struct receiver_fsm *fsm, uint32_t timeline);
/* How many leading bytes of facts->stored the server has repeated. */
size_t count_same(const struct facts *facts);

/* take_back.c: whether the store has a tail that this server may have lost. It needs the plan. */
bool may_take_back(const struct receiver_fsm *fsm, enum plan_verdict verdict);

/* catch_up.c */
bool backlog_is_worthwhile(const struct receiver_fsm *fsm);
/* ACTION_NONE if the backlog waits for input. */
struct action next_for_backlog(struct receiver_fsm *fsm);

/* commands.c */
struct action command_answer(struct receiver_fsm *fsm, bool success);

/* Whether the ring has bytes, of whole records or not, that the primary may not have flushed. */
static inline bool holds_unflushed(const struct ring_facts *ring)
{
    return flushed_limit(ring->flushed) < ring->position;
}

static inline uint32_t server_timeline(const struct receiver_fsm *fsm)
{
    return wal_history_last(&fsm->facts->server.history)->timeline;
}
