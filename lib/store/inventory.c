#include "store/inventory.h"

#include "store/internal.h"

struct census {
    struct store *store;
    enum inventory_basis basis;
    struct inventory *inventory;
    struct ring_view view;
    ARRAY_OF(struct wal_gap) accepted;
    bool any_missing;
    struct catalog_entry first_missing;
};

void inventory_free(struct inventory *inventory)
{
    free(inventory->timelines.items);
    free(inventory->ranges.items);
    free(inventory->gaps.items);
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

static int gaps_in_order(const void *left, const void *right)
{
    const struct wal_gap *a = left, *b = right;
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
static bool join(struct wal_range *range, const struct wal_range *next)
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
    return (count > 0 && join(&inventory->ranges.items[count - 1], &range)) ||
           array_add(&inventory->ranges, range, err);
}

static struct wal_range range_of(const struct census *census, const struct catalog_entry *entry)
{
    const struct cluster_identity *cluster = &census->inventory->cluster;
    lsn_t start = wal_name_start(cluster, entry->name);
    lsn_t end = start + cluster->segment_size;
    /* A provisional file is as good as whole once the ring has checked its last record. */
    bool whole = entry->name.kind == WAL_SEGMENT ||
                 (entry->name.kind == WAL_PROVISIONAL &&
                  entry->name.timeline == census->view.timeline && census->view.end >= end);
    return (struct wal_range){.timeline = entry->name.timeline,
                              .from = start,
                              .to = whole ? end : start + entry->length,
                              .files = 1,
                              .bytes = entry->stored_size,
                              .first_time = entry->time,
                              .last_time = entry->time};
}

static bool is_missing(struct census *census, const struct catalog_entry *entry)
{
    if (census->basis == INVENTORY_LISTED ||
        access(archive_listed(&census->store->archive, *entry).path.text, F_OK) == 0 ||
        errno != ENOENT)
        return false;
    if (!census->any_missing)
        census->first_missing = *entry;
    census->any_missing = true;
    return true;
}

static bool count_entry(struct census *census, const struct catalog_entry *entry, struct error *err)
{
    struct inventory *inventory = census->inventory;
    if (entry->name.kind == WAL_SKIPPED) {
        lsn_t from = wal_name_start(&inventory->cluster, entry->name);
        lsn_t to = from + (lsn_t)entry->name.detail * inventory->cluster.segment_size;
        struct wal_gap gap = {entry->name.timeline, from, to, true};
        return array_add(&census->accepted, gap, err);
    }
    if (is_missing(census, entry))
        return true;
    inventory->files++;
    inventory->bytes += entry->stored_size;
    if (!note_timeline(inventory, entry->name.timeline, err))
        return false;
    return !wal_name_holds_wal(entry->name) || entry->length == 0 ||
           add_range(inventory, range_of(census, entry), err);
}

static bool count_ring(struct census *census, struct error *err)
{
    struct inventory *inventory = census->inventory;
    const struct ring_view *view = &census->view;
    if (ring_is_empty(view->phase) || view->end < view->base.position)
        return true;
    /* Even an empty ring says that WAL reached its base. */
    struct wal_range ring = {view->timeline, view->base.position, view->end, .in_ring = true};
    if (!note_timeline(inventory, view->timeline, err) || !array_add(&inventory->ranges, ring, err))
        return false;

    array_sort(&inventory->ranges, ranges_in_order);
    struct wal_range *last = inventory->ranges.items;
    for (size_t i = 1; i < inventory->ranges.count; i++) {
        if (!join(last, &inventory->ranges.items[i]))
            *++last = inventory->ranges.items[i];
    }
    inventory->ranges.count = (size_t)(last - inventory->ranges.items) + 1;
    return true;
}

/* Timelines share their ancestors, and so may find the same gap. */
static bool add_gap(struct census *census, struct wal_gap gap, struct error *err)
{
    FOR_EACH (skipped, &census->accepted)
        gap.accepted |= skipped->from <= gap.from && gap.to <= skipped->to;
    FOR_EACH (known, &census->inventory->gaps) {
        if (known->timeline == gap.timeline && known->from == gap.from) {
            if (gap.to > known->to)
                *known = gap;
            return true;
        }
    }
    return array_add(&census->inventory->gaps, gap, err);
}

static bool add_gaps(struct census *census, const struct wal_history *history, lsn_t from, lsn_t to,
                     struct error *err)
{
    while (from < to) {
        const struct wal_branch *branch = wal_history_at(history, from);
        struct wal_gap gap = {branch->timeline, from, min_u64(to, branch->end), false};
        if (!add_gap(census, gap, err))
            return false;
        from = gap.to;
    }
    return true;
}

/* Walks the WAL that a restore to this history's tip would replay. A timeline's first file also
 * holds its parent's bytes from the start of that segment. */
static bool find_gaps(struct census *census, const struct wal_history *history, struct error *err)
{
    lsn_t reached = 0;
    for (size_t i = 0; i < history->count; i++) {
        const struct wal_branch *branch = &history->branches[i];
        FOR_EACH (range, &census->inventory->ranges) {
            if (range->timeline != branch->timeline || range->from >= branch->end)
                continue;
            if (reached != 0 && !add_gaps(census, history, reached, range->from, err))
                return false;
            reached = max_u64(reached, min_u64(range->to, branch->end));
        }
    }
    return true;
}

static bool trace_timeline(struct census *census, struct wal_timeline *timeline, struct error *err)
{
    AUTO_HISTORY struct wal_history history = {0};
    /* A damaged history file is for verify to report. What its timeline holds is still known. */
    if (!store_history(census->store, timeline->timeline, &history, err) &&
        (err->kind != ERROR_DAMAGE || !wal_history_parse(timeline->timeline, "", 0, &history, err)))
        return false;
    if (history.count > 1) {
        timeline->parent = history.branches[history.count - 2].timeline;
        timeline->switchpoint = wal_history_last(&history)->begin;
    }
    return find_gaps(census, &history, err);
}

static bool take_census(struct census *census, struct error *err)
{
    struct inventory *inventory = census->inventory;
    struct catalog *catalog = census->store->archive.catalog;
    struct catalog_entry entry = {.name = CATALOG_START};
    if (!store_view(census->store, &census->view, err))
        return false;
    inventory->cluster = store_cluster(census->store);
    while (catalog_after(catalog, entry.name, &entry)) {
        if (!count_entry(census, &entry, err))
            return false;
    }
    if (!count_ring(census, err))
        return false;
    FOR_EACH (timeline, &inventory->timelines) {
        if (!trace_timeline(census, timeline, err))
            return false;
    }
    /* A gap may be all that is left of an ancestor. */
    FOR_EACH (gap, &inventory->gaps) {
        if (!note_timeline(inventory, gap->timeline, err))
            return false;
    }
    array_sort(&inventory->timelines, timelines_in_order);
    array_sort(&inventory->gaps, gaps_in_order);
    return true;
}

/* Files that are pruned or renamed during a census can look like a gap. */
static bool was_disturbed(struct census *census, struct wal_name oldest)
{
    struct catalog *catalog = census->store->archive.catalog;
    struct catalog_entry entry;
    return (census->any_missing && !catalog_find(catalog, census->first_missing.name, &entry)) ||
           (census->inventory->gaps.count > 0 && !catalog_find(catalog, oldest, &entry));
}

bool store_inventory(struct store *store, enum inventory_basis basis, struct inventory *inventory,
                     struct error *err)
{
    for (int tries = 1;; tries++) {
        struct census census = {.store = store, .basis = basis, .inventory = inventory};
        struct catalog_entry oldest = {0};
        catalog_after(store->archive.catalog, wal_history_name(UINT32_MAX), &oldest);
        bool counted = take_census(&census, err);
        free(census.accepted.items);
        if (!counted || (census.any_missing && !store_refresh(store, err)))
            return false;
        if (tries == STORE_TRIES || !was_disturbed(&census, oldest.name))
            return true;
        inventory_free(inventory);
    }
}
