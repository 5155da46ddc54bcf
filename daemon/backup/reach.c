#include "backup/reach.h"

#include "store/inventory.h"
#include "store/wal_reader.h"

#define SHORT_PAGE_HEADER 24
#define LONG_PAGE_HEADER 40

/* A checkpoint record: its header, and that of its data. */
#define RECORD_INFO 16
#define RECORD_MANAGER 17
#define RECORD_DATA_SIZE 25
#define RECORD_DATA 26
#define CHECKPOINT_ONLINE 0x10

/* Where the range stops being the history's WAL, or 0 if it never is. */
static lsn_t end_on(const struct wal_history *history, const struct wal_range *range)
{
    const struct wal_branch *branch = wal_history_find(history, range->timeline);
    return branch ? min_u64(range->to, branch->end) : 0;
}

/* Where replay along the history would stop. The range with that end may be asked for. */
static lsn_t reach_from(const struct inventory *inventory, const struct wal_history *history,
                        lsn_t start, const struct wal_range **last)
{
    lsn_t end = start;
    FOR_EACH (range, &inventory->ranges) {
        if (range->from > end || end_on(history, range) <= end)
            continue;
        end = end_on(history, range);
        if (last)
            *last = range;
    }
    FOR_EACH (loss, &inventory->losses) {
        const struct wal_branch *branch = wal_history_find(history, loss->timeline);
        if (loss->kind == LOSS_RANGE && !loss->filled && branch && loss->from < branch->end &&
            loss->to > start)
            end = min_u64(end, max_u64(loss->from, start));
    }
    return end;
}

static lsn_t end_of_wal(const struct inventory *inventory, const struct wal_history *history)
{
    lsn_t end = 0;
    FOR_EACH (range, &inventory->ranges)
        end = max_u64(end, end_on(history, range));
    return end;
}

/* The archiver may be ahead of the stream, which is about to close the gap between them. */
static lsn_t end_of_stream(const struct inventory *inventory, const struct wal_history *history)
{
    FOR_EACH (range, &inventory->ranges) {
        if (range->in_ring && range->timeline == wal_history_last(history)->timeline)
            return range->to;
    }
    return end_of_wal(inventory, history);
}

/* One that cannot be read is reported as a loss. Here the timeline then stands alone. */
static bool history_of(struct store *store, uint32_t timeline, struct wal_history *history,
                       struct error *err)
{
    timeline = max_u64(timeline, 1);
    return store_history(store, timeline, history, err) ||
           wal_history_parse(timeline, "", 0, history, err);
}

/* A later timeline's first segment may be the only copy of the backup's last WAL. */
static bool find_own_wal(struct store *store, const struct inventory *inventory,
                         const struct wal_history *current, const Pmwal__Backup *backup,
                         struct error *err)
{
    AUTO_HISTORY struct wal_history own = {0};
    if (!backup_is_on(backup, current) && !history_of(store, backup->end_timeline, &own, err))
        return false;
    lsn_t reach = reach_from(inventory, own.count ? &own : current, backup->start_lsn, NULL);
    return reach >= backup->end_lsn ||
           fail_as(err, ERROR_GAP,
                   "the store lacks the backup's WAL from " LSN_FORMAT " to " LSN_FORMAT
                   ", on timeline %u",
                   LSN_ARGS(reach), LSN_ARGS(backup->end_lsn), backup->end_timeline);
}

struct view {
    struct store_wal_end end;
    struct wal_history history; /* of that end */
    struct inventory inventory;
};

static void view_free(struct view *view)
{
    wal_history_free(&view->history);
    inventory_free(&view->inventory);
}

static bool view_take(struct store *store, enum inventory_basis basis, struct view *view,
                      struct error *err)
{
    return store_flushed_end(store, &view->end, err) &&
           history_of(store, view->end.timeline, &view->history, err) &&
           store_inventory(store, basis, &view->inventory, err);
}

bool backups_check_wal(struct store *store, struct backup_set *set, struct error *err)
{
    CLEANUP(view_free) struct view view = {0};
    if (set->count == 0)
        return true;
    if (!view_take(store, INVENTORY_LISTED, &view, err))
        return false;
    FOR_EACH (backup, set) {
        const Pmwal__Backup *record = backup->record;
        struct error lack;
        backup->on_current_history = backup_is_on(record, &view.history);
        backup->reaches_end = backup->on_current_history &&
                              reach_from(&view.inventory, &view.history, record->start_lsn, NULL) >=
                                  end_of_stream(&view.inventory, &view.history);
        if (backup->fault.message[0] ||
            find_own_wal(store, &view.inventory, &view.history, record, &lack))
            continue;
        backup->fault = lack;
        error_set_hint(&backup->fault, "Supply that WAL with \"pmwal archive-push\". Or take "
                                       "another backup, and delete this one.");
    }
    return true;
}

bool backup_has_wal(struct store *store, const Pmwal__Backup *backup, struct error *err)
{
    CLEANUP(view_free) struct view view = {0};
    if (!store_flushed_end(store, &view.end, err))
        return false;
    if (view.end.timeline < backup->end_timeline ||
        (view.end.timeline == backup->end_timeline && view.end.end < backup->end_lsn))
        return fail_as(err, ERROR_ABSENT,
                       "the backup needs WAL up to " LSN_FORMAT " on timeline %u, and the store's "
                       "ends at " LSN_FORMAT " on timeline %u",
                       LSN_ARGS(backup->end_lsn), backup->end_timeline, LSN_ARGS(view.end.end),
                       view.end.timeline);
    return view_take(store, INVENTORY_LISTED, &view, err) &&
           find_own_wal(store, &view.inventory, &view.history, backup, err);
}

/* Copies up to this much of a record, without the page header that may lie inside it. */
static bool read_record(struct store *store, uint32_t timeline, lsn_t lsn, uint8_t *record,
                        size_t size, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    size_t page = cluster.page_size;
    lsn_t base = align_down(lsn, page);
    AUTO_WAL_READER struct wal_reader *reader = NULL;
    AUTO_FREE uint8_t *pages = calloc(3, page);
    if (!pages)
        return fail_memory(err);
    if (!wal_reader_open(store, timeline, base, &reader, err))
        return false;
    for (size_t held = 0, got = 1; held < 2 * page && got > 0; held += got) {
        /* Only the record's first page is certain to be needed. */
        if (!wal_reader_read(reader, pages + held, page, &got, err)) {
            if (held < page)
                return false;
            break;
        }
    }
    size_t first = min_u64(size, base + page - lsn);
    size_t header = (base + page) % cluster.segment_size ? SHORT_PAGE_HEADER : LONG_PAGE_HEADER;
    memcpy(record, pages + (lsn - base), first);
    memcpy(record + first, pages + page + header, size - first);
    return true;
}

bool backup_is_of_cluster(struct store *store, const struct control_file *control,
                          struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    if (!control->known || cluster.segment_size == 0 ||
        control_file_system_id(control) == cluster.system_id)
        return true;
    fail_as(err, ERROR_CONFLICT,
            "the backup is of cluster %" PRIu64 ", and the store of cluster %" PRIu64,
            control_file_system_id(control), cluster.system_id);
    return with_hint(err, "Name that cluster's store.");
}

bool backup_prove(struct store *store, const Pmwal__Backup *backup,
                  const struct control_file *control, struct error *err)
{
    AUTO_HISTORY struct wal_history history = {0};
    struct store_wal_end end;
    if (!backup_is_of_cluster(store, control, err) || !store_flushed_end(store, &end, err) ||
        !history_of(store, end.timeline, &history, err))
        return false;
    /* A reader cannot follow a timeline past the point where the store has left it. */
    if (!backup_is_on(backup, &history))
        return true;

    /* pg_control has the whole record, of this checkpoint or a later one. The label has only the
     * redo position, which the record's data starts with. */
    lsn_t later = control->known ? control_file_checkpoint(control) : 0;
    bool whole = later >= backup->checkpoint_lsn && later < backup->end_lsn;
    lsn_t lsn = whole ? later : backup->checkpoint_lsn;
    uint8_t record[RECORD_DATA + UINT8_MAX];
    if (!read_record(store, wal_history_at(&history, lsn)->timeline, lsn, record, sizeof(record),
                     err))
        return with_context(err, "could not read the backup's checkpoint record");
    const uint8_t *data = record + RECORD_DATA;
    if (record[RECORD_MANAGER] == 0 && (record[RECORD_INFO] & 0xF0) <= CHECKPOINT_ONLINE &&
        record[RECORD_DATA_SIZE] > sizeof(lsn_t) &&
        (whole ? control_file_matches(control, data, record[RECORD_DATA_SIZE])
               : memcmp(data, &backup->start_lsn, sizeof(lsn_t)) == 0))
        return true;
    fail_as(err, ERROR_CONFLICT,
            "the store's WAL does not have the backup's checkpoint at " LSN_FORMAT, LSN_ARGS(lsn));
    return with_hint(err, "The backup is of a server with another history, such as a copy of the "
                          "primary. Take one of the primary, or of a standby that follows it.");
}

static bool spans_of_timeline(const struct view *view, const struct wal_history *history,
                              const struct backup_set *set,
                              bool (*visit)(void *context, Pmwal__Span *span, struct error *err),
                              void *context, struct error *err)
{
    const struct wal_branch *own = wal_history_last(history);
    lsn_t covered = own->begin;
    FOR_EACH (backup, set) {
        const Pmwal__Backup *record = backup->record;
        const struct wal_range *last = NULL;
        Pmwal__Span span = PMWAL__SPAN__INIT;
        if (backup->fault.message[0] || !backup_is_on(record, history))
            continue;
        span.to_lsn = reach_from(&view->inventory, history, record->start_lsn, &last);
        if (!last || span.to_lsn <= covered || span.to_lsn < record->end_lsn)
            continue;
        covered = span.to_lsn;
        span.timeline = own->timeline;
        span.backup = (char *)backup->id.text;
        span.from_lsn = record->end_lsn;
        span.from_time = record->end_time;
        span.to_time = last->in_ring ? 0 : (int64_t)max_u64(last->last_time, record->end_time);
        span.open = own->timeline == view->end.timeline &&
                    span.to_lsn >= end_of_wal(&view->inventory, history);
        if (!visit(context, &span, err))
            return false;
    }
    return true;
}

bool backups_each_span(struct store *store, const struct backup_set *set,
                       bool (*visit)(void *context, Pmwal__Span *span, struct error *err),
                       void *context, struct error *err)
{
    CLEANUP(view_free) struct view view = {0};
    if (set->count == 0)
        return true;
    if (!view_take(store, INVENTORY_PRESENT, &view, err))
        return false;
    FOR_EACH (timeline, &view.inventory.timelines) {
        AUTO_HISTORY struct wal_history history = {0};
        if (!history_of(store, timeline->timeline, &history, err) ||
            !spans_of_timeline(&view, &history, set, visit, context, err))
            return false;
    }
    return true;
}
