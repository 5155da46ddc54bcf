#include "archive/prune.h"

#include "archive/internal.h"

/* Files go in batches of about this many: one catalog sync each, and a short wait for the drain. */
#define BATCH_FILES 32
/* In seconds. A clock that was ahead by less only delays pruning. */
#define CLOCK_ERROR_MAX 3600

struct pruner {
    struct archive *archive;
    const struct prune_rules *rules;
    struct prune_result *result;
    struct cluster_identity cluster;
    struct prune_needs needs;
    int64_t now;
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
        [HOLD_FUTURE] = "it is dated in the future, so retain_time cannot tell its age",
        [HOLD_FORWARD] = "it has not been forwarded",
        [HOLD_OFFSITE] = "it has not been sent off-site",
        [HOLD_CONSUMER] = "a slot or a streaming consumer needs it",
        [HOLD_ABANDONED] = "abandoned WAL starts there, and has not been accepted with skip-gap",
        [HOLD_BACKUP] = "a base backup needs it, until \"pmwal backup delete\" gives that up",
        [HOLD_NEWEST] = "it holds the store's newest WAL",
    };
    return reasons[hold];
}

static lsn_t position_of(const struct pruner *pruner, const struct catalog_entry *entry)
{
    return wal_name_start(&pruner->cluster, entry->name);
}

/* Adds the files of every timeline at the lowest position from pruner->next on. */
static bool add_next_position(struct pruner *pruner, lsn_t *lowest, struct error *err)
{
    AUTO_LISTING const struct listing *listing = archive_listing(pruner->archive);
    size_t first = pruner->batch.count;
    *lowest = UINT64_MAX;
    for (uint32_t timeline = 1; timeline != 0;) {
        const struct catalog_entry *entry =
            listing_from(listing, wal_name_at(&pruner->cluster, timeline, pruner->next, 0));
        if (entry == listing_end(listing))
            break;
        if (entry->name.timeline != timeline) {
            timeline = entry->name.timeline;
            continue;
        }
        if (position_of(pruner, entry) < *lowest) {
            *lowest = position_of(pruner, entry);
            pruner->batch.count = first;
        }
        for (; entry < listing_end(listing) && entry->name.timeline == timeline &&
               position_of(pruner, entry) == *lowest;
             entry++) {
            if (!array_add(&pruner->batch, *entry, err))
                return false;
        }
        timeline++;
    }
    return true;
}

static bool is_young(const struct pruner *pruner, const struct catalog_entry *entry)
{
    return pruner->rules->retain_time != 0 && entry->time > pruner->expiry;
}

static bool is_dated_ahead(const struct pruner *pruner, const struct catalog_entry *entry)
{
    return is_young(pruner, entry) && entry->time > pruner->now + CLOCK_ERROR_MAX;
}

static bool is_unwanted(const struct pruner *pruner, const struct catalog_entry *entry)
{
    const struct prune_rules *rules = pruner->rules;
    if (rules->before != 0)
        return position_of(pruner, entry) < segment_start(&pruner->cluster, rules->before);
    if (rules->has_backups && rules->follow_backups &&
        position_of(pruner, entry) < segment_start(&pruner->cluster, rules->backups))
        return true;
    /* So that its hold is reported. Its date alone never has it removed: our clock may be wrong. */
    if (is_dated_ahead(pruner, entry) && !rules->force)
        return true;
    return (rules->retain_time != 0 && !is_young(pruner, entry)) ||
           (rules->retain_size != 0 && pruner->bytes > rules->retain_size);
}

static enum prune_hold hold_on(const struct pruner *pruner, const struct catalog_entry *entry)
{
    lsn_t end = position_of(pruner, entry) + pruner->cluster.segment_size;
    if (end > pruner->needs.newest || entry->name.kind == WAL_PROVISIONAL)
        return HOLD_NEWEST;
    if (end > pruner->needs.abandoned)
        return HOLD_ABANDONED;
    if (pruner->rules->has_backups && end > pruner->rules->backups)
        return HOLD_BACKUP;
    if (is_young(pruner, entry) && !pruner->rules->force)
        return is_dated_ahead(pruner, entry) ? HOLD_FUTURE : HOLD_RETAIN_TIME;
    if (pruner->rules->forwarding && entry->name.kind != WAL_SKIPPED &&
        !(entry->flags & ENTRY_FORWARDED))
        return HOLD_FORWARD;
    const struct sent_wal *sent = &pruner->rules->sent;
    if (sent->awaited &&
        (end > sent->lsn || (entry->time >= sent->time && entry->time <= pruner->now)))
        return HOLD_OFFSITE;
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

/* 1. unlist the batch     a crash leaves files that the next rescan lists again
 * 2. remove its files     oldest first, so that what a crash leaves has no gap */
static bool remove_batch(struct pruner *pruner, bool *more, struct error *err)
{
    struct archive *archive = pruner->archive;
    HOLD(&archive->lock);
    if (!choose_batch(pruner, more, err))
        return false;
    if (pruner->rules->dry_run || pruner->batch.count == 0)
        return true;
    FOR_EACH (entry, &pruner->batch)
        entry->flags |= ENTRY_REMOVED;
    /* Without a reserve, the catalog may have no room until the files are gone. */
    bool unlisted = put_with_reserve(archive, pruner->batch.items, pruner->batch.count, err);
    if (!unlisted && err->kind != ERROR_FULL)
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
        struct archive_file file = archive_listed(pruner->archive, *entry);
        pruner->result->files++;
        pruner->result->bytes += entry->stored_size;
        if (rules->removed && !rules->removed(rules->context, &file, err))
            return false;
    }
    return true;
}

bool archive_prune(struct archive *archive, const struct cluster_identity *cluster,
                   struct prune_needs needs, const struct prune_rules *rules,
                   struct prune_result *result, struct error *err)
{
    const struct listing *listing = archive_listing(archive);
    struct archive_totals totals = listing->totals;
    listing_release(&listing);
    /* Stored times are whole seconds, so a file may be up to one younger than it says. */
    struct pruner pruner = {.archive = archive,
                            .rules = rules,
                            .result = result,
                            .cluster = *cluster,
                            .needs = needs,
                            .now = time(NULL),
                            .expiry =
                                time(NULL) - 1 - (rules->retain_time + NS_PER_S - 1) / NS_PER_S,
                            .bytes = totals.bytes};
    *result = (struct prune_result){0};
    if (totals.damaged) {
        fail_as(err, ERROR_DAMAGE, "cannot prune \"%s\" while its catalog is damaged",
                archive->directory.text);
        return with_hint(err, "The daemon rebuilds the catalog when it starts.");
    }
    bool more = pruner.cluster.segment_size != 0;
    bool sound = true;
    while (sound && more)
        sound = remove_batch(&pruner, &more, err) && report_batch(&pruner, err);
    free(pruner.batch.items);
    return sound;
}
