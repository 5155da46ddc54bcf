/* The unflushed tail: recording where it begins, and cutting it back. */
#include <assert.h>

#include "ring/internal.h"

/* A pmwal that knows no tails copies these fields from state to state, while it archives and serves
 * all that it has. So the sequence tells who wrote the state. */
struct flush_point ring_stored_flush_point(const struct ring_state *state)
{
    if (state->flushed.run == 0)
        return (struct flush_point){0};
    lsn_t served = state->flushed_sequence != state->sequence ? state->last.end : 0;
    return (struct flush_point){state->flushed.run,
                                max_u64(state->flushed.lsn, max_u64(served, state->base.position))};
}

struct flush_point ring_flushed(const struct ring *ring)
{
    return (struct flush_point){ring->run, ring->flushed};
}

void ring_note_flushed(struct ring *ring, lsn_t lsn)
{
    if (ring->to_record.run != 0 && lsn > ring->to_record.lsn)
        ring->to_record.lsn = lsn;
}

bool ring_set_flushed(struct ring *ring, struct flush_point flushed, struct error *err)
{
    struct ring_state state = ring_current_state(ring);
    state.flushed = flushed;
    /* Twice, so that damage to one slot cannot make a tail of what was served, or the reverse. */
    for (int times = 2; times > 0; times--) {
        if (!ring_store_state(ring, state, err))
            return false;
    }
    ring->to_record = flushed;
    HOLD(&ring->mutex);
    ring->run = flushed.run;
    ring->flushed = flushed.lsn;
    return true;
}

bool ring_set_lost_end(struct ring *ring, lsn_t lost_end, struct error *err)
{
    struct ring_state state = ring_current_state(ring);
    state.lost_end = lost_end;
    if (!ring_store_state(ring, state, err))
        return false;
    HOLD(&ring->mutex);
    ring->lost_end = lost_end;
    return true;
}

/* 1. record the earlier end   else recovery would take the erased records for damage; a crash
 *                             here leaves them valid, so recovery keeps them
 * 2. erase                    from its first barrier on, recovery ends at the cut
 * 3. record a new epoch       another process may have scanned the ring between 1 and 2 */
bool ring_cut(struct ring *ring, struct last_record last, lsn_t lost_end, struct error *err)
{
    struct ring_state state = ring_current_state(ring);
    lsn_t written = ring->written;
    assert(ring_takes_wal(ring->phase) && last.end < ring->last.end);
    state.last = last;
    state.lost_end = lost_end;
    state.epoch++;
    if (!ring_store_state(ring, state, err))
        return false;
    ring_assume(ring, &state, RING_CUT);
    state.epoch++;
    if (!ring_erase_records(ring, ring->written, written, err) ||
        !ring_store_state(ring, state, err))
        return false;
    ring_assume(ring, &state, RING_CUT);
    return true;
}
