/* list, verify and archive-cleanup. */
#include "admin/handlers.h"
#include "admin/offsite_answers.h"
#include "jobs/backups.h"
#include "jobs/offsite.h"
#include "jobs/retention.h"
#include "store/damage.h"
#include "store/inventory.h"
#include "store/verify.h"

struct span_names {
    struct wal_name_text first;
    struct wal_name_text last;
};

static struct span_names names_of(const struct inventory *inventory, uint32_t timeline, lsn_t from,
                                  lsn_t to)
{
    const struct cluster_identity *cluster = &inventory->cluster;
    return (struct span_names){
        wal_name_format(wal_name_at(cluster, timeline, from, WAL_SEGMENT)),
        wal_name_format(wal_name_at(cluster, timeline, max_u64(from + 1, to) - 1, WAL_SEGMENT))};
}

static bool send_range(const struct call *call, const struct inventory *inventory,
                       const struct wal_range *range, struct error *err)
{
    struct span_names names = names_of(inventory, range->timeline, range->from, range->to);
    Pmwal__Range message = PMWAL__RANGE__INIT;
    message.timeline = range->timeline;
    message.from_lsn = range->from;
    message.to_lsn = range->to;
    message.first_file = names.first.text;
    message.last_file = names.last.text;
    message.files = range->files;
    message.bytes = range->bytes;
    message.first_time = range->first_time;
    message.last_time = range->last_time;
    message.in_ring = range->in_ring;
    message.offsite = range->offsite;
    return call_reply(call, REPLY(RANGE, range, &message), err);
}

static bool send_gap(const struct call *call, const struct inventory *inventory,
                     const struct loss *gap, struct error *err)
{
    struct span_names names = names_of(inventory, gap->timeline, gap->from, gap->to);
    Pmwal__MissingRange message = PMWAL__MISSING_RANGE__INIT;
    message.timeline = gap->timeline;
    message.from_lsn = gap->from;
    message.to_lsn = gap->to;
    message.first_file = names.first.text;
    message.last_file = names.last.text;
    message.accepted = gap->accepted;
    return call_reply(call, REPLY(MISSING_RANGE, missing_range, &message), err);
}

static bool send_totals(const struct call *call, uint64_t files, uint64_t bytes, struct error *err)
{
    Pmwal__Totals totals = PMWAL__TOTALS__INIT;
    totals.files = files;
    totals.bytes = bytes;
    return call_reply(call, REPLY(TOTALS, totals, &totals), err);
}

bool handle_list(const struct call *call, struct error *err)
{
    AUTO_INVENTORY struct inventory inventory = {0};
    if (!store_inventory(call->store, INVENTORY_PRESENT, &inventory, err) ||
        !read_through_inventory(call, &inventory, err))
        return false;
    FOR_EACH (timeline, &inventory.timelines) {
        Pmwal__Timeline message = PMWAL__TIMELINE__INIT;
        message.timeline = timeline->timeline;
        message.parent = timeline->parent;
        message.fork_lsn = timeline->switchpoint;
        if (!call_reply(call, REPLY(TIMELINE, timeline, &message), err))
            return false;
    }
    FOR_EACH (range, &inventory.ranges) {
        if (!send_range(call, &inventory, range, err))
            return false;
    }
    FOR_EACH (loss, &inventory.losses) {
        if (loss->kind == LOSS_GAP && !send_gap(call, &inventory, loss, err))
            return false;
    }
    return read_through_backups(call, err) && send_spans(call, err) &&
           send_totals(call, inventory.files, inventory.bytes, err);
}

/* This is also how a client that has gone away is noticed. */
static bool send_progress(void *call, uint64_t done, uint64_t total, struct error *err)
{
    Pmwal__Progress progress = PMWAL__PROGRESS__INIT;
    progress.done = done;
    progress.total = total;
    return call_reply(call, REPLY(PROGRESS, progress, &progress), err);
}

bool handle_verify(const struct call *call, struct error *err)
{
    AUTO_VERIFICATION struct verification result = {0};
    struct store_options options = settings_store_options(call->settings, STORE_READ_ONLY);
    if (!store_verify(&options, &(struct progress){send_progress, (void *)call}, &result, err))
        return false;
    FOR_EACH (finding, &result.findings) {
        Pmwal__Finding message = PMWAL__FINDING__INIT;
        struct wal_name name;
        enum codec codec;
        if (call->daemon && archive_parse_name(finding->file, &name, &codec))
            store_note_damage(call->store, name);
        message.file = finding->file;
        message.fault = (char *)fault_names[finding->fault];
        message.message = finding->message;
        if (!call_reply(call, REPLY(FINDING, finding, &message), err))
            return false;
    }
    Pmwal__Totals totals = PMWAL__TOTALS__INIT;
    totals.files = result.files;
    totals.bytes = result.bytes;
    return verify_backups(call, &totals, err) &&
           call_reply(call, REPLY(TOTALS, totals, &totals), err);
}

static bool send_removed(void *call, const struct archive_file *file, struct error *err)
{
    Pmwal__FileName name = PMWAL__FILE_NAME__INIT;
    name.name = strrchr(file->path.text, '/') + 1;
    return call_reply(call, REPLY(REMOVED, removed, &name), err);
}

static bool cleanup_limit(const struct call *call, lsn_t *before, struct error *err)
{
    const char *text = call->request->cleanup->oldest_kept;
    struct cluster_identity cluster = store_cluster(call->store);
    struct wal_name name;
    if (!text[0]) {
        if (retention_is_set(call->settings))
            return true;
        fail(err, "nothing says what to remove");
        return with_hint(err, "Name the oldest file to keep, or set retain_backups, "
                              "recovery_window, retain_time or retain_size.");
    }
    if (!wal_name_parse(text, &name, err))
        return false;
    if (name.kind == WAL_HISTORY)
        return fail(err, "\"%s\" is a history file, which has no position", text);
    if (!wal_name_fits(&cluster, name))
        return fail(err, "\"%s\" is not a name that this cluster uses", text);
    /* No WAL lies in the first segment, and 0 would mean no name. */
    *before = max_u64(wal_name_start(&cluster, name), 1);
    return true;
}

bool handle_cleanup(const struct call *call, struct error *err)
{
    struct prune_rules rules = {.force = call->request->cleanup->force,
                                .dry_run = call->request->cleanup->dry_run,
                                .removed = send_removed,
                                .context = (void *)call};
    struct prune_result result;
    if (!cleanup_limit(call, &rules.before, err) ||
        !offsite_job_sent(call->daemon ? call->daemon->offsite : NULL, call->settings, &rules.sent,
                          err))
        return false;
    if (call->daemon)
        rules.consumed = walsender_oldest_needed(call->daemon->walsender);
    else if (!stored_slots_oldest_needed(call->settings->archive_dir, &rules.consumed, err))
        return false;
    if (!retention_apply(call->store, call->settings,
                         call->daemon ? &call->daemon->backups->state : NULL, rules, &result, err))
        return false;
    struct wal_name_text held = wal_name_format(result.held);
    Pmwal__Pruned pruned = PMWAL__PRUNED__INIT;
    pruned.files = result.files;
    pruned.bytes = result.bytes;
    pruned.held_file = result.hold == HOLD_NONE ? "" : held.text;
    pruned.held_because = (char *)prune_hold_reason(result.hold);
    return call_reply(call, REPLY(PRUNED, pruned, &pruned), err);
}
