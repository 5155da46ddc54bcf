/* Answers a restore. PostgreSQL takes "not found" and a short segment alike for the end of WAL, so
 * both are given only when nothing in the store says that there should be more. */
#include "store/health.h"
#include "store/internal.h"
#include "store/wal_reader.h"

static bool descends(struct store *store, uint32_t timeline, struct wal_name name, bool *found,
                     struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    AUTO_HISTORY struct wal_history history = {0};
    if (!store_history(store, timeline, &history, err))
        return false;
    *found = wal_history_file_timeline(&history, &cluster, wal_name_start(&cluster, name)) ==
             name.timeline;
    return true;
}

/* Whether the store has WAL that can be reached only through the whole of this segment. */
static bool has_descendant(struct store *store, struct wal_name name, bool *found,
                           struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    lsn_t end = wal_name_start(&cluster, name) + cluster.segment_size;
    struct ring_view view;
    struct catalog_entry last;
    *found = false;
    if (!store_view(store, &view, err))
        return false;
    if (view.timeline >= name.timeline && view.end > end &&
        !descends(store, view.timeline, name, found, err))
        return false;
    for (uint32_t timeline = UINT32_MAX; !*found && store_last_archived(store, timeline, &last) &&
                                         last.name.timeline >= name.timeline;
         timeline = last.name.timeline - 1) {
        if (wal_name_start(&cluster, last.name) >= end &&
            !descends(store, last.name.timeline, name, found, err))
            return false;
    }
    return true;
}

/* Like store_locate, but refuses a segment that lacks WAL that was once acknowledged. */
static bool locate_complete(struct store *store, struct wal_name name, struct store_place *place,
                            struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    lsn_t start = wal_name_start(&cluster, name);
    struct ring_view view;
    struct ring_view later;
    if (!store_view(store, &view, err))
        return false;
    bool found = store_locate(store, name, place, err);
    if (found ? place->info.finished : err->kind != ERROR_ABSENT)
        return found;
    lsn_t held = start + (found ? place->info.length : 0);
    if (!store_view(store, &later, err))
        return false;
    /* A recovery may have cut the segment short, and begun to owe the rest. */
    if (later.epoch != view.epoch)
        return fail_as(err, ERROR_MOVED, "the ring changed while \"%s\" was being looked up",
                       wal_name_format(name).text);
    struct control control = store_control(store);
    const struct lost_range *recorded = control_lost_range(&control, name.timeline);
    struct lost_range range = recorded ? *recorded : (struct lost_range){0};
    if (view.timeline == name.timeline && view.lost_end != 0)
        range =
            (struct lost_range){.timeline = view.timeline, .from = view.end, .to = view.lost_end};
    if (held >= range.to || start + cluster.segment_size <= range.from)
        return found;
    fail_as(err, ERROR_DAMAGE,
            "acknowledged WAL from " LSN_FORMAT " to " LSN_FORMAT " was damaged in the ring",
            LSN_ARGS(range.from), LSN_ARGS(range.to));
    return with_hint(
        err, "%s To restore without it, run \"pmwal skip-gap\" first.",
        view.timeline == name.timeline
            ? "Let pmwal fetch it from the primary again."
            : "If the old primary has the segment, give it to \"pmwal archive-push\".");
}

/* A timeline's first segment begins as its parent's. Without it, a restore would go on to the
 * parent's file and replay what was abandoned there. While its own copy stops short of the fork,
 * an ancestor's may have more. */
static bool locate_inherited(struct store *store, struct wal_name name, struct store_place *place,
                             struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    lsn_t start = wal_name_start(&cluster, name);
    AUTO_HISTORY struct wal_history history = {0};
    bool found = locate_complete(store, name, place, err);
    if (found ? place->info.finished : err->kind != ERROR_ABSENT)
        return found;
    if (!store_history(store, name.timeline, &history, err))
        return false;
    for (const struct wal_branch *child = wal_history_last(&history);
         child > history.branches && segment_start(&cluster, child->begin) == start &&
         (!found || place->info.length < child->begin - start);
         child--) {
        struct wal_name parent = wal_name_at(&cluster, child[-1].timeline, start, WAL_SEGMENT);
        struct store_place inherited;
        if (!locate_complete(store, parent, &inherited, err)) {
            if (err->kind != ERROR_ABSENT)
                return false;
            continue;
        }
        inherited.info.length = min_u64(inherited.info.length, child->begin - start);
        inherited.info.finished = false;
        bool better = !found;
        if (found && inherited.info.length > place->info.length &&
            !store_places_agree(store, place, &inherited, &better, err))
            return false;
        if (better)
            *place = inherited;
        found = true;
    }
    return found ||
           fail_as(err, ERROR_ABSENT, "\"%s\" is not in the store", wal_name_format(name).text);
}

static bool report_gap(struct wal_name name, const struct store_place *unfinished,
                       struct error *err)
{
    struct wal_name_text text = wal_name_format(name);
    if (unfinished) {
        fail_as(err, ERROR_GAP,
                "gap in the store: \"%s\" stops after %" PRIu64 " bytes, but later WAL follows it",
                text.text, unfinished->info.length);
        return with_hint(err,
                         "Use a base backup from after the gap. To recover up to the gap, fetch "
                         "\"%s.partial\" into pg_wal without that suffix.",
                         text.text);
    }
    fail_as(err, ERROR_GAP, "gap in the store: \"%s\" is missing, but later WAL follows it",
            text.text);
    return with_hint(err, "Use a base backup from after the gap, or give the file to \"pmwal "
                          "archive-push\". \"pmwal list\" shows what is stored.");
}

/* Fails for a segment that may have held more, before an unsafe shutdown. */
static bool is_beyond_doubt(struct store *store, struct wal_name name, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    struct store_wal_end wal_end;
    struct error doubt;
    if (!store_end_is_in_doubt(store, &doubt))
        return true;
    if (!store_wal_end(store, &wal_end, err))
        return false;
    if (name.timeline != wal_end.timeline ||
        wal_name_start(&cluster, name) + cluster.segment_size <= wal_end.end)
        return true;
    *err = doubt;
    return false;
}

static bool locate_unfinished(struct store *store, struct wal_name name, struct store_place *place,
                              struct error *err)
{
    /* Asked first, or a segment that is finished in between would pass for a gap. A whole file
     * that is listed has lost to the ring's bytes, and what follows it is not their sequel. */
    struct catalog_entry conflicting;
    bool needed = false;
    if (!catalog_find(store->archive.catalog, name, &conflicting) &&
        !has_descendant(store, name, &needed, err))
        return false;
    bool found = locate_inherited(store, name, place, err);
    if (!needed || (found ? place->info.finished : err->kind != ERROR_ABSENT))
        return found;
    return report_gap(name, found ? place : NULL, err);
}

static bool locate_for_restore(struct store *store, struct wal_name name, struct store_place *place,
                               struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    /* The tail before a gap may not have left the ring. */
    if (name.kind == WAL_PARTIAL && store_may_be_streamed(store, name)) {
        bool located = store_locate(store, wal_name_as(name, WAL_SEGMENT), place, err);
        if (located ? !place->info.finished && place->file.entry.name.kind != WAL_PARTIAL
                    : err->kind != ERROR_ABSENT && err->kind != ERROR_DAMAGE)
            return located;
    }
    bool found = store_locate(store, name, place, err);
    if (found ? place->info.finished : err->kind != ERROR_ABSENT)
        return found;
    if (catalog_totals(store->archive.catalog).damaged) {
        fail_as(err, ERROR_DAMAGE, "\"%s/pmwal/catalog\" is damaged, so \"%s\" may have been lost",
                store->directory.text, wal_name_format(name).text);
        return with_hint(err, "Start pmwal, which lists the archive's files again.");
    }
    if (name.kind != WAL_SEGMENT || cluster.segment_size == 0 || !wal_name_fits(&cluster, name))
        return found;
    return is_beyond_doubt(store, name, err) && locate_unfinished(store, name, place, err);
}

bool store_get(struct store *store, struct wal_name name, struct store_file **file,
               struct error *err)
{
    struct store_place place;
    int tries = 0;
    while (!locate_for_restore(store, name, &place, err) ||
           !store_open_place(store, &place, file, err)) {
        if (!store_should_retry(store, &tries, err))
            return false;
    }
    return true;
}
