/* The commit path.
 *
 * 1. record a limit     needed once in several MB; recovery erases up to it
 * 2. check, and write   a crash here leaves a tail that recovery keeps or erases
 * 3. barrier            a crash here keeps bytes that were never acknowledged
 * 4. record the end     on mapped media, where it costs one more fence; seldom on others
 * 5. publish the end    from here on the bytes may be acknowledged and served */
#include <assert.h>

#include "ring/internal.h"

/* How far the limit runs ahead: a trade between header writes and the work of a recovery. */
#define LIMIT_LEAD (8 * MIB)

bool ring_write(struct ring *ring, lsn_t lsn, const void *data, size_t size, struct error *err)
{
    for (size_t done = 0; done < size;) {
        size_t run = ring_run(ring, lsn + done, size - done);
        for (size_t i = 0; i < ring->copies; i++) {
            struct medium *medium = ring->copy[i];
            if (!medium->ops->write(medium, ring_offset(ring, lsn + done),
                                    (const char *)data + done, run, err)) {
                ring_note(ring, RING_UNSOUND);
                return false;
            }
        }
        done += run;
    }
    return true;
}

bool ring_barrier(struct ring *ring, struct error *err)
{
    for (size_t i = 0; i < ring->copies; i++) {
        if (!ring->copy[i]->ops->barrier(ring->copy[i], err)) {
            ring_note(ring, RING_UNSOUND);
            return false;
        }
    }
    return true;
}

bool ring_erase(struct ring *ring, lsn_t from, lsn_t to, struct error *err)
{
    if (from >= to)
        return true;
    AUTO_FREE void *zeros = calloc(CHUNK_SIZE, 1);
    if (!zeros) {
        ring_note(ring, RING_UNSOUND);
        return fail_memory(err);
    }
    /* No page is written in two parts, which would fail on a bad sector. */
    for (lsn_t lsn = from; lsn < to; lsn = align_down(lsn, CHUNK_SIZE) + CHUNK_SIZE) {
        if (!ring_write(ring, lsn, zeros, min_u64(CHUNK_SIZE - lsn % CHUNK_SIZE, to - lsn), err))
            return false;
    }
    return ring_barrier(ring, err);
}

struct ring_state ring_current_state(struct ring *ring)
{
    struct ring_state state = ring->recorded;
    state.last = ring->last;
    state.flushed = ring->to_record;
    if (state.lost_end <= state.last.end)
        state.lost_end = 0;
    state.base = *ring_base_slot(ring, ring->base);
    return state;
}

struct decoder_state ring_resume_decoder(const struct ring *ring, const struct ring_state *state)
{
    if (state->last.end <= state->base.position)
        return state->base;
    return decoder_after_record(&ring->identity.owner.cluster, state->last);
}

/* Only a recorded base frees room, so that recovery never starts in bytes that were overwritten. */
static bool record_progress(struct ring *ring, lsn_t needed, struct error *err)
{
    struct ring_state state = ring_current_state(ring);
    lsn_t wanted = align_up(needed + LIMIT_LEAD, MEDIUM_BLOCK_MAX);
    state.limit = max_u64(state.limit, min_u64(wanted, state.base.position + ring_capacity(ring)));
    /* Twice, if damage to one slot would otherwise bring back a base that has been overwritten. */
    bool overtakes = state.limit > ring->recorded.base.position + ring_capacity(ring);
    for (int times = overtakes ? 2 : 1; times > 0; times--) {
        if (!ring_store_state(ring, state, err))
            return false;
    }
    atomic_store_explicit(&ring->flushed, state.flushed.lsn, memory_order_release);
    return true;
}

struct decoder_state ring_decoder(const struct ring *ring)
{
    return ring->checker.decoder;
}

struct last_record ring_last_record(const struct ring *ring)
{
    return ring->last;
}

lsn_t ring_limit(const struct ring *ring)
{
    return ring->recorded.limit;
}

uint64_t ring_room(const struct ring *ring)
{
    return ring->base + ring_capacity(ring) - ring->written;
}

/* No CRC covers a record that the primary abandoned, so recovery could not tell that it was torn.
 * It must be durable before the page that overwrites the rest of it. */
static bool write_in_order(struct ring *ring, lsn_t lsn, const char *data, size_t size,
                           struct error *err)
{
    size_t page_size = ring->identity.owner.cluster.page_size;
    size_t done = 0;
    for (size_t page = align_up(lsn, page_size) - lsn; page < size; page += page_size) {
        if (!wal_page_may_overwrite(data + page, size - page))
            continue;
        if (!ring_write(ring, lsn + done, data + done, page - done, err) ||
            !ring_barrier(ring, err))
            return false;
        done = page;
    }
    return ring_write(ring, lsn + done, data + done, size - done, err);
}

bool ring_append(struct ring *ring, const void *data, size_t size, struct error *err)
{
    lsn_t lsn = ring->written;
    assert(ring_takes_wal(ring->phase) && size <= ring_room(ring));
    assert(lsn == ring->checker.decoder.position);
    if (lsn + size > ring->recorded.limit && !record_progress(ring, lsn + size, err))
        return false;
    if (!wal_check(&ring->checker, data, size, err))
        return false;
    ring->written += size;
    if (!write_in_order(ring, lsn, data, size, err))
        return false;
    ring->appended = ring->checker.decoder.last;
    return true;
}

bool ring_commit(struct ring *ring, struct error *err)
{
    assert(ring_takes_wal(ring->phase) && ring->last.end <= ring->appended.end);
    if (!ring_barrier(ring, err))
        return false;
    ring->last = ring->appended;
    bool unchecked = ring_resumes_unchecked(&ring->recorded);
    if ((ring->mapped || unchecked) && !ring_record(ring, err))
        return false;
    /* Twice, so that damage to one slot cannot bring back a state that recovery does not scan. */
    if (unchecked && !ring_resumes_unchecked(&ring->recorded) &&
        !ring_store_state(ring, ring->recorded, err))
        return false;
    atomic_store_explicit(&ring->stored, ring->written, memory_order_release);
    atomic_store_explicit(&ring->end, ring->last.end, memory_order_release);
    return true;
}

bool ring_record(struct ring *ring, struct error *err)
{
    if (!ring_takes_wal(ring->phase) ||
        (ring->recorded.last.end == ring->last.end && ring->recorded.base.position == ring->base &&
         ring->recorded.flushed.lsn == ring->to_record.lsn))
        return true;
    return record_progress(ring, ring->written, err);
}

/* Zeroes one word, so that recovery stops there. The rest of its block is written as it was. */
static bool cut_off(struct ring *ring, lsn_t lsn, lsn_t written, struct error *err)
{
    struct medium *first = ring->copy[0];
    size_t size = min_u64(written - lsn, MEDIUM_BLOCK_MAX - lsn % MEDIUM_BLOCK_MAX);
    AUTO_FREE void *bytes = malloc(size);
    if (!bytes || !ring_barrier(ring, err) ||
        !first->ops->read(first, ring_offset(ring, lsn), bytes, size, err)) {
        ring_note(ring, RING_UNSOUND);
        return bytes ? false : fail_memory(err);
    }
    memset(bytes, 0, sizeof(uint64_t));
    return ring_write(ring, lsn, bytes, size, err) && ring_barrier(ring, err);
}

/* They are cut off first. Half erased, an abandoned one among them would still pass. */
bool ring_erase_records(struct ring *ring, lsn_t from, lsn_t to, struct error *err)
{
    return cut_off(ring, from, to, err) && ring_erase(ring, from, to, err);
}

bool ring_rewind(struct ring *ring, struct error *err)
{
    struct ring_state state = ring_current_state(ring);
    struct decoder_state decoder = ring_resume_decoder(ring, &state);
    assert(ring_takes_wal(ring->phase));
    ring->stored = decoder.position;
    if (!(ring->appended.end > decoder.position ? ring_erase_records : ring_erase)(
            ring, decoder.position, ring->written, err))
        return false;
    ring->checker.decoder = decoder;
    ring->appended = ring->last;
    ring->written = decoder.position;
    return true;
}
