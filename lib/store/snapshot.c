#include "store/internal.h"

static struct ring_view view_of(const struct snapshot *snapshot)
{
    struct ring *ring = snapshot->store->ring;
    struct ring_view view = ring ? ring_view(ring) : (struct ring_view){0};
    if (view.timeline == 0 && !snapshot->store->ring_given_up) {
        view.timeline = snapshot->control.former_end.timeline;
        view.end = view.stored = snapshot->control.former_end.last.end;
    }
    return view;
}

/* The mutex keeps the control file as it is. The ring comes before the listing, because WAL is
 * listed before it leaves the ring: it may show in both, but never in neither. */
struct snapshot snapshot_take(struct store *store)
{
    HOLD(&store->mutex);
    struct snapshot snapshot = {
        .store = store, .control = store->control, .cluster = store->control.owner.cluster};
    snapshot.ring = view_of(&snapshot);
    snapshot.listing = archive_listing(store->archive);
    return snapshot;
}

void snapshot_release(struct snapshot *snapshot)
{
    listing_release(&snapshot->listing);
}

bool snapshot_know_end(struct snapshot *snapshot, struct error *err)
{
    struct store *store = snapshot->store;
    struct ring_scan scan;
    if (snapshot->ring.phase != RING_OPENED)
        return true;
    if (store->options.mode != STORE_READ_ONLY) {
        *err = store->unrecovered;
        err->kind = ERROR_OTHER; /* whatever was absent, it is not what the caller looks for */
        return false;
    }
    if (!ring_scan(store->ring, &scan, err))
        return false;
    store->cut_short = scan.damaged;
    snapshot->ring = view_of(snapshot);
    return true;
}

/* Read last, since a lost range is written there before it leaves the ring. A doubt that is gone by
 * now still applies to the ring as it was read, so it stays. */
bool store_reload_control(struct store *store, struct error *err)
{
    struct control control;
    if (!control_read(store->directory.text, &control, err))
        return false;
    HOLD(&store->mutex);
    control.end_in_doubt |= store->control.end_in_doubt;
    store->control = control;
    return true;
}

bool store_reload_listing(struct store *store, struct error *err)
{
    return store->options.mode != STORE_READ_ONLY || archive_reload(store->archive, err);
}

bool snapshot_renew(struct snapshot *snapshot, struct error *err)
{
    struct store *store = snapshot->store;
    int tries = snapshot->tries + 1;
    if (err->kind != ERROR_MOVED || tries == RING_READ_TRIES)
        return false;
    if (store->options.mode == STORE_READ_ONLY &&
        ((store->ring && !ring_refresh(store->ring, err)) || !store_reload_listing(store, err) ||
         !store_reload_control(store, err)))
        return false;
    snapshot_release(snapshot);
    *snapshot = snapshot_take(store);
    snapshot->tries = tries;
    return true;
}
