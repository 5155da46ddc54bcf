/* Clears the bad blocks of a ring on persistent memory. That may zero any part of the header, so
 * it is written again each time. */
#include "ring/internal.h"

static uint64_t used_size(const struct ring *ring)
{
    return RING_HEADER_SIZE + ring_capacity(ring);
}

struct device_health ring_examine(const struct ring *ring, size_t copy)
{
    return medium_examine(ring->copy[copy], used_size(ring));
}

bool ring_is_poisoned(const struct ring *ring)
{
    for (size_t i = 0; i < ring->copies; i++) {
        if (ring->copy[i]->poisoned)
            return true;
    }
    return false;
}

bool ring_has_listed_blocks(const struct ring *ring)
{
    for (size_t i = 0; i < ring->copies; i++) {
        if (ring->copy[i]->mapped && ring_examine(ring, i).bad_blocks > 0)
            return true;
    }
    return false;
}

bool ring_clear_header(struct ring *ring, struct medium *medium, struct error *err)
{
    if (!medium->poisoned)
        return true;
    bool cleared = medium_clear_unreadable(medium, RING_HEADER_USED, err) &&
                   ring_put_header(ring, medium, err);
    /* The rest is for recovery. */
    medium->poisoned = true;
    return cleared;
}

/* A reader that has checked its bytes must not go on to read zeros in their place. */
static void tell_readers(struct ring *ring)
{
    HOLD(&ring->mutex);
    ring->clearings++;
    pthread_cond_broadcast(&ring->cleared);
}

bool ring_clear_unreadable(struct ring *ring, struct error *err)
{
    for (size_t i = 0; i < ring->copies; i++) {
        struct medium *medium = ring->copy[i];
        if (!medium->poisoned)
            continue;
        ring_note(ring, RING_UNSOUND);
        tell_readers(ring);
        bool cleared = medium_clear_unreadable(medium, used_size(ring), err);
        tell_readers(ring);
        if (!cleared || !ring_put_header(ring, medium, err))
            return false;
    }
    return true;
}

bool ring_clear_listed(struct ring *ring, struct error *err)
{
    for (size_t i = 0; i < ring->copies; i++) {
        struct medium *medium = ring->copy[i];
        if (medium->mapped && (!medium_clear_listed(medium, used_size(ring), err) ||
                               !ring_put_header(ring, medium, err))) {
            ring_note(ring, RING_UNSOUND);
            return false;
        }
    }
    return true;
}
