/* A store may keep less than its off-site copy. What it has pruned is then read from there. */
#include "admin/offsite_answers.h"
#include "backup/record.h"
#include "jobs/backups.h"
#include "store/verify.h"

/* A restore that needs nothing from the remote should not wait long for one that is down. */
#define OPEN_TIMEOUT (15 * NS_PER_S)
#define SLOW_FAILURE (2 * NS_PER_S)
#define SLOW_FAILURE_KEPT (60 * NS_PER_S)
/* The requests of one command share a view. */
#define FRESH_TIME NS_PER_S

static struct {
    pthread_mutex_t mutex;
    struct offsite_view *view;
    int64_t fresh_until;
    struct path failed; /* the remote that is not tried again before then */
    int64_t failed_until;
    struct error failure;
} kept = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static bool reads_through(const struct call *call)
{
    return call->request->read_through && *call->settings->offsite;
}

static bool open_view(const struct call *call, struct offsite_view **view, struct error *err)
{
    struct remote remote = {call->settings->offsite, call->settings->rclone_config,
                            call->daemon ? call->daemon->backups->cancel_fd : -1};
    struct store_status status;
    if (!store_status(call->store, &status, err))
        return false;
    struct store_id_text id = control_store_id(&status.control);
    const struct cluster_identity *ours = &status.control.owner.cluster;
    if (!offsite_view_open(&remote, (struct leader_choice){id.text, true}, OPEN_TIMEOUT, view, err))
        return false;
    if (offsite_cluster((*view)->combination.leader).system_id == ours->system_id)
        return true;
    offsite_view_release(view);
    return fail(err, "\"%s\" is not known to be of this store's cluster", remote.name);
}

/* Objects never change, so an old view will do for one that it has. */
static bool has_object(const struct offsite_view *view, const Pmwal__Request *request)
{
    const struct combination *combination = &view->combination;
    struct wal_name name;
    struct error ignored;
    if (request->kind_case == PMWAL__REQUEST__KIND_BACKUP_GET)
        return combination_find_backup(combination, request->backup_get->id);
    if (request->kind_case == PMWAL__REQUEST__KIND_BACKUP_HOLD)
        return combination_find_backup(combination, request->backup_hold->id);
    if (request->kind_case != PMWAL__REQUEST__KIND_GET ||
        !wal_name_parse(request->get->name, &name, &ignored))
        return false;
    /* The copy's own last segment is unfinished only because the copy trails. */
    return combination_find(combination, name) ||
           (name.kind == WAL_SEGMENT && name.timeline < combination->leader->timeline &&
            combination_find(combination, wal_name_as(name, WAL_PARTIAL)));
}

static bool take_view(const struct call *call, struct offsite_view **view, struct error *err)
{
    const char *name = call->settings->offsite;
    HOLD(&kept.mutex);
    int64_t began = monotonic_ns();
    if (kept.view && (strcmp(kept.view->remote.name, name) != 0 ||
                      (began > kept.fresh_until && !has_object(kept.view, call->request))))
        offsite_view_release(&kept.view);
    if (!kept.view && began < kept.failed_until && strcmp(kept.failed.text, name) == 0) {
        *err = kept.failure;
        return false;
    }
    if (!kept.view && !open_view(call, &kept.view, err)) {
        kept.failed = path_format("%s", name);
        kept.failed_until = monotonic_ns() - began > SLOW_FAILURE ? began + SLOW_FAILURE_KEPT : 0;
        kept.failure = *err;
        return false;
    }
    if (kept.view->opened >= began)
        kept.fresh_until = monotonic_ns() + FRESH_TIME;
    *view = offsite_view_share(kept.view);
    return true;
}

void read_through_end(void)
{
    HOLD(&kept.mutex);
    offsite_view_release(&kept.view);
}

bool read_through_after_miss(const struct call *call, struct error *err)
{
    AUTO_VIEW struct offsite_view *view = NULL;
    bool for_wal = call->request->kind_case == PMWAL__REQUEST__KIND_GET;
    struct error miss = *err;
    if (!reads_through(call) || err->kind != (for_wal ? ERROR_GAP : ERROR_ABSENT))
        return false;
    if (!take_view(call, &view, err)) {
        error_add_context(err, "%s, and the off-site copy cannot be read", miss.message);
        err->kind = for_wal ? ERROR_GAP : ERROR_OTHER;
        return false;
    }
    /* Opening the view may have left another error, and "absent" would end a recovery. */
    if (!has_object(view, call->request)) {
        *err = miss;
        return false;
    }
    if (answer_from_view(view, call, err))
        return true;
    /* The store knows that the WAL goes on, and the daemon itself has not been lost. */
    if (err->kind == ERROR_UNREACHABLE || (for_wal && err->kind == ERROR_ABSENT))
        err->kind = ERROR_OTHER;
    /* Its objects may have been replaced. */
    if (err->kind == ERROR_DAMAGE)
        read_through_end();
    return false;
}

/* ---- Lists ---- */

static bool tell_of_failure(const struct call *call, struct error *err)
{
    struct path text = path_format("going on without the off-site copy: %s", err->message);
    Pmwal__Finding finding = PMWAL__FINDING__INIT;
    finding.file = (char *)call->settings->offsite;
    finding.fault = (char *)fault_names[FAULT_UNREADABLE];
    finding.message = text.text;
    return call_reply(call, REPLY(FINDING, finding, &finding), err);
}

static int by_place(const void *left, const void *right)
{
    const struct wal_range *a = left, *b = right;
    if (a->timeline != b->timeline)
        return a->timeline < b->timeline ? -1 : 1;
    return (a->from > b->from) - (a->from < b->from);
}

static int by_timeline(const void *left, const void *right)
{
    const struct wal_timeline *a = left, *b = right;
    return (a->timeline > b->timeline) - (a->timeline < b->timeline);
}

static void count_files(const struct offsite_view *view, struct wal_range *range)
{
    struct cluster_identity cluster = offsite_cluster(view->combination.leader);
    range->files = range->bytes = 0;
    FOR_EACH (copy, &view->combination.copies) {
        lsn_t start = wal_name_start(&cluster, copy->name);
        if (!wal_name_holds_wal(copy->name) || copy->name.timeline != range->timeline ||
            start < range->from || start >= range->to ||
            combination_find(&view->combination, copy->name) != copy)
            continue;
        range->files++;
        range->last_time = copy->file->time;
        for (size_t i = 0; i < copy->file->n_parts; i++)
            range->bytes += copy->file->parts[i]->size;
    }
}

static bool add_timeline(struct inventory *inventory, const struct inventory *remote,
                         uint32_t number, struct error *err)
{
    FOR_EACH (timeline, &inventory->timelines)
        if (timeline->timeline == number)
            return true;
    FOR_EACH (timeline, &remote->timelines)
        if (timeline->timeline == number)
            return array_add(&inventory->timelines, *timeline, err);
    return true;
}

bool read_through_inventory(const struct call *call, struct inventory *inventory, struct error *err)
{
    AUTO_VIEW struct offsite_view *view = NULL;
    AUTO_STORE struct store *store = NULL;
    AUTO_INVENTORY struct inventory remote = {0};
    size_t stored = inventory->ranges.count;
    if (!reads_through(call) || stored == 0)
        return true;
    if (!take_view(call, &view, err) || !offsite_view_store(view, &store, err) ||
        !store_inventory(store, INVENTORY_LISTED, &remote, err))
        return tell_of_failure(call, err);
    uint32_t newest = inventory->ranges.items[stored - 1].timeline;
    FOR_EACH (range, &remote.ranges) {
        for (size_t i = 0; i < stored; i++)
            if (inventory->ranges.items[i].timeline == range->timeline)
                range->to = min_u64(range->to, inventory->ranges.items[i].from);
        if (range->from >= range->to || range->timeline > newest)
            continue;
        range->offsite = true;
        count_files(view, range);
        if (!array_add(&inventory->ranges, *range, err) ||
            !add_timeline(inventory, &remote, range->timeline, err))
            return false;
    }
    array_sort(&inventory->ranges, by_place);
    array_sort(&inventory->timelines, by_timeline);
    return true;
}

static bool send_unless_stored(void *context, const Pmwal__Reply *reply, struct error *err)
{
    const struct call *call = context;
    const char *id = reply->kind_case == PMWAL__REPLY__KIND_BACKUP ? reply->backup->id
                     : reply->kind_case == PMWAL__REPLY__KIND_SPAN ? reply->span->backup
                                                                   : NULL;
    return !id || !path_is_missing(backup_record_path(call->settings->archive_dir, id, "").text) ||
           call_reply(call, reply, err);
}

bool read_through_backups(const struct call *call, struct error *err)
{
    AUTO_VIEW struct offsite_view *view = NULL;
    struct call filtered = *call;
    if (!reads_through(call))
        return true;
    filtered.exchange = &(struct exchange){.on_reply = send_unless_stored, .context = (void *)call};
    /* A list of WAL has told of the failure already. */
    return (take_view(call, &view, err) && answer_from_view(view, &filtered, err)) ||
           call->request->kind_case == PMWAL__REQUEST__KIND_LIST || tell_of_failure(call, err);
}
