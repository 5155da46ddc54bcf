#include "store/prune.h"

#include "store/internal.h"
#include "util/array.h"

/* Files go in batches of about this many: one catalog sync each, and a short wait for the drain. */
#define BATCH_FILES 32

struct pruner {
    struct store *store;
    const struct prune_rules *rules;
    struct prune_result *result;
    struct cluster_identity cluster;
    lsn_t needed;   /* by the store itself */
    int64_t expiry; /* files stored up to then are older than retain_time */
    uint64_t bytes; /* that the archive holds without what has been chosen */
    lsn_t next;
    ARRAY_OF(struct catalog_entry) batch;
};

const char *prune_hold_reason(enum prune_hold hold)
{
    static const char *const reasons[] = {
        [HOLD_NONE] = "",
        [HOLD_RETAIN_TIME] = "it is younger than retain_time",
        [HOLD_FORWARD] = "it has not been forwarded",
        [HOLD_CONSUMER] = "a slot or a streaming consumer needs it",
        [HOLD_NEWEST] = "it holds the store's newest WAL",
    };
    return reasons[hold];
}

/* A position at or before the start of the ring's last record. */
static lsn_t last_record_bound(struct store *store, const struct ring_view *view)
{
    struct decoder_state decoder = view->base;
    struct error ignored;
    /* One chunk is read. If that fails the cursor stays, and the bound is only lower. */
    if (view->end > decoder.position)
        ring_check(store->ring, view, &decoder, decoder.position + 1, &ignored);
    lsn_t record = decoder.last.record_start ? decoder.last.record_start : decoder.record_start;
    return record != 0 ? min_u64(record, view->base.position) : view->base.position;
}

/* The receiver compares the last record with the primary's, so its segments stay. */
static bool find_needed(struct pruner *pruner, struct error *err)
{
    struct ring_view view;
    struct catalog_entry last;
    if (!store_view(pruner->store, &view, err))
        return false;
    if (!ring_is_empty(view.phase))
        pruner->needed = last_record_bound(pruner->store, &view);
    else if (store_last_archived(pruner->store, UINT32_MAX, &last))
        pruner->needed = wal_name_start(&pruner->cluster, last.name);
    return true;
}

/* A timeline's first entry from a position on, or else a later timeline's first. */
static bool entry_from(const struct pruner *pruner, uint32_t timeline, lsn_t lsn,
                       struct catalog_entry *entry)
{
    struct wal_name before = wal_name_at(&pruner->cluster, timeline, lsn, 0);
    return catalog_after(pruner->store->archive.catalog, before, entry);
}

static lsn_t position_of(const struct pruner *pruner, const struct catalog_entry *entry)
{
    return wal_name_start(&pruner->cluster, entry->name);
}

/* Adds the files of every timeline at the lowest position from pruner->next on. */
static bool add_next_position(struct pruner *pruner, lsn_t *lowest, struct error *err)
{
    struct catalog *catalog = pruner->store->archive.catalog;
    size_t first = pruner->batch.count;
    struct catalog_entry entry;
    *lowest = UINT64_MAX;
    for (uint32_t timeline = 1; timeline && entry_from(pruner, timeline, pruner->next, &entry);) {
        if (entry.name.timeline != timeline) {
            timeline = entry.name.timeline;
            continue;
        }
        if (position_of(pruner, &entry) < *lowest) {
            *lowest = position_of(pruner, &entry);
            pruner->batch.count = first;
        }
        while (entry.name.timeline == timeline && position_of(pruner, &entry) == *lowest) {
            if (!array_add(&pruner->batch, entry, err))
                return false;
            if (!catalog_after(catalog, entry.name, &entry))
                break;
        }
        timeline++;
    }
    return true;
}

static bool is_young(const struct pruner *pruner, const struct catalog_entry *entry)
{
    return pruner->rules->retain_time != 0 && entry->time > pruner->expiry;
}

static bool is_unwanted(const struct pruner *pruner, const struct catalog_entry *entry)
{
    const struct prune_rules *rules = pruner->rules;
    if (rules->before != 0)
        return position_of(pruner, entry) < segment_start(&pruner->cluster, rules->before);
    return (rules->retain_time != 0 && !is_young(pruner, entry)) ||
           (rules->retain_size != 0 && pruner->bytes > rules->retain_size);
}

static enum prune_hold hold_on(const struct pruner *pruner, const struct catalog_entry *entry)
{
    lsn_t end = position_of(pruner, entry) + pruner->cluster.segment_size;
    if (end > pruner->needed || entry->name.kind == WAL_PROVISIONAL)
        return HOLD_NEWEST;
    if (is_young(pruner, entry))
        return HOLD_RETAIN_TIME;
    if (pruner->rules->forwarding && entry->name.kind != WAL_SKIPPED &&
        !(entry->flags & ENTRY_FORWARDED))
        return HOLD_FORWARD;
    return end > pruner->rules->consumed ? HOLD_CONSUMER : HOLD_NONE;
}

/* The files of one position go together or not at all. */
static bool may_go(struct pruner *pruner, size_t first)
{
    uint64_t bytes = 0;
    for (size_t i = first; i < pruner->batch.count; i++) {
        const struct catalog_entry *entry = &pruner->batch.items[i];
        if (!is_unwanted(pruner, entry))
            return false;
        pruner->result->hold = hold_on(pruner, entry);
        pruner->result->held = entry->name;
        if (pruner->result->hold != HOLD_NONE)
            return false;
        bytes += entry->stored_size;
    }
    pruner->bytes -= min_u64(bytes, pruner->bytes);
    return first < pruner->batch.count;
}

static bool choose_batch(struct pruner *pruner, bool *more, struct error *err)
{
    pruner->batch.count = 0;
    while (*more && pruner->batch.count < BATCH_FILES) {
        size_t first = pruner->batch.count;
        lsn_t position;
        if (!add_next_position(pruner, &position, err))
            return false;
        *more = may_go(pruner, first);
        if (*more)
            pruner->next = position + pruner->cluster.segment_size;
        else
            pruner->batch.count = first;
    }
    return true;
}

/* 1. unlist the batch     a crash leaves files that the next sweep lists again
 * 2. remove its files     oldest first, so that what a crash leaves has no gap */
static bool remove_batch(struct pruner *pruner, bool *more, struct error *err)
{
    struct archive *archive = &pruner->store->archive;
    HOLD(&archive->changing);
    if (!choose_batch(pruner, more, err))
        return false;
    if (pruner->rules->dry_run || pruner->batch.count == 0)
        return true;
    FOR_EACH (entry, &pruner->batch)
        entry->flags |= ENTRY_REMOVED;
    /* On a full disk the catalog may have no room until the files are gone. */
    bool unlisted = catalog_put(archive->catalog, pruner->batch.items, pruner->batch.count, err);
    if (!unlisted && errno != ENOSPC && errno != EDQUOT)
        return false;
    FOR_EACH (entry, &pruner->batch) {
        if (entry->name.kind != WAL_SKIPPED &&
            !file_remove(archive_listed(archive, *entry).path.text, err))
            return false;
    }
    return directory_sync(archive->directory.text, err) &&
           (unlisted ||
            catalog_put(archive->catalog, pruner->batch.items, pruner->batch.count, err));
}

static bool report_batch(struct pruner *pruner, struct error *err)
{
    const struct prune_rules *rules = pruner->rules;
    FOR_EACH (entry, &pruner->batch) {
        if (entry->name.kind == WAL_SKIPPED)
            continue;
        struct archive_file file = archive_listed(&pruner->store->archive, *entry);
        pruner->result->files++;
        pruner->result->bytes += entry->stored_size;
        if (rules->removed && !rules->removed(rules->context, &file, err))
            return false;
    }
    return true;
}

bool store_prune(struct store *store, const struct prune_rules *rules, struct prune_result *result,
                 struct error *err)
{
    struct catalog_totals totals = catalog_totals(store->archive.catalog);
    /* Stored times are whole seconds, so a file may be up to one younger than it says. */
    struct pruner pruner = {.store = store,
                            .rules = rules,
                            .result = result,
                            .cluster = store_cluster(store),
                            .expiry =
                                time(NULL) - 1 - (rules->retain_time + NS_PER_S - 1) / NS_PER_S,
                            .bytes = totals.bytes};
    *result = (struct prune_result){0};
    if (totals.damaged) {
        fail_as(err, ERROR_DAMAGE, "cannot prune \"%s\" while its catalog is damaged",
                store->directory.text);
        return with_hint(err, "The daemon rebuilds the catalog when it starts.");
    }
    bool more = pruner.cluster.segment_size != 0;
    bool sound = !more || find_needed(&pruner, err);
    while (sound && more)
        sound = remove_batch(&pruner, &more, err) && report_batch(&pruner, err);
    free(pruner.batch.items);
    return sound;
}
