#include "store/internal.h"

const char *const loss_names[] = {
    [LOSS_GAP] = "gap",
    [LOSS_RANGE] = "lost_range",
    [LOSS_END_IN_DOUBT] = "end_in_doubt",
    [LOSS_HISTORY] = "damaged_history",
    [LOSS_CATALOG] = "damaged_catalog",
    [LOSS_ABANDONED] = "abandoned",
    [LOSS_BEFORE_OLDEST] = "before_oldest",
};

static void explain_gap(const struct loss *gap, const struct cluster_identity *cluster,
                        struct error *text)
{
    struct wal_name_text first =
        wal_name_format(wal_name_at(cluster, gap->timeline, gap->from, WAL_SEGMENT));
    struct wal_name_text last =
        wal_name_format(wal_name_at(cluster, gap->timeline, gap->to - 1, WAL_SEGMENT));
    bool several = strcmp(first.text, last.text) != 0;
    error_set(text, ERROR_GAP, "WAL from " LSN_FORMAT " to " LSN_FORMAT " is missing: %s%s%s",
              LSN_ARGS(gap->from), LSN_ARGS(gap->to), first.text, several ? " to " : "",
              several ? last.text : "");
    error_set_hint(text, "pmwal fetches them from any of its peers that has them. Otherwise give "
                         "those files to \"pmwal archive-push\". Or take a new base backup, "
                         "and remove the WAL before it with \"pmwal archive-cleanup\".");
}

static void explain_rival(const struct loss *loss, struct error *text)
{
    error_set(text, ERROR_CONFLICT,
              "timeline %u has a rival: timeline %u leaves out its WAL from " LSN_FORMAT
              " to " LSN_FORMAT ", and restores follow the newest timeline",
              loss->timeline, loss->rival, LSN_ARGS(loss->from), LSN_ARGS(loss->to));
    error_set_hint(
        text,
        "If timeline %u is a promoted copy's, turn its archiving off and run \"pmwal "
        "set-aside %u\". If it is the primary's, a restore with recovery_target_timeline "
        "= %u reads the abandoned commits; then accept the loss with \"pmwal skip-gap\".",
        loss->rival, loss->rival, loss->timeline);
}

void loss_explain(const struct loss *loss, const struct cluster_identity *cluster,
                  struct error *text)
{
    switch (loss->kind) {
    case LOSS_GAP:
    case LOSS_BEFORE_OLDEST:
        explain_gap(loss, cluster, text);
        break;
    case LOSS_RANGE:
        error_set(text, ERROR_DAMAGE,
                  "acknowledged WAL from " LSN_FORMAT " to " LSN_FORMAT
                  " was damaged in the ring, and timeline %u still lacks it",
                  LSN_ARGS(loss->from), LSN_ARGS(loss->to), loss->timeline);
        error_set_hint(text, "%s To restore without it, run \"pmwal skip-gap\" first.",
                       loss->in_ring
                           ? "pmwal fetches it again if its primary has it, or one of its peers. "
                             "Else give the segment to \"pmwal archive-push\"."
                           : "pmwal fetches it if one of its peers has it. If the old primary has "
                             "the segment, give it to \"pmwal archive-push\".");
        break;
    case LOSS_END_IN_DOUBT:
        error_set(text, ERROR_DAMAGE,
                  "the ring's device had an unsafe shutdown, so acknowledged commits may be "
                  "missing until pmwal has caught up with the primary");
        error_set_hint(text, "If the primary is lost, \"pmwal skip-gap\" accepts the WAL that is "
                             "left, and lets a restore reach its end.");
        break;
    case LOSS_HISTORY:
        error_set(text, ERROR_DAMAGE,
                  "\"%s\" cannot be read, so the WAL that timeline %u needs is unknown",
                  wal_name_format(wal_history_name(loss->timeline)).text, loss->timeline);
        error_set_hint(text,
                       "Unless pmwal can fetch one from its peers, give a good copy to "
                       "\"pmwal archive-push\". A primary on that timeline has one in pg_wal.");
        break;
    case LOSS_CATALOG:
        error_set(text, ERROR_DAMAGE, "the store's pmwal/catalog is damaged");
        error_set_hint(text, "Start pmwal, which lists the archive's files again.");
        break;
    case LOSS_ABANDONED:
        if (loss->rival) {
            explain_rival(loss, text);
            break;
        }
        error_set(text, ERROR_CONFLICT,
                  "a promotion at " LSN_FORMAT " abandoned the WAL of timeline %u up to " LSN_FORMAT
                  ", which may hold acknowledged commits",
                  LSN_ARGS(loss->from), loss->timeline, LSN_ARGS(loss->to));
        error_set_hint(text,
                       "To read them, run \"pmwal restore --copy --timeline %u --to DIR\", or "
                       "recover by hand with recovery_target_timeline = %u. Then accept the loss "
                       "with \"pmwal skip-gap\".",
                       loss->timeline, loss->timeline);
        break;
    }
}

/* Timelines share their ancestors, and so may find the same gap. */
static bool add_gap(const struct snapshot *snapshot, struct inventory *inventory, struct loss gap,
                    struct error *err)
{
    const struct cluster_identity *cluster = &snapshot->cluster;
    FOR_EACH (accepted, &inventory->accepted) {
        lsn_t from = wal_name_start(cluster, *accepted);
        gap.accepted |=
            from <= gap.from && gap.to <= from + (lsn_t)accepted->detail * cluster->segment_size;
    }
    FOR_EACH (known, &inventory->losses) {
        if (known->kind == gap.kind && known->timeline == gap.timeline && known->from == gap.from) {
            if (gap.to > known->to)
                *known = gap;
            return true;
        }
    }
    return array_add(&inventory->losses, gap, err);
}

/* From 0, nothing is stored before it. */
static bool add_gaps(const struct snapshot *snapshot, struct inventory *inventory,
                     const struct wal_history *history, lsn_t from, lsn_t to, bool in_ring,
                     struct error *err)
{
    struct loss gap = {.kind = from == 0 ? LOSS_BEFORE_OLDEST : LOSS_GAP, .in_ring = in_ring};
    for (gap.from = from; gap.from < to; gap.from = gap.to) {
        const struct wal_branch *branch = wal_history_at(history, gap.from);
        gap.timeline = branch->timeline;
        gap.to = min_u64(to, branch->end);
        if (!add_gap(snapshot, inventory, gap, err))
            return false;
    }
    return true;
}

static bool overlaps_gap(const struct inventory *inventory, const struct loss *range)
{
    FOR_EACH (gap, &inventory->losses) {
        if (gap->kind == LOSS_GAP && gap->timeline == range->timeline && gap->from < range->to &&
            range->from < gap->to)
            return true;
    }
    return false;
}

/* A history that is whole up to here has the lost ranges on its way, under whichever name. */
static void note_filled(struct inventory *inventory, const struct wal_history *history,
                        lsn_t reached)
{
    FOR_EACH (loss, &inventory->losses) {
        const struct wal_branch *branch = wal_history_find(history, loss->timeline);
        loss->filled |= loss->kind == LOSS_RANGE && branch &&
                        loss->to <= min_u64(reached, branch->end) && !overlaps_gap(inventory, loss);
    }
}

/* Walks the WAL that a restore of this history would replay. A timeline's first file also holds its
 * parent's bytes from the start of that segment. */
bool find_gaps(const struct snapshot *snapshot, const struct wal_history *history,
               struct inventory *inventory, struct error *err)
{
    lsn_t reached = 0;
    for (size_t i = 0; i < history->count; i++) {
        const struct wal_branch *branch = &history->branches[i];
        FOR_EACH (range, &inventory->ranges) {
            if (range->timeline != branch->timeline || range->from >= branch->end)
                continue;
            if (!add_gaps(snapshot, inventory, history, reached, range->from, false, err))
                return false;
            reached = max_u64(reached, min_u64(range->to, branch->end));
        }
    }
    note_filled(inventory, history, reached);
    /* Even an empty ring says that WAL reached its end. */
    return snapshot->ring.timeline != wal_history_last(history)->timeline ||
           add_gaps(snapshot, inventory, history, reached, snapshot->ring.end, true, err);
}

/* Nothing follows a timeline's last files, so only the catalog shows that they have gone. */
bool find_missing_end(const struct snapshot *snapshot, uint32_t timeline,
                      struct inventory *inventory, struct error *err)
{
    const struct catalog_entry *last = listing_last_wal(snapshot->listing, timeline);
    struct loss gap = {.kind = LOSS_GAP, .timeline = timeline};
    if (!last || last->name.timeline != timeline || last->name.kind != WAL_SEGMENT)
        return true;
    FOR_EACH (range, &inventory->ranges) {
        if (range->timeline == timeline)
            gap.from = range->to;
    }
    gap.to = wal_name_start(&snapshot->cluster, last->name) + snapshot->cluster.segment_size;
    return gap.from == 0 || gap.from >= gap.to || add_gap(snapshot, inventory, gap, err);
}

static bool add_lost_range(struct inventory *inventory, struct loss loss, struct error *err)
{
    loss.kind = LOSS_RANGE;
    /* Once all before its end is pruned, no restore can reach it. */
    loss.filled = inventory->ranges.count > 0;
    FOR_EACH (range, &inventory->ranges)
        loss.filled &= loss.to <= range->from;
    return array_add(&inventory->losses, loss, err);
}

bool find_recorded_losses(struct snapshot *snapshot, struct inventory *inventory, struct error *err)
{
    const struct ring_view *ring = &snapshot->ring;
    struct store_wal_end end;
    struct loss own = {
        .timeline = ring->timeline, .from = ring->end, .to = ring->lost_end, .in_ring = true};
    if (ring->lost_end != 0 && !add_lost_range(inventory, own, err))
        return false;
    for (size_t i = 0; i < LOST_RANGES_MAX; i++) {
        const struct lost_range *range = &snapshot->control.lost_ranges[i];
        struct loss left = {.timeline = range->timeline, .from = range->from, .to = range->to};
        /* A crash while the ring leaves its timeline has the range in both places. */
        bool twice = ring->lost_end != 0 && range->timeline == ring->timeline;
        if (range->timeline != 0 && !twice && !add_lost_range(inventory, left, err))
            return false;
    }
    for (size_t i = 0; i < ABANDONED_TAILS_MAX; i++) {
        const struct abandoned_tail *tail = &snapshot->control.abandoned[i];
        struct loss loss = {.kind = LOSS_ABANDONED,
                            .timeline = tail->timeline,
                            .from = tail->from,
                            .to = tail->to,
                            .rival = rival_after(snapshot->listing, tail->timeline)};
        if (tail_is_a_loss(tail) && !array_add(&inventory->losses, loss, err))
            return false;
    }
    if (snapshot->listing->totals.damaged &&
        !array_add(&inventory->losses, (struct loss){.kind = LOSS_CATALOG}, err))
        return false;
    if (!snapshot->control.end_in_doubt)
        return true;
    if (!snapshot_wal_end(snapshot, &end, err))
        return false;
    struct loss doubt = {
        .kind = LOSS_END_IN_DOUBT, .timeline = end.timeline, .from = end.end, .to = UINT64_MAX};
    return array_add(&inventory->losses, doubt, err);
}
