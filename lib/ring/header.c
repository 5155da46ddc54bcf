/* Opens a ring, and reads and writes its header. */
#include "ring/internal.h"
#include "util/digest.h"

static uint64_t slot_offset(uint64_t sequence)
{
    return (1 + sequence % 2) * MEDIUM_BLOCK_MAX;
}

bool ring_read_identity(struct medium *medium, struct ring_identity *identity, struct error *err)
{
    const char *path = medium->path.text;
    if (!medium->ops->read(medium, 0, identity, sizeof(*identity), err))
        return false;
    if (memcmp(identity->magic, RING_MAGIC, sizeof(identity->magic)) != 0)
        return fail_as(err, ERROR_DAMAGE, "\"%s\" is not a pmwal ring", path);
    if (!CHECKSUM_MATCHES(identity))
        return fail_as(err, ERROR_DAMAGE, "the header of ring \"%s\" is damaged", path);
    if (identity->version != RING_VERSION) {
        fail(err, "ring \"%s\" has format version %u", path, identity->version);
        return with_hint(err, "A later pmwal wrote it. Use that version.");
    }
    const struct cluster_identity *cluster = &identity->owner.cluster;
    if (!cluster_identity_is_valid(cluster) || identity->capacity % cluster->segment_size != 0 ||
        identity->capacity / cluster->segment_size < RING_SEGMENTS_MIN)
        return fail_as(err, ERROR_DAMAGE, "the header of ring \"%s\" is invalid", path);
    return true;
}

static bool state_is_sound(const struct ring_state *state, const struct ring_identity *identity)
{
    lsn_t base = state->base.position;
    return CHECKSUM_MATCHES(state) && state->sequence != 0 &&
           decoder_is_sound(&identity->owner.cluster, &state->base) &&
           base < UINT64_MAX - 2 * identity->capacity && state->limit >= base &&
           (state->empty || state->limit <= base + identity->capacity) &&
           state->last.end <= state->limit;
}

/* Keeps the newest state. An I/O error proves no damage, so it takes a sound copy to excuse one. */
static bool read_slot(struct medium *const *copy, size_t copies, uint64_t parity,
                      const struct ring_identity *identity, struct ring_state *newest,
                      struct error *err)
{
    bool sound = false;
    bool unread = false;
    for (size_t i = 0; i < copies; i++) {
        struct ring_state slot;
        struct error cause;
        if (copy[i]->ops->read(copy[i], slot_offset(parity), &slot, sizeof(slot), &cause)) {
            if (!state_is_sound(&slot, identity))
                continue;
            sound = true;
            if (slot.sequence > newest->sequence)
                *newest = slot;
        } else if (cause.kind != ERROR_DAMAGE) {
            unread = true;
            *err = cause;
        }
    }
    return sound || !unread;
}

bool ring_load_state(struct medium *const *copy, size_t copies,
                     const struct ring_identity *identity, struct ring_state *state,
                     struct error *err)
{
    struct ring_state newest = {0};
    if (!read_slot(copy, copies, 0, identity, &newest, err) ||
        !read_slot(copy, copies, 1, identity, &newest, err))
        return false;
    if (newest.sequence == 0)
        return fail_as(err, ERROR_DAMAGE, "the header of ring \"%s\" is damaged",
                       copy[0]->path.text);
    *state = newest;
    return true;
}

/* A disk gets whole pages: to change part of one, the kernel would have to read a bad sector. */
static bool write_part(struct medium *medium, uint64_t offset, const void *part, size_t size,
                       struct error *err)
{
    if (medium->mapped)
        return medium->ops->write(medium, offset, part, size, err);
    uint8_t page[4 * KIB] = {0};
    memcpy(page, part, size);
    return medium->ops->write(medium, offset, page, sizeof(page), err);
}

bool ring_put_state(struct medium *medium, const struct ring_state *state, struct error *err)
{
    return write_part(medium, slot_offset(state->sequence), state, sizeof(*state), err) &&
           medium->ops->barrier(medium, err);
}

bool ring_put_header(struct ring *ring, struct medium *medium, struct error *err)
{
    return write_part(medium, 0, &ring->identity, sizeof(ring->identity), err) &&
           ring_put_state(medium, &ring->recorded, err);
}

bool ring_store_state(struct ring *ring, struct ring_state state, struct error *err)
{
    /* After a failure the same slot is written again, so the other always holds a good state. */
    state.sequence = ring->recorded.sequence + 1;
    state.flushed_sequence = state.flushed.run != 0 ? state.sequence : 0;
    SET_CHECKSUM(&state);
    for (size_t i = 0; i < ring->copies; i++) {
        if (!ring_put_state(ring->copy[i], &state, err)) {
            ring_note(ring, RING_UNSOUND);
            return false;
        }
    }
    ring->recorded = state;
    return true;
}

static bool check_owner(const struct ring_identity *identity, const struct ring_owner *owner,
                        const char *path, struct error *err)
{
    if (memcmp(identity->owner.store_id, owner->store_id, sizeof(owner->store_id)) != 0) {
        fail_as(err, ERROR_CONFLICT, "ring \"%s\" belongs to another store", path);
        return with_hint(err, "Give each store its own ring_path.");
    }
    if (memcmp(&identity->owner, owner, sizeof(*owner)) != 0) {
        fail_as(err, ERROR_CONFLICT, "ring \"%s\" is generation %" PRIu64 ", not %" PRIu64, path,
                identity->owner.generation, owner->generation);
        return with_hint(
            err,
            "The ring and the store were copied at different times. Put back two that were copied "
            "together. Or move the ring away, and give its WAL up with \"pmwal skip-gap\".");
    }
    return true;
}

/* One sound identity speaks for both copies. */
static bool read_identities(struct ring *ring, const struct ring_owner *owner, struct error *err)
{
    size_t damaged = 0;
    for (size_t i = 0; i < ring->copies; i++) {
        struct ring_identity identity;
        if (ring_read_identity(ring->copy[i], &identity, err)) {
            if (!check_owner(&identity, owner, ring->copy[i]->path.text, err))
                return false;
            ring->identity = identity;
        } else if (err->kind != ERROR_DAMAGE || ++damaged == ring->copies) {
            return false;
        }
    }
    for (size_t i = 0; i < ring->copies; i++) {
        uint64_t size = ring->copy[i]->size;
        if (size < RING_HEADER_SIZE || size - RING_HEADER_SIZE < ring->identity.capacity)
            return fail_as(err, ERROR_DAMAGE, "ring \"%s\" is truncated", ring->copy[i]->path.text);
    }
    return true;
}

bool ring_refresh(struct ring *ring, struct error *err)
{
    if (!ring_load_state(ring->copy, ring->copies, &ring->identity, &ring->recorded, err))
        return false;
    struct ring_state state = ring->recorded;
    state.flushed = ring_stored_flush_point(&state);
    ring_assume(ring, &state, RING_LOADED);
    return true;
}

bool ring_open(const struct ring_paths *paths, const struct ring_owner *owner, enum persist persist,
               enum ring_access access, struct ring **opened, struct error *err)
{
    bool writable = access & RING_WRITE;
    AUTO_RING struct ring *ring = calloc(1, sizeof(*ring));
    if (!ring)
        return fail_memory(err);
    pthread_mutex_init(&ring->mutex, NULL);
    pthread_cond_init(&ring->cleared, NULL);
    ring->writable = writable;
    ring->mapped = true;
    for (; ring->copies < paths->count; ring->copies++) {
        const char *path = paths->copy[ring->copies].text;
        struct medium **medium = &ring->copy[ring->copies];
        if (!(writable ? medium_open(path, persist, medium, err)
                       : medium_open_read_only(path, medium, err)))
            return false;
        ring->mapped &= (*medium)->mapped;
        (*medium)->salvaging = access & RING_SALVAGE;
    }
    if (!read_identities(ring, owner, err))
        return false;
    if (!(ring->bases = calloc(ring_base_slots(ring), sizeof(*ring->bases))))
        return fail_memory(err);
    if (!ring_refresh(ring, err))
        return false;
    for (size_t i = 0; writable && i < ring->copies; i++) {
        struct medium *medium = ring->copy[i];
        if (medium->ops->prefault)
            medium->ops->prefault(medium, RING_HEADER_SIZE + ring_capacity(ring));
        /* The state may be only in a cache, and the next will overwrite the one before it. So may
         * an identity that was repaired from the other copy. */
        if (!ring_clear_header(ring, medium, err) ||
            !(ring->copies > 1 ? ring_put_header(ring, medium, err)
                               : ring_put_state(medium, &ring->recorded, err)))
            return false;
    }
    *opened = TAKE(ring);
    return true;
}

void ring_close(struct ring **ring)
{
    if (!*ring)
        return;
    for (size_t i = 0; i < RING_COPIES_MAX; i++)
        medium_close(&(*ring)->copy[i]);
    pthread_cond_destroy(&(*ring)->cleared);
    pthread_mutex_destroy(&(*ring)->mutex);
    free((*ring)->bases);
    free(TAKE(*ring));
}

uint64_t ring_capacity(const struct ring *ring)
{
    return ring->identity.capacity;
}

bool ring_is_mapped(const struct ring *ring)
{
    return ring->mapped;
}

struct medium *ring_medium(const struct ring *ring, size_t copy)
{
    return copy < ring->copies ? ring->copy[copy] : NULL;
}
