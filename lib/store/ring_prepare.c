/* At a store's opening: recovers its ring, and replaces it if the settings have changed. */
#include "store/internal.h"
#include "store/writer.h"

static bool is_as_wanted(struct store *store, bool *as_wanted, struct error *err)
{
    struct ring_paths recorded = store_recorded_ring_paths(store);
    const struct ring_paths *wanted = &store->wanted_paths;
    uint64_t capacity;
    if (!ring_capacity_for(wanted, &store->control.owner.cluster, store->options.ring_size,
                           &capacity, err))
        return false;
    *as_wanted = capacity == ring_capacity(store->ring) && recorded.count == wanted->count;
    for (size_t i = 0; i < recorded.count; i++)
        *as_wanted &= ring_paths_include(wanted, recorded.copy[i].text);
    return true;
}

static bool record_former_end(struct store *store, struct error *err)
{
    struct store_end end;
    if (ring_view(store->ring).timeline == 0)
        return true;
    if (!store_end(store, &end, err))
        return false;
    struct former_end former = {.timeline = end.timeline, .last = end.last};
    return store_record(store, former_end, former, err);
}

/* 1. archive all; record the end  a crash leaves the old ring, empty or not
 * 2. record that there is none    a crash leaves a store that goes on from that end
 * 3. remove the old files */
static bool discard_ring(struct store *store, struct error *err)
{
    struct ring_paths old = store_recorded_ring_paths(store);
    HOLD(&store->draining);
    if (!store_archive_all(store, err) || !record_former_end(store, err) ||
        !store_record_ring_paths(store, &(struct ring_paths){0}, store->control.owner.generation,
                                 err))
        return false;
    struct ring *ring = atomic_exchange(&store->ring, NULL);
    ring_close(&ring);
    for (size_t i = 0; i < old.count; i++) {
        if (!medium_is_device(old.copy[i].text) && !medium_remove_file(old.copy[i].text, err))
            return false;
    }
    return true;
}

/* A ring whose bad blocks cannot be cleared takes no WAL, but can still be read, or be replaced. */
static bool recover_or_keep_for_reading(struct store *store, struct error *err)
{
    struct ring *ring = store->ring;
    if (store_recover_ring(store, err))
        return true;
    if ((!ring_is_poisoned(ring) && !ring_has_listed_blocks(ring)) ||
        !ring_trust_recorded_end(ring))
        return false;
    store_notify(store, err);
    return true;
}

/* The fault may pass, so the daemon stays up, and its receiver tries again. */
static bool postpone_recovery(struct store *store, const struct error *cause)
{
    store->unrecovered = *cause;
    return ring_view(store->ring).timeline != 0;
}

/* Replacing the ring archives all that it has. */
static bool must_keep_ring(struct store *store, struct error *why)
{
    struct ring_view view = ring_view(store->ring);
    if (view.phase == RING_OPENED || view.lost_end != 0) {
        error_set(why, ERROR_OTHER, "the ring keeps its size and place until it is repaired");
        return true;
    }
    error_set(why, ERROR_OTHER,
              "the ring keeps its size and place, since the primary may take back its WAL "
              "after " LSN_FORMAT,
              LSN_ARGS(view.flushed.lsn));
    error_set_hint(why, "Restart pmwal when the primary is idle, or has wal_direct_commit = off: "
                        "\"pmwal status\" then shows no unflushed WAL.");
    return ring_has_tail(&view);
}

/* Only a daemon that runs can forward and prune, and so make the room. */
static bool keep_ring_for_lack_of_space(struct store *store, struct error *err)
{
    if (err->kind != ERROR_FULL || store_ring_phase(store) != RING_ACTIVE)
        return false;
    error_add_context(err, "the ring keeps its size and place");
    error_set_hint(err, "Restart pmwal once there is room. Or stop it, and move the ring's file to "
                        "the new ring_path by hand, which needs none here.");
    store_notify(store, err);
    return true;
}

bool store_prepare_ring(struct store *store, struct error *err)
{
    bool as_wanted = true;
    bool streams =
        store->options.mode == STORE_CREATE && store->options.stream && !store->control.retired;
    if (store->ring && !recover_or_keep_for_reading(store, err) &&
        !(streams && postpone_recovery(store, err)))
        return false;
    if (!streams)
        return true;
    if (store->ring && !is_as_wanted(store, &as_wanted, err))
        return false;
    if (!as_wanted && must_keep_ring(store, err)) {
        store_notify(store, err);
        return true;
    }
    if (!as_wanted && (!store_check_ring_paths(store, err) || !discard_ring(store, err)))
        return keep_ring_for_lack_of_space(store, err);
    if (store->ring)
        return true;
    return store_check_ring_paths(store, err) &&
           (store->control.owner.cluster.segment_size == 0 || store_create_ring(store, err));
}
