/* The policy on foreign timelines: those that no primary has shown to pmwal. A promoted copy that
 * inherited archive_command would otherwise send every restore down its own timeline.
 *
 *   - While a primary streams, a push of a later timeline is refused, and set aside.
 *   - On meeting a primary, the pushed files of later timelines are set aside, and so are those of
 *     a timeline whose history differs from the primary's.
 *   - With no primary, a later timeline may be pushed, history file first. One that was set aside
 *     before may come back only if it leaves out none of the stored WAL.
 *   - Standbys are not led onto a pushed timeline that leaves out streamed WAL.
 *
 * store/rivals.h has the policy for stream = off. */
#include "store/internal.h"
#include "store/writer.h"

#define FOREIGN_HINT                                                                               \
    "Turn archiving off on a promoted copy. After a real failover, point primary_conninfo at the " \
    "new primary."

/* Consecutive entries of a listing. */
struct run {
    const struct catalog_entry *first;
    const struct catalog_entry *end;
};

static bool refuse_if_streamed(struct run run, struct error *err)
{
    for (const struct catalog_entry *entry = run.first; entry < run.end; entry++) {
        if (!(entry->flags & ENTRY_STREAMED))
            continue;
        fail_as(err, ERROR_CONFLICT, "pmwal has already followed another server onto timeline %u",
                entry->name.timeline);
        return with_hint(err, "Point primary_conninfo at that server, or close this store with "
                              "\"pmwal retire\" and start a new one.");
    }
    return true;
}

static bool set_aside_run(struct archive *archive, struct run run, size_t *count, struct error *err)
{
    for (const struct catalog_entry *entry = run.first; entry < run.end; entry++, ++*count) {
        struct archive_file file = archive_listed(archive, *entry);
        if (!archive_set_aside(archive, &file, err))
            return false;
    }
    return true;
}

/* Both are looked at first, so that a server that is refused changes nothing. */
static bool set_aside(struct archive *archive, struct run first, struct run second, size_t *count,
                      struct error *err)
{
    return refuse_if_streamed(first, err) && refuse_if_streamed(second, err) &&
           set_aside_run(archive, first, count, err) && set_aside_run(archive, second, count, err);
}

static const struct catalog_entry *first_wal_of(const struct listing *listing, uint32_t timeline)
{
    return listing_from(listing, (struct wal_name){.timeline = timeline});
}

static const struct catalog_entry *first_wal_after(const struct listing *listing, uint32_t timeline)
{
    return listing_from(listing, (struct wal_name){.timeline = timeline, .high = UINT32_MAX});
}

/* A restore counts up from the primary's timeline, and is given unlisted files too. One may have
 * been copied in, or a crash may have come between unlisting it and moving it. */
static bool list_later_histories(struct store *store, uint32_t timeline, struct error *err)
{
    AUTO_SNAPSHOT struct snapshot snapshot = snapshot_take(store);
    struct stored_copy copy;
    while (find_copy(&snapshot, wal_history_name(++timeline), &copy, err)) {
        if (!copy.exists)
            return true;
        if (!copy.file.listed && !archive_add(store->archive, &copy.file, err))
            return false;
    }
    /* A file that fails its check is refused to restores as well. */
    return err->kind == ERROR_DAMAGE;
}

/* The history files go first, so that restores are safe from the first step on. */
static bool set_aside_later(struct snapshot *snapshot, uint32_t timeline, size_t *count,
                            struct error *err)
{
    const struct listing *listing = snapshot->listing;
    struct run histories = {listing_from(listing, wal_history_name(timeline + 1)),
                            first_wal_of(listing, 0)};
    struct run wal = {first_wal_after(listing, timeline), listing_end(listing)};
    return set_aside(snapshot->store->archive, histories, wal, count, err);
}

bool store_set_aside_foreign(struct store *store, uint32_t timeline, size_t *count,
                             struct error *err)
{
    *count = 0;
    return timeline == UINT32_MAX ||
           (list_later_histories(store, timeline, err) &&
            ON_SNAPSHOT(store, snapshot, set_aside_later(snapshot, timeline, count, err), err));
}

/* Only its history file tells this timeline from the primary's, so here that goes last. */
static bool set_aside_namesake(struct snapshot *snapshot, uint32_t timeline, size_t *count,
                               struct error *err)
{
    const struct listing *listing = snapshot->listing;
    const struct catalog_entry *history = listing_find(listing, wal_history_name(timeline));
    struct run wal = {first_wal_of(listing, timeline), first_wal_after(listing, timeline)};
    return set_aside(snapshot->store->archive, wal,
                     (struct run){history, history ? history + 1 : NULL}, count, err);
}

bool store_set_aside_namesake(struct store *store, uint32_t timeline, struct error *err)
{
    size_t count = 0;
    if (!ON_SNAPSHOT(store, snapshot, set_aside_namesake(snapshot, timeline, &count, err), err))
        return false;
    error_set(err, ERROR_CONFLICT, "set aside %zu files of another server's timeline %u", count,
              timeline);
    store_notify(store, err);
    return true;
}

/* A standby that follows a timeline cannot come back. */
static bool is_trusted(struct snapshot *snapshot, uint32_t timeline, bool *trusted,
                       struct error *err)
{
    const struct ring_view *ring = &snapshot->ring;
    AUTO_HISTORY struct wal_history history = {0};
    *trusted =
        !snapshot->store->options.stream || ring->timeline == 0 || ring->timeline == timeline;
    if (*trusted)
        return true;
    if (!snapshot_history(snapshot, timeline, &history, err))
        return false;
    const struct wal_branch *streamed = wal_history_find(&history, ring->timeline);
    *trusted = streamed && streamed->end >= ring->end;
    return true;
}

bool snapshot_wal_end(struct snapshot *snapshot, struct store_wal_end *end, struct error *err)
{
    const struct ring_view *ring = &snapshot->ring;
    const struct catalog_entry *last = NULL;
    bool trusted = false;
    if (!snapshot_know_end(snapshot, err))
        return false;
    *end = (struct store_wal_end){ring->timeline, ring->timeline ? snapshot_ring_end(snapshot) : 0};
    for (uint32_t timeline = UINT32_MAX; !trusted; timeline = last->name.timeline - 1) {
        last = listing_last_wal(snapshot->listing, timeline);
        if (!last || last->name.timeline < ring->timeline)
            return true;
        if (!is_trusted(snapshot, last->name.timeline, &trusted, err))
            return false;
    }
    lsn_t lsn = wal_name_start(&snapshot->cluster, last->name) +
                (last->name.kind == WAL_SEGMENT ? snapshot->cluster.segment_size : last->length);
    end->end = last->name.timeline > end->timeline ? lsn : max_u64(lsn, end->end);
    end->timeline = last->name.timeline;
    return true;
}

bool store_wal_end(struct store *store, struct store_wal_end *end, struct error *err)
{
    return ON_SNAPSHOT(store, snapshot, snapshot_wal_end(snapshot, end, err), err);
}

bool store_flushed_end(struct store *store, struct store_wal_end *end, struct error *err)
{
    return ON_SNAPSHOT(store, snapshot, snapshot_wal_end(without_tail(snapshot), end, err), err);
}

/* An archiver never gives up, so a copy's next try may come just after the primary has died. */
static bool admit_history(struct snapshot *snapshot, const struct archive_file *staged,
                          struct store_wal_end end, struct error *err)
{
    struct stored_copy copy = copy_of_file(&snapshot->cluster, staged);
    AUTO_HISTORY struct wal_history theirs = {0};
    AUTO_HISTORY struct wal_history ours = {0};
    if (!archive_was_set_aside(snapshot->store->archive, staged))
        return true;
    if (!read_history(snapshot->store, &copy, &theirs, err) ||
        !snapshot_history(snapshot, end.timeline, &ours, err))
        return false;
    lsn_t switchpoint = wal_history_switchpoint(&ours, &theirs);
    if (switchpoint >= end.end)
        return true;
    fail_as(err, ERROR_CONFLICT,
            "timeline %u was set aside earlier, and would hide from restores what the primary "
            "wrote after " LSN_FORMAT,
            copy.name.timeline, LSN_ARGS(switchpoint));
    return with_hint(err, FOREIGN_HINT);
}

bool admit_timeline(struct snapshot *snapshot, struct archive_file *staged, uint32_t live_timeline,
                    struct error *err)
{
    const struct ring_view *ring = &snapshot->ring;
    struct wal_name name = staged->entry.name;
    if (live_timeline != 0 && name.timeline > live_timeline) {
        if (!archive_set_aside(snapshot->store->archive, staged, err))
            return false;
        fail_as(err, ERROR_CONFLICT,
                "\"%s\" is of timeline %u, but the primary is still streaming timeline %u",
                wal_name_format(name).text, name.timeline, live_timeline);
        return with_hint(err, "It is set aside. " FOREIGN_HINT);
    }
    if (!snapshot_know_end(snapshot, err))
        return false;
    if (!snapshot->store->options.stream)
        return admit_without_stream(snapshot, staged, err);
    struct store_wal_end end = {ring->timeline, max_u64(ring->end, ring->lost_end)};
    if (ring->timeline == 0 && !snapshot_wal_end(snapshot, &end, err))
        return false;
    if (end.timeline == 0 || name.timeline <= end.timeline ||
        listing_find(snapshot->listing, wal_history_name(name.timeline)))
        return true;
    if (name.kind == WAL_HISTORY)
        return admit_history(snapshot, staged, end, err);
    fail_as(err, ERROR_CONFLICT, "\"%s\" is of timeline %u, whose history file is not in the store",
            wal_name_format(name).text, name.timeline);
    return with_hint(err, FOREIGN_HINT);
}
