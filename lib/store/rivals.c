#include "store/rivals.h"

#include "store/abandoned.h"
#include "store/internal.h"
#include "store/writer.h"

/* NULL if there is none. History files come first in a listing. */
static const struct catalog_entry *history_from(const struct listing *listing, uint32_t timeline)
{
    const struct catalog_entry *entry = listing_from(listing, wal_history_name(timeline));
    return entry < listing_end(listing) && entry->name.kind == WAL_HISTORY ? entry : NULL;
}

static const struct catalog_entry *newest_history(const struct listing *listing)
{
    const struct catalog_entry *wal = listing_from(listing, (struct wal_name){0});
    return wal > listing->items ? wal - 1 : NULL;
}

uint32_t rival_after(const struct listing *listing, uint32_t timeline)
{
    const struct catalog_entry *next = history_from(listing, timeline + 1);
    return next && !(newest_history(listing)->flags & ENTRY_STREAMED) ? next->name.timeline : 0;
}

static bool has_ancestry(const struct listing *listing, uint32_t timeline)
{
    return timeline == 1 || listing_find(listing, wal_history_name(timeline));
}

/* The part of a timeline, up to this file's end, that a later history leaves out. It is empty, with
 * from >= to, if there is none. */
static bool find_left_out(struct snapshot *snapshot, const struct catalog_entry *file,
                          const struct wal_history *later, struct abandoned_tail *tail,
                          struct error *err)
{
    AUTO_HISTORY struct wal_history own = {0};
    uint32_t timeline = file->name.timeline;
    const struct wal_branch *ancestor = wal_history_find(later, timeline);
    *tail = (struct abandoned_tail){.timeline = timeline,
                                    .from = ancestor ? ancestor->end : UINT64_MAX,
                                    .to = wal_name_start(&snapshot->cluster, file->name) +
                                          file->length};
    if (ancestor || !has_ancestry(snapshot->listing, timeline))
        return true;
    if (!snapshot_history(snapshot, timeline, &own, err))
        return false;
    tail->from = wal_history_switchpoint(&own, later);
    return true;
}

static bool record_left_out(struct snapshot *snapshot, const struct catalog_entry *file,
                            const struct stored_copy *history_file, struct error *err)
{
    AUTO_HISTORY struct wal_history later = {0};
    struct abandoned_tail tail;
    /* A damaged history is a loss of its own, and must not stop the archiver. */
    if (!read_history(snapshot->store, history_file, &later, err) ||
        !find_left_out(snapshot, file, &later, &tail, err))
        return err->kind == ERROR_DAMAGE;
    return tail.from >= tail.to ||
           store_record_abandoned(snapshot->store, tail.timeline, tail.from, tail.to, err);
}

static bool refuse_if_set_aside(struct snapshot *snapshot, struct wal_name name, struct error *err)
{
    struct path path;
    if (has_ancestry(snapshot->listing, name.timeline))
        return true;
    if (!archive_find_set_aside(snapshot->store->archive, wal_history_name(name.timeline), &path,
                                err))
        return err->kind == ERROR_ABSENT;
    fail_as(err, ERROR_CONFLICT, "\"%s\" is of timeline %u, which was set aside",
            wal_name_format(name).text, name.timeline);
    return with_hint(err, "Turn archiving off on that server. If it is the primary after all, push "
                          "its history file again, and then the rest of its WAL.");
}

/* This comes before the install, so that no crash can leave a rival unreported. */
bool admit_without_stream(struct snapshot *snapshot, const struct archive_file *staged,
                          struct error *err)
{
    const struct listing *listing = snapshot->listing;
    const struct catalog_entry *newest = newest_history(listing);
    struct wal_name name = staged->entry.name;
    bool superseded = newest && newest->name.timeline > name.timeline;
    if (listing_find(listing, name))
        return true;
    if (name.kind == WAL_HISTORY) {
        const struct catalog_entry *last = listing_last_wal(listing, name.timeline - 1);
        struct stored_copy pushed = copy_of_file(&snapshot->cluster, staged);
        return superseded || !last || record_left_out(snapshot, last, &pushed, err);
    }
    if (!refuse_if_set_aside(snapshot, name, err))
        return false;
    /* A partial file is the promoted server's own, and no sign that another goes on. */
    if (!superseded || name.kind != WAL_SEGMENT)
        return true;
    struct archive_file listed = archive_listed(snapshot->store->archive, *newest);
    struct stored_copy history = copy_of_file(&snapshot->cluster, &listed);
    return record_left_out(snapshot, &staged->entry, &history, err);
}

/* An interrupted run has already taken the history file. */
static bool check_history_was_set_aside(struct snapshot *snapshot, uint32_t timeline,
                                        struct error *err)
{
    struct path path;
    if (archive_find_set_aside(snapshot->store->archive, wal_history_name(timeline), &path, err))
        return true;
    if (err->kind != ERROR_ABSENT)
        return false;
    fail(err, "timeline %u has no history file in the store, so it may be the primary's", timeline);
    return with_hint(err, "Give \"%s\" to \"pmwal archive-push\", and try again.",
                     wal_name_format(wal_history_name(timeline)).text);
}

/* Otherwise it continues the WAL that is kept, and restores would lose its commits for nothing. */
static bool check_is_rival(struct snapshot *snapshot, uint32_t timeline,
                           const struct catalog_entry *last, struct error *err)
{
    AUTO_HISTORY struct wal_history history = {0};
    struct abandoned_tail tail = {0};
    if (!has_ancestry(snapshot->listing, timeline))
        return check_history_was_set_aside(snapshot, timeline, err);
    if (!snapshot_history(snapshot, timeline, &history, err) ||
        (last && !find_left_out(snapshot, last, &history, &tail, err)))
        return false;
    if (tail.from < tail.to)
        return true;
    fail(err, "timeline %u leaves out no stored WAL, so it may be the primary's", timeline);
    return with_hint(err,
                     "If the primary is on an earlier one, run pg_switch_wal() there, wait for "
                     "its archiver, and try again. If it is on this one, accept what that leaves "
                     "out with \"pmwal skip-gap\".");
}

static bool plan(struct snapshot *snapshot, uint32_t timeline, struct set_aside_result *result,
                 struct error *err)
{
    const struct listing *listing = snapshot->listing;
    const struct catalog_entry *last = listing_last_wal(listing, timeline - 1);
    bool streamed = snapshot->ring.timeline >= timeline;
    *result = (struct set_aside_result){.timeline = last ? last->name.timeline : 0};
    FOR_EACH (entry, listing) {
        result->files += entry->name.timeline >= timeline;
        streamed |= entry->name.timeline >= timeline && (entry->flags & ENTRY_STREAMED);
    }
    if (streamed) {
        fail_as(err, ERROR_CONFLICT,
                "pmwal has streamed timeline %u or a later one, and may have acknowledged its "
                "commits",
                timeline);
        return with_hint(err, "To follow another server, close this store with \"pmwal retire\" "
                              "and start a new one.");
    }
    if (result->files == 0) {
        fail(err, "the store has no timeline %u, nor a later one", timeline);
        return with_hint(err, "\"pmwal list\" shows what is stored.");
    }
    /* Every later timeline is checked too: a real failover takes the number after a copy's. */
    uint32_t checked = 0;
    FOR_EACH (entry, listing) {
        if (entry->name.timeline < timeline || entry->name.timeline == checked)
            continue;
        checked = entry->name.timeline;
        if (!check_is_rival(snapshot, checked, last, err))
            return false;
    }
    return true;
}

/* The tail of a timeline stays a loss while any later one is left. */
static bool forget_tails(struct store *store, uint32_t kept, struct error *err)
{
    AUTO_SNAPSHOT struct snapshot snapshot = snapshot_take(store);
    for (size_t i = 0; i < ABANDONED_TAILS_MAX; i++) {
        const struct abandoned_tail *tail = &snapshot.control.abandoned[i];
        if (tail_is_a_loss(tail) && tail->timeline >= max_u64(kept, snapshot.ring.timeline) &&
            !history_from(snapshot.listing, tail->timeline + 1) &&
            !store_accept_abandoned(store, tail->timeline, err))
            return false;
    }
    return true;
}

bool store_set_aside_rival(struct store *store, uint32_t timeline, bool dry_run,
                           struct set_aside_result *result, struct error *err)
{
    if (timeline < 2)
        return fail(err, "timeline %u cannot be set aside: only a later one can", timeline);
    return ON_SNAPSHOT(store, snapshot, plan(snapshot, timeline, result, err), err) &&
           (dry_run || (store_set_aside_foreign(store, timeline - 1, &result->files, err) &&
                        forget_tails(store, result->timeline, err)));
}
