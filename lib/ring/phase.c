/* The only place where a ring's phase changes. */
#include "ring/internal.h"

/* An event that is not listed for a phase leaves the phase as it is. */
static const enum ring_phase transitions[RING_EVENTS][RING_PHASES] = {
    [RING_DAMAGE_SEEN] = {[RING_ACTIVE] = RING_SUSPECT, [RING_EMPTY] = RING_EMPTY_FAILED},
    [RING_UNSOUND] = {[RING_ACTIVE] = RING_FAILED,
                      [RING_SUSPECT] = RING_FAILED,
                      [RING_EMPTY] = RING_EMPTY_FAILED},
    [RING_END_TRUSTED] = {[RING_OPENED] = RING_FAILED},
    [RING_RECOVERED] = {[RING_OPENED] = RING_ACTIVE,
                        [RING_FAILED] = RING_ACTIVE,
                        [RING_EMPTY_FAILED] = RING_EMPTY},
    [RING_ARCHIVED] = {[RING_ACTIVE] = RING_EMPTY,
                       [RING_SUSPECT] = RING_EMPTY_FAILED,
                       [RING_FAILED] = RING_EMPTY_FAILED},
    [RING_RESTARTED] = {[RING_EMPTY] = RING_ACTIVE, [RING_EMPTY_FAILED] = RING_SUSPECT},
};

/* The caller holds the mutex. */
static void apply(struct ring *ring, enum ring_event event)
{
    enum ring_phase next = transitions[event][ring->phase];
    if (event == RING_LOADED)
        next = ring->recorded.empty ? RING_EMPTY : RING_OPENED;
    if (next != RING_ABSENT)
        ring->phase = next;
}

void ring_note(struct ring *ring, enum ring_event event)
{
    HOLD(&ring->mutex);
    apply(ring, event);
}

void ring_assume(struct ring *ring, const struct ring_state *state, enum ring_event event)
{
    struct decoder_state decoder = ring_resume_decoder(ring, state);
    ring->checker = wal_checker_at(&ring->identity.owner.cluster, state->timeline, decoder);
    ring->last = ring->appended = state->last;
    ring->written = decoder.position;
    ring->to_record = state->flushed;

    HOLD(&ring->mutex);
    apply(ring, event);
    ring->timeline = state->timeline;
    ring->epoch = state->epoch;
    ring->lost_end = state->lost_end;
    ring->run = state->flushed.run;
    ring->flushed = state->flushed.lsn;
    *ring_base_slot(ring, state->base.position) = state->base;
    ring->base = state->base.position;
    ring->end = state->last.end;
    ring->stored = decoder.position;
}

enum ring_phase ring_phase(const struct ring *ring)
{
    return ring ? ring->phase : RING_ABSENT;
}

void ring_suspect(struct ring *ring)
{
    ring_note(ring, RING_DAMAGE_SEEN);
}

bool ring_trust_recorded_end(struct ring *ring)
{
    if (ring->mapped)
        ring_note(ring, RING_END_TRUSTED);
    return ring->mapped;
}
