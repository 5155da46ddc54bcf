/* Takes a ring to another timeline or position. In between it is empty, so a crash at any point
 * leaves a store whose archive has everything. */
#include <assert.h>

#include "ring/internal.h"

bool ring_set_empty(struct ring *ring, struct error *err)
{
    struct ring_state state = ring_current_state(ring);
    state.empty = true;
    state.epoch++;
    if (!ring_store_state(ring, state, err))
        return false;
    ring_assume(ring, &state, RING_ARCHIVED);
    return true;
}

static bool write_prefix(struct ring *ring, struct wal_checker *checker,
                         const struct byte_source *prefix, struct error *err)
{
    AUTO_FREE void *chunk = malloc(CHUNK_SIZE);
    if (!chunk)
        return fail_memory(err);
    for (uint64_t done = 0; done < prefix->size; done += CHUNK_SIZE) {
        size_t size = min_u64(CHUNK_SIZE, prefix->size - done);
        lsn_t lsn = checker->decoder.position;
        if (!source_read(prefix, chunk, size, err) || !wal_check(checker, chunk, size, err) ||
            !ring_write(ring, lsn, chunk, size, err))
            return false;
    }
    return ring_barrier(ring, err);
}

bool ring_restart(struct ring *ring, uint32_t timeline, struct decoder_state base,
                  const struct byte_source *prefix, lsn_t lost_end, struct error *err)
{
    struct wal_checker checker = wal_checker_at(&ring->identity.owner.cluster, timeline, base);
    struct ring_state state = ring->recorded;
    lsn_t start = base.position;
    lsn_t limit = align_up(start + prefix->size, MEDIUM_BLOCK_MAX);
    /* An abandoned tail links to the record before the switchpoint as well as the new WAL does. */
    lsn_t stale_end = min_u64(state.limit, start + ring_capacity(ring));
    assert(state.empty);
    if (ring->phase != RING_EMPTY)
        return fail(err, "ring \"%s\" must be recovered first", ring->copy[0]->path.text);

    state.limit = max_u64(state.limit, limit);
    if (!ring_store_state(ring, state, err) || !ring_erase(ring, start, stale_end, err) ||
        !write_prefix(ring, &checker, prefix, err))
        return false;

    state = (struct ring_state){.timeline = timeline,
                                .epoch = state.epoch + 1,
                                .limit = limit,
                                .lost_end = lost_end,
                                .last = checker.decoder.last,
                                .base = base};
    if (!ring_store_state(ring, state, err))
        return false;
    ring_assume(ring, &state, RING_RESTARTED);
    /* Twice, so that damage to one slot cannot make a ring that holds WAL look empty. */
    return ring_store_state(ring, state, err) &&
           ring_erase(ring, ring->written, checker.decoder.position, err);
}
