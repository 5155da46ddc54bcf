/* Reads beside the writer. A reader holds nothing back: it reads, and then asks whether the bytes
 * were still in the ring. */
#include <assert.h>

#include "ring/internal.h"

struct ring_view ring_view(struct ring *ring)
{
    HOLD(&ring->mutex);
    struct ring_view view = {.phase = ring->phase,
                             .timeline = ring->timeline,
                             .epoch = ring->epoch,
                             .clearings = ring->clearings,
                             .copy = ring->best_copy,
                             .base = *ring_base_slot(ring, ring->base),
                             .lost_end = ring->lost_end};
    /* In this order, since a commit moves them in the other. */
    view.end = ring->end;
    view.stored = ring->stored;
    view.flushed = ring_flushed(ring);
    if (view.lost_end <= view.end)
        view.lost_end = 0;
    return view;
}

void ring_release(struct ring *ring, struct decoder_state base)
{
    HOLD(&ring->mutex);
    assert(base.position > ring->base && base.position <= ring->stored);
    *ring_base_slot(ring, base.position) = base;
    ring->base = base.position;
}

static bool read_any_copy(struct ring *ring, size_t first, lsn_t lsn, void *data, size_t size,
                          struct error *err)
{
    for (size_t i = 0; i < ring->copies; i++) {
        struct medium *medium = ring->copy[(first + i) % ring->copies];
        if (medium->ops->read(medium, ring_offset(ring, lsn), data, size, err))
            return true;
    }
    return false;
}

static bool is_still_there(struct ring *ring, const struct ring_view *view, lsn_t lsn,
                           struct error *err)
{
    struct ring_state state;
    if (ring->writable) {
        /* The mutex orders these after the reads of the bytes. */
        HOLD(&ring->mutex);
        /* A reader that started over at once would use up its tries within one clearing. */
        while (ring->clearings % 2 != 0)
            pthread_cond_wait(&ring->cleared, &ring->mutex);
        if (ring->epoch == view->epoch && lsn >= ring->base && ring->clearings == view->clearings)
            return true;
    } else if (!ring_load_state(ring->copy, ring->copies, &ring->identity, &state, err)) {
        return false;
    } else if (state.epoch == view->epoch && lsn + ring_capacity(ring) >= state.limit) {
        return true;
    }
    return fail_as(err, ERROR_MOVED, "WAL at " LSN_FORMAT " has left the ring", LSN_ARGS(lsn));
}

bool ring_read(struct ring *ring, const struct ring_view *view, lsn_t lsn, void *data, size_t size,
               struct error *err)
{
    assert(lsn >= view->base.position && lsn + size <= view->stored);
    for (size_t done = 0; done < size;) {
        size_t run = ring_run(ring, lsn + done, size - done);
        if (!read_any_copy(ring, view->copy, lsn + done, (char *)data + done, run, err))
            return false;
        done += run;
    }
    return is_still_there(ring, view, lsn, err);
}

/* A segment that holds only the last bytes of a switch record is not valid by itself. */
bool ring_decoder_for(struct ring *ring, const struct ring_view *view, lsn_t start,
                      struct decoder_state *decoder, struct error *err)
{
    uint8_t first[WAL_LONG_HEADER_SIZE + WAL_RECORD_HEADER_SIZE];
    size_t size = min_u64(sizeof(first), view->stored - start);
    *decoder = view->base;
    if (start == view->base.position)
        return true;
    if (!ring_read(ring, view, start, first, size, err))
        return false;
    if (!wal_opens_like_switch(first, size))
        *decoder = decoder_at_segment(start);
    return true;
}

/* Stops once the last record has reached one position, or the next byte another. */
static bool check(struct ring *ring, const struct ring_view *view, struct decoder_state *decoder,
                  lsn_t until, lsn_t bound, struct error *err)
{
    struct wal_checker checker =
        wal_checker_at(&ring->identity.owner.cluster, view->timeline, *decoder);
    AUTO_FREE void *chunk = aligned_alloc(MEDIUM_BLOCK_MAX, CHUNK_SIZE);
    if (!chunk)
        return fail_memory(err);
    while (checker.decoder.last.end < until && checker.decoder.position < bound) {
        lsn_t lsn = checker.decoder.position;
        if (lsn >= view->end)
            return fail_as(err, ERROR_DAMAGE,
                           "ring \"%s\" is damaged: the record after " LSN_FORMAT " has no end",
                           ring->copy[view->copy]->path.text, LSN_ARGS(checker.decoder.last.end));
        size_t size = min_u64(CHUNK_SIZE, min_u64(bound, view->end) - lsn);
        if (!ring_read(ring, view, lsn, chunk, size, err))
            return false;
        if (!wal_check(&checker, chunk, size, err)) {
            err->kind = ERROR_DAMAGE;
            err->hint[0] = '\0';
            return with_context(err, "ring \"%s\" is damaged", ring->copy[view->copy]->path.text);
        }
    }
    *decoder = checker.decoder;
    return true;
}

bool ring_check(struct ring *ring, const struct ring_view *view, struct decoder_state *decoder,
                lsn_t until, struct error *err)
{
    return check(ring, view, decoder, until, UINT64_MAX, err);
}

bool ring_check_bytes(struct ring *ring, const struct ring_view *view,
                      struct decoder_state *decoder, lsn_t until, struct error *err)
{
    return check(ring, view, decoder, UINT64_MAX, until, err);
}

static void salvage(struct ring *ring, lsn_t lsn, void *data, size_t size)
{
    struct error ignored;
    if (ring_run(ring, lsn, size) == size && read_any_copy(ring, 0, lsn, data, size, &ignored))
        return;
    for (size_t done = 0; done < size;) {
        size_t run = min_u64(size - done, 4 * KIB - (lsn + done) % (4 * KIB));
        if (!read_any_copy(ring, 0, lsn + done, (char *)data + done, run, &ignored))
            memset((char *)data + done, 0, run);
        done += run;
    }
}

bool ring_range_read(void *context, void *data, size_t size, struct error *err)
{
    struct ring_range *range = context;
    size_t held = min_u64(size, max_u64(range->end, range->next) - range->next);
    if (!range->view)
        salvage(range->ring, range->next, data, held);
    else if (held > 0 && !ring_read(range->ring, range->view, range->next, data, held, err))
        return false;
    memset((char *)data + held, 0, size - held);
    range->next += size;
    return true;
}
