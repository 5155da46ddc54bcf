/* Says how a name stands. PostgreSQL takes "not found" and a short segment alike for the end of
 * WAL, so either is the answer only if no loss says that there should be more. */
#include "store/internal.h"

enum standing {
    FILE_COMPLETE,
    FILE_PARTIAL, /* WAL ends inside it */
    FILE_ABSENT,  /* WAL ends before it, or there never was such a file */
    FILE_GAP,     /* WAL is known to go on beyond what is stored of it */
    FILE_LOST,    /* it lacks WAL that was acknowledged, or may have been */
};

struct resolution {
    enum standing standing;
    struct stored_copy copy;
    struct error reason; /* for the last three */
};

static void explain_gap(struct wal_name name, const struct stored_copy *copy,
                        const struct loss *gap, struct error *reason)
{
    struct wal_name_text text = wal_name_format(name);
    const char *evidence = gap->in_ring ? "pmwal once had more" : "later WAL follows it";
    if (copy->exists) {
        error_set(reason, ERROR_GAP,
                  "gap in the store: \"%s\" stops after %" PRIu64 " bytes, but %s", text.text,
                  copy->info.length, evidence);
        error_set_hint(
            reason,
            "Use a base backup from after the gap. The WAL before it is \"%s.partial\": see "
            "\"Restoring only up to a gap\" in the manual's recovery-by-hand.md.",
            text.text);
        return;
    }
    error_set(reason, ERROR_GAP, "gap in the store: \"%s\" is missing, but %s", text.text,
              evidence);
    error_set_hint(reason, "Use a base backup from after the gap, or give the file to \"pmwal "
                           "archive-push\", unless pmwal can fetch it from its peers. \"pmwal "
                           "list\" shows what is stored.");
}

static bool is_gap(const struct loss *loss)
{
    return loss->kind == LOSS_GAP || loss->kind == LOSS_BEFORE_OLDEST;
}

/* Whether a loss is why this history's segment has WAL only up to here. */
static bool cuts_short(const struct loss *loss, const struct wal_history *history, lsn_t held,
                       lsn_t end)
{
    uint32_t timeline = wal_history_last(history)->timeline;
    const struct wal_branch *branch = wal_history_find(history, loss->timeline);
    if (loss->kind == LOSS_ABANDONED)
        return false;
    if (loss->kind == LOSS_HISTORY)
        return loss->timeline >= timeline && end < loss->to;
    /* What only a descendant needs of this segment is asked for under the descendant's name. */
    if (is_gap(loss) && !loss->in_ring)
        return loss->timeline == timeline && loss->from < end && end <= loss->to;
    return branch && max_u64(held, loss->from) < min_u64(min_u64(end, branch->end), loss->to);
}

/* Pruning goes by position on all timelines. So below the first WAL of any timeline whose beginning
 * is not stored, every other one may have lost WAL too. */
static lsn_t pruning_horizon(const struct inventory *inventory)
{
    lsn_t horizon = 0;
    FOR_EACH (timeline, &inventory->timelines) {
        lsn_t first = UINT64_MAX;
        FOR_EACH (range, &inventory->ranges) {
            if (range->timeline == timeline->timeline)
                first = min_u64(first, range->from);
        }
        if (first != UINT64_MAX && first > timeline->switchpoint)
            horizon = max_u64(horizon, first);
    }
    return horizon;
}

/* No WAL descends from the end of a timeline that was left, so no gap shows that it has gone. */
static bool end_may_be_pruned(const struct snapshot *snapshot, const struct inventory *inventory,
                              uint32_t timeline, lsn_t start)
{
    uint32_t newest = 0;
    lsn_t end = 0;
    FOR_EACH (range, &inventory->ranges) {
        newest = range->timeline;
        end = range->timeline == timeline ? range->to : end;
    }
    bool known = timeline < newest || listing_find(snapshot->listing, wal_history_name(timeline));
    /* The WAL that the store goes on from is never pruned, and a partial file is a true end. */
    bool whole = timeline == newest || timeline == snapshot->ring.timeline ||
                 end != segment_start(&snapshot->cluster, end);
    return known && !whole && start < pruning_horizon(inventory);
}

static void explain_pruned_end(struct wal_name name, struct error *reason)
{
    error_set(reason, ERROR_GAP,
              "gap in the store: \"%s\" is older than the stored WAL, so timeline %u may have gone "
              "on there",
              wal_name_format(name).text, name.timeline);
    error_set_hint(reason, "It was pruned, or never stored. Use a later base backup, or give the "
                           "rest of that timeline to \"pmwal archive-push\". \"pmwal list\" shows "
                           "what is stored.");
}

/* Without its parent's bytes under its own name, a restore of a timeline would go on to the
 * parent's file, and replay what was abandoned there. */
static bool resolve_unfinished(struct snapshot *snapshot, struct wal_name name,
                               struct resolution *resolution, struct error *err)
{
    lsn_t start = wal_name_start(&snapshot->cluster, name);
    lsn_t end = start + snapshot->cluster.segment_size;
    AUTO_HISTORY struct wal_history history = {0};
    AUTO_INVENTORY struct inventory inventory = {0};
    struct stored_copy *copy = &resolution->copy;
    if (!snapshot_history(snapshot, name.timeline, &history, err))
        return false;
    lsn_t begin = wal_history_last(&history)->begin;
    /* Before its first segment a timeline has no files, and PostgreSQL asks for its parent's. */
    if (begin >= end && !copy->exists)
        return true;
    if ((history.count > 1 && begin >= start && begin < end &&
         !find_wal(snapshot, &history, end, copy, err)) ||
        !snapshot_inventory(snapshot, INVENTORY_LISTED, &inventory, err))
        return false;
    resolution->standing = copy->exists ? FILE_PARTIAL : FILE_ABSENT;
    if (!copy->exists && end_may_be_pruned(snapshot, &inventory, name.timeline, start)) {
        resolution->standing = FILE_GAP;
        explain_pruned_end(name, &resolution->reason);
    }
    FOR_EACH (loss, &inventory.losses) {
        if (!cuts_short(loss, &history, start + copy->info.length, end))
            continue;
        if (!is_gap(loss)) {
            resolution->standing = FILE_LOST;
            loss_explain(loss, &snapshot->cluster, &resolution->reason);
            return true;
        }
        resolution->standing = FILE_GAP;
        explain_gap(name, copy, loss, &resolution->reason);
    }
    return true;
}

/* The WAL before a gap is fetched as a partial file, though it may not have left the ring. */
static bool find_streamed_partial(struct snapshot *snapshot, struct wal_name name,
                                  struct resolution *resolution, struct error *err)
{
    struct stored_copy *copy = &resolution->copy;
    if (!find_copy(snapshot, wal_name_as(name, WAL_SEGMENT), copy, err))
        return err->kind == ERROR_DAMAGE;
    if (copy->streamed && !copy->info.finished)
        resolution->standing = FILE_PARTIAL;
    return true;
}

static bool resolve(struct snapshot *snapshot, struct wal_name name, struct resolution *resolution,
                    struct error *err)
{
    const struct cluster_identity *cluster = &snapshot->cluster;
    resolution->standing = FILE_ABSENT;
    error_set(&resolution->reason, ERROR_ABSENT, "\"%s\" is not in the store",
              wal_name_format(name).text);
    if (name.kind == WAL_PARTIAL && may_be_streamed(snapshot, name) &&
        !find_streamed_partial(snapshot, name, resolution, err))
        return false;
    if (resolution->standing == FILE_PARTIAL)
        return true;
    if (!find_copy(snapshot, name, &resolution->copy, err))
        return false;
    if (resolution->copy.info.finished) {
        resolution->standing = FILE_COMPLETE;
    } else if (snapshot->listing->totals.damaged) {
        resolution->standing = FILE_LOST;
        loss_explain(&(struct loss){.kind = LOSS_CATALOG}, cluster, &resolution->reason);
        error_add_context(&resolution->reason, "\"%s\" may have been lost",
                          wal_name_format(name).text);
    } else if (name.kind == WAL_SEGMENT && cluster->segment_size && wal_name_fits(cluster, name)) {
        return resolve_unfinished(snapshot, name, resolution, err);
    }
    return true;
}

static bool get(struct snapshot *snapshot, struct wal_name name, struct store_file **file,
                struct error *err)
{
    struct resolution resolution;
    if (!resolve(snapshot, name, &resolution, err))
        return false;
    if (resolution.standing == FILE_COMPLETE || resolution.standing == FILE_PARTIAL)
        return open_copy(snapshot->store, &resolution.copy, file, err);
    *err = resolution.reason;
    return false;
}

bool store_get(struct store *store, struct wal_name name, struct store_file **file,
               struct error *err)
{
    return ON_SNAPSHOT(store, snapshot, get(snapshot, name, file, err), err);
}

bool store_has_finished(struct store *store, struct wal_name name)
{
    AUTO_STORE_FILE struct store_file *file = NULL;
    struct error ignored;
    return store_get_flushed(store, name, &file, &ignored) && store_file_info(file).finished;
}

bool store_get_flushed(struct store *store, struct wal_name name, struct store_file **file,
                       struct error *err)
{
    return ON_SNAPSHOT(store, snapshot, get(without_tail(snapshot), name, file, err), err);
}

bool store_get_digest(struct store *store, struct wal_name name, uint64_t *digest,
                      struct error *err)
{
    struct resolution resolution;
    if (!ON_SNAPSHOT(store, snapshot, resolve(without_tail(snapshot), name, &resolution, err), err))
        return false;
    *digest = resolution.standing == FILE_COMPLETE ? copy_archived_digest(&resolution.copy) : 0;
    return true;
}
