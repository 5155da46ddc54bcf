#include "store/inventory.h"

#include "store/internal.h"

void inventory_free(struct inventory *inventory)
{
    free(inventory->timelines.items);
    free(inventory->ranges.items);
    free(inventory->losses.items);
    free(inventory->accepted.items);
    *inventory = (struct inventory){0};
}

static int by_place(uint32_t timeline_a, lsn_t a, uint32_t timeline_b, lsn_t b)
{
    if (timeline_a != timeline_b)
        return timeline_a < timeline_b ? -1 : 1;
    return (a > b) - (a < b);
}

static int ranges_in_order(const void *left, const void *right)
{
    const struct wal_range *a = left, *b = right;
    return by_place(a->timeline, a->from, b->timeline, b->from);
}

static int losses_in_order(const void *left, const void *right)
{
    const struct loss *a = left, *b = right;
    return by_place(a->timeline, a->from, b->timeline, b->from);
}

static int timelines_in_order(const void *left, const void *right)
{
    const struct wal_timeline *a = left, *b = right;
    return by_place(a->timeline, 0, b->timeline, 0);
}

static bool note_timeline(struct inventory *inventory, uint32_t timeline, struct error *err)
{
    for (size_t i = inventory->timelines.count; i > 0; i--) {
        if (inventory->timelines.items[i - 1].timeline == timeline)
            return true;
    }
    return array_add(&inventory->timelines, (struct wal_timeline){.timeline = timeline}, err);
}

/* Extends the range by one that starts no earlier, if they touch. */
static bool extend(struct wal_range *range, const struct wal_range *next)
{
    if (range->timeline != next->timeline || next->from > range->to)
        return false;
    if (next->to >= range->to)
        range->in_ring = next->in_ring;
    range->to = max_u64(range->to, next->to);
    range->files += next->files;
    range->bytes += next->bytes;
    if (range->first_time == 0)
        range->first_time = next->first_time;
    if (next->last_time != 0)
        range->last_time = next->last_time;
    return true;
}

static bool add_range(struct inventory *inventory, struct wal_range range, struct error *err)
{
    size_t count = inventory->ranges.count;
    return (count > 0 && extend(&inventory->ranges.items[count - 1], &range)) ||
           array_add(&inventory->ranges, range, err);
}

static bool count_entry(const struct snapshot *snapshot, const struct catalog_entry *entry,
                        struct inventory *inventory, struct error *err)
{
    struct wal_name name = entry->name;
    if (name.kind == WAL_SKIPPED)
        return array_add(&inventory->accepted, name, err);
    inventory->files++;
    inventory->bytes += entry->stored_size;
    if (!note_timeline(inventory, name.timeline, err))
        return false;
    uint64_t length = name.kind == WAL_SEGMENT       ? snapshot->cluster.segment_size
                      : name.kind == WAL_PARTIAL     ? entry->length
                      : name.kind == WAL_PROVISIONAL ? find_streamed(snapshot, name).info.length
                                                     : 0;
    lsn_t start = wal_name_start(&snapshot->cluster, name);
    struct wal_range range = {.timeline = name.timeline,
                              .from = start,
                              .to = start + length,
                              .files = 1,
                              .bytes = entry->stored_size,
                              .first_time = entry->time,
                              .last_time = entry->time};
    return length == 0 || add_range(inventory, range, err);
}

static bool count_files(const struct snapshot *snapshot, enum inventory_basis basis,
                        struct inventory *inventory, struct error *err)
{
    struct archive *archive = snapshot->store->archive;
    const struct listing *listing = snapshot->listing;
    AUTO_FREE bool *missing = calloc(listing->count + 1, sizeof(bool));
    bool any = false;
    if (!missing)
        return fail_memory(err);
    bool looks = basis == INVENTORY_PRESENT && !store_is_supplied(snapshot->store);
    for (size_t i = 0; looks && i < listing->count; i++)
        any |= missing[i] = listing->items[i].name.kind != WAL_SKIPPED &&
                            path_is_missing(archive_listed(archive, listing->items[i]).path.text);
    if (any && !store_reload_listing(snapshot->store, err))
        return false;
    /* A file that was pruned or replaced since the snapshot counts as it was. */
    for (size_t i = 0; i < listing->count; i++) {
        if (!(missing[i] && archive_still_lists(archive, &listing->items[i])) &&
            !count_entry(snapshot, &listing->items[i], inventory, err))
            return false;
    }
    return true;
}

static bool count_ring(const struct ring_view *view, struct inventory *inventory, struct error *err)
{
    if (view->timeline != 0 && !note_timeline(inventory, view->timeline, err))
        return false;
    if (ring_is_empty(view->phase) || view->end < view->base.position)
        return true;
    struct wal_range ring = {view->timeline, view->base.position, view->end, .in_ring = true};
    if (!array_add(&inventory->ranges, ring, err))
        return false;

    array_sort(&inventory->ranges, ranges_in_order);
    struct wal_range *last = inventory->ranges.items;
    for (size_t i = 1; i < inventory->ranges.count; i++) {
        if (!extend(last, &inventory->ranges.items[i]))
            *++last = inventory->ranges.items[i];
    }
    inventory->ranges.count = (size_t)(last - inventory->ranges.items) + 1;
    return true;
}

/* Without its history, what a timeline holds is still known. */
static bool note_unreadable_history(struct inventory *inventory, uint32_t timeline,
                                    struct wal_history *history, struct error *err)
{
    struct loss loss = {.kind = LOSS_HISTORY, .timeline = timeline};
    FOR_EACH (range, &inventory->ranges) {
        if (range->timeline == timeline)
            loss.to = range->to;
    }
    return array_add(&inventory->losses, loss, err) &&
           wal_history_parse(timeline, "", 0, history, err);
}

static bool trace_timeline(struct snapshot *snapshot, struct wal_timeline *timeline,
                           struct inventory *inventory, struct error *err)
{
    AUTO_HISTORY struct wal_history history = {0};
    if (!snapshot_history(snapshot, timeline->timeline, &history, err) &&
        (err->kind == ERROR_MOVED ||
         !note_unreadable_history(inventory, timeline->timeline, &history, err)))
        return false;
    /* A timeline that pmwal never followed has a stand-in for its history, which forks at 0. */
    if (wal_history_last(&history)->begin != 0) {
        timeline->parent = history.branches[history.count - 2].timeline;
        timeline->switchpoint = wal_history_last(&history)->begin;
    }
    return find_gaps(snapshot, &history, inventory, err) &&
           find_missing_end(snapshot, timeline->timeline, inventory, err);
}

bool snapshot_inventory(struct snapshot *snapshot, enum inventory_basis basis,
                        struct inventory *inventory, struct error *err)
{
    inventory_free(inventory);
    inventory->cluster = snapshot->cluster;
    if (!snapshot_know_end(snapshot, err) || !count_files(snapshot, basis, inventory, err) ||
        !count_ring(&snapshot->ring, inventory, err) ||
        !find_recorded_losses(snapshot, inventory, err))
        return false;
    FOR_EACH (timeline, &inventory->timelines) {
        if (!trace_timeline(snapshot, timeline, inventory, err))
            return false;
    }
    /* A gap may be all that is left of an ancestor. */
    FOR_EACH (loss, &inventory->losses) {
        if (loss->kind == LOSS_GAP && !note_timeline(inventory, loss->timeline, err))
            return false;
    }
    array_sort(&inventory->timelines, timelines_in_order);
    array_sort(&inventory->losses, losses_in_order);
    return true;
}

bool store_inventory(struct store *store, enum inventory_basis basis, struct inventory *inventory,
                     struct error *err)
{
    return ON_SNAPSHOT(store, snapshot, snapshot_inventory(snapshot, basis, inventory, err), err);
}
