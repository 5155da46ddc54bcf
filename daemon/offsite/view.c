#include "offsite/view.h"

#include <sys/timerfd.h>

#include "backup/record.h"
#include "store/losses.h"
#include "util/digest.h"

static bool is_kind(const Pmwal__Loss *loss, enum loss_kind kind)
{
    return strcmp(loss->kind, loss_names[kind]) == 0;
}

/* A loss that the control file cannot hold becomes a warning: nobody could accept it in a view. */
static bool record_loss(struct combination *combination, const Pmwal__Loss *loss,
                        struct control *control, struct error *err)
{
    struct lost_range *unused = control_lost_range(control, 0);
    struct former_end *end = &control->former_end;
    struct error warning;
    if (is_kind(loss, LOSS_RANGE) && unused) {
        *unused = (struct lost_range){loss->timeline, 0, loss->from_lsn, loss->to_lsn};
        return true;
    }
    if (is_kind(loss, LOSS_GAP)) {
        if (loss->timeline == end->timeline && !loss->accepted)
            end->last.end = max_u64(end->last.end, loss->to_lsn);
        return true;
    }
    for (size_t i = 0; is_kind(loss, LOSS_ABANDONED) && i < ABANDONED_TAILS_MAX; i++) {
        if (control->abandoned[i].timeline != 0)
            continue;
        control->abandoned[i] =
            (struct abandoned_tail){loss->timeline, false, loss->from_lsn, loss->to_lsn};
        return true;
    }
    error_set(&warning, ERROR_OTHER,
              "the store may have lacked WAL when it last wrote the off-site copy: it had a loss "
              "of kind %.40s",
              loss->kind);
    return array_add(&combination->warnings, warning, err);
}

/* The head's end is recorded as a ring's would be, so that files missing before it are a gap. */
static bool write_control(struct offsite_view *view, struct error *err)
{
    const Pmwal__OffsiteHead *leader = view->combination.leader;
    struct control control;
    if (!control_new(&control, err))
        return false;
    control.owner.cluster = offsite_cluster(leader);
    control.server_version = leader->server_version;
    control.fenced_timeline = leader->fenced_timeline;
    control.former_end = (struct former_end){leader->timeline, .last.end = leader->end_lsn};
    for (size_t i = 0; i < leader->n_losses; i++)
        if (!record_loss(&view->combination, leader->losses[i], &control, err))
            return false;
    return control_write(view->scratch.path.text, &control, err);
}

/* Only the leader's timeline has a recorded end. An older one would seem to end where the readable
 * part of the index does. */
static bool may_hide_an_end(const struct combination *combination, struct wal_name unlisted)
{
    return unlisted.timeline < combination->leader->timeline &&
           !combination_find(combination, unlisted) &&
           !combination_find(combination, wal_name_as(unlisted, WAL_PARTIAL));
}

static bool write_catalog(const struct offsite_view *view, struct error *err)
{
    const struct combination *combination = &view->combination;
    struct wal_name history = wal_history_name(combination->leader->timeline);
    struct cluster_identity cluster = offsite_cluster(combination->leader);
    AUTO_ARRAY ARRAY_OF(struct catalog_entry) entries = {0};
    /* List a missing history file, so that it counts as damaged. A server that found it absent
     * would not see its timeline. */
    if (history.timeline > 1 && !combination_find(combination, history) &&
        !array_add(&entries, ((struct catalog_entry){history, .length = 1}), err))
        return false;
    FOR_EACH (name, &combination->unlisted)
        if (may_hide_an_end(combination, *name) &&
            !array_add(&entries, ((struct catalog_entry){*name, .length = cluster.segment_size}),
                       err))
            return false;
    FOR_EACH (copy, &combination->copies) {
        struct catalog_entry entry = {copy->name, .length = (uint32_t)copy->file->length,
                                      .content_digest = offsite_file_digest(copy->file),
                                      .stored_size = (uint32_t)offsite_file_size(copy->file),
                                      .time = copy->file->time};
        if (combination_find(combination, copy->name) == copy && !array_add(&entries, entry, err))
            return false;
    }
    for (size_t i = 0; i < combination->leader->n_losses; i++) {
        const Pmwal__Loss *loss = combination->leader->losses[i];
        struct catalog_entry skipped = {
            wal_name_at(&cluster, loss->timeline, loss->from_lsn, WAL_SKIPPED)};
        skipped.name.detail = (uint32_t)((segment_end(&cluster, loss->to_lsn - 1) -
                                          segment_start(&cluster, loss->from_lsn)) /
                                         cluster.segment_size);
        if (loss->accepted && loss->timeline != 0 && !array_add(&entries, skipped, err))
            return false;
    }
    return archive_create_listing(view->scratch.path.text, entries.items, entries.count, err);
}

static bool write_records(const struct offsite_view *view, struct error *err)
{
    const char *directory = view->scratch.path.text;
    FOR_EACH (backup, &view->combination.backups) {
        Pmwal__Backup record = *backup->record;
        if (strcmp(record.kind, KIND_EXTERNAL) != 0)
            record.path = record.id;
        if (!backup_record_write(backup_record_path(directory, record.id, "").text, &record, err))
            return false;
    }
    return true;
}

static bool read_heads(struct offsite_view *view, struct leader_choice choice, int64_t timeout,
                       struct error *err)
{
    struct remote remote = view->remote;
    struct itimerspec limit = {.it_value = {timeout / NS_PER_S, timeout % NS_PER_S}};
    AUTO_CLOSE int timer = timeout ? timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC) : -1;
    if (timer >= 0 && timerfd_settime(timer, 0, &limit, NULL) == 0)
        remote.stop_fd = timer;
    if (offsite_combine(&remote, choice, view->scratch.path.text, &view->combination, err))
        return true;
    return timeout && monotonic_ns() - view->opened >= timeout &&
           fail_as(err, ERROR_UNREACHABLE, "the remote \"%s\" did not answer within %s",
                   remote.name, format_duration(timeout).text);
}

bool offsite_view_open(const struct remote *remote, struct leader_choice choice, int64_t timeout,
                       struct offsite_view **opened, struct error *err)
{
    AUTO_VIEW struct offsite_view *view = calloc(1, sizeof(*view));
    if (!view)
        return fail_memory(err);
    const char *directory = view->scratch.path.text;
    view->holders = 1;
    view->opened = monotonic_ns();
    view->name = path_format("%s", remote->name);
    view->config = path_format("%s", remote->config ? remote->config : "");
    view->remote = (struct remote){view->name.text, view->config.text, remote->stop_fd};
    if (!scratch_create(&view->scratch, err) || !read_heads(view, choice, timeout, err) ||
        !directory_create(backup_records_directory(directory).text, err) ||
        !write_control(view, err) || !write_catalog(view, err) || !write_records(view, err) ||
        !supply_start(&view->remote, &view->combination, directory, &view->supply, err)) {
        err->kind = err->kind == ERROR_ABSENT ? ERROR_OTHER : err->kind;
        return false;
    }
    view->files = (struct file_supply){supply_open, view->supply};
    *opened = TAKE(view);
    return true;
}

struct offsite_view *offsite_view_share(struct offsite_view *view)
{
    view->holders++;
    return view;
}

void offsite_view_release(struct offsite_view **view)
{
    struct offsite_view *released = TAKE(*view);
    if (!released || atomic_fetch_sub(&released->holders, 1) > 1)
        return;
    supply_stop(&released->supply);
    scratch_remove(&released->scratch);
    combination_free(&released->combination);
    free(released);
}

bool offsite_view_store(struct offsite_view *view, struct store **store, struct error *err)
{
    struct store_options options = {
        .directory = view->scratch.path.text, .mode = STORE_READ_ONLY, .supply = &view->files};
    if (store_open(&options, store, err))
        return true;
    err->kind = ERROR_OTHER;
    return false;
}

/* ---- Backups ---- */

struct path offsite_view_backup_path(const struct offsite_view *view, const char *id)
{
    const struct offsite_backup *backup = combination_find_backup(&view->combination, id);
    return remote_path(&view->remote,
                       path_format("%s/backups/%s", backup ? backup->store_id : "", id).text);
}

void offsite_view_expect_restore(struct offsite_view *view, const char *id)
{
    const struct offsite_backup *backup = combination_find_backup(&view->combination, id);
    struct cluster_identity cluster = offsite_cluster(view->combination.leader);
    if (backup)
        supply_expect(view->supply, wal_name_at(&cluster, backup->record->start_timeline,
                                                backup->record->start_lsn, WAL_SEGMENT));
}

struct passage {
    bool (*take)(void *context, const void *data, size_t size, struct error *err);
    void *context;
    uint64_t size;
    uint64_t digest;
};

static bool pass_on(void *context, const void *data, size_t size, struct error *err)
{
    struct passage *passage = context;
    passage->size += size;
    passage->digest = digest_add(passage->digest, data, size);
    return passage->take(passage->context, data, size, err);
}

bool offsite_view_read_backup(const struct offsite_view *view, const char *id, const char *name,
                              bool (*take)(void *context, const void *data, size_t size,
                                           struct error *err),
                              void *context, struct error *err)
{
    const struct offsite_backup *backup = combination_find_backup(&view->combination, id);
    const Pmwal__BackupFile *file = NULL;
    struct passage passage = {take, context};
    for (size_t i = 0; backup && i < backup->record->n_files; i++)
        if (strcmp(backup->record->files[i]->name, name) == 0)
            file = backup->record->files[i];
    if (!file)
        return fail_as(err, ERROR_ABSENT, "backup %.100s has no file \"%.100s\"", id, name);
    struct path object =
        path_format("%s/%s", backup->store_id, offsite_backup_object(backup->record, file).text);
    if (!rclone_read(&view->remote, object.text, pass_on, &passage, err))
        return false;
    return (passage.size == file->size &&
            strcmp(backup_digest_text(passage.digest).text, file->digest) == 0) ||
           fail_as(err, ERROR_DAMAGE, "the off-site object \"%s\" %s", object.text,
                   passage.size == 0 ? "is missing" : "has been changed");
}
