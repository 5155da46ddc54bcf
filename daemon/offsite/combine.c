#include "offsite/combine.h"

#define CHOICE_HINT "Name the store to go by with --offsite-store, and see what each one holds."

struct combiner {
    const struct remote *remote;
    const char *scratch;
    struct combination *result;
    bool chosen; /* the leader was named */
    struct wal_history history;
    struct cluster_identity cluster;
};

static struct path describe(const Pmwal__OffsiteHead *head)
{
    return path_format("store %s (\"%.64s\", at " LSN_FORMAT " on timeline %u, %s%s%s)",
                       head->store_id, head->application_name, LSN_ARGS(head->end_lsn),
                       head->timeline, format_time(head->end_time).text,
                       head->fenced_timeline >= head->timeline ? ", fenced" : "",
                       head->met_diverged ? ", diverged from a primary" : "");
}

static bool warn(struct combiner *combiner, struct error *err)
{
    struct error warning = *err;
    return array_add(&combiner->result->warnings, warning, err);
}

/* ---- The leader ---- */

static bool fail_without_head(const struct remote *remote, struct combination *result,
                              struct error *err)
{
    bool foreign = false;
    if (combination_note_headless(remote, result, err) && result->warnings.count > 0) {
        *err = result->warnings.items[0];
        return false;
    }
    if (rclone_has_foreign_names(remote, &foreign, err) && foreign) {
        fail(err, "the remote \"%s\" has no off-site copy that this key decrypts", remote->name);
        return with_hint(err, "It has objects of another key. Check password and password2 in "
                              "rclone's configuration, and then the path.");
    }
    fail(err, "there is no off-site copy in \"%s\"", remote->name);
    return with_hint(err, "Check the path and the bucket. An encrypted copy is read through its "
                          "crypt remote.");
}

static int furthest_first(const void *left, const void *right)
{
    const struct known_head *one = left, *other = right;
    const Pmwal__OffsiteHead *a = one->head, *b = other->head;
    if (!a || !b)
        return !a - !b;
    if (a->timeline != b->timeline)
        return a->timeline < b->timeline ? 1 : -1;
    if (a->end_lsn != b->end_lsn)
        return a->end_lsn < b->end_lsn ? 1 : -1;
    return strcmp(a->store_id, b->store_id);
}

static bool has_wal(const struct known_head *known)
{
    return known->head && known->head->timeline != 0;
}

static bool choose_leader(struct combiner *combiner, struct leader_choice choice, struct error *err)
{
    struct combination *result = combiner->result;
    const char *name = combiner->remote->name;
    array_sort(&result->heads, furthest_first);
    FOR_EACH (known, &result->heads) {
        if (!choice.store_id || !has_wal(known) ||
            !starts_with(known->store_id.text, choice.store_id))
            continue;
        if (result->leader)
            return fail(err, "several stores in \"%s\" begin with \"%s\"", name, choice.store_id);
        result->leader = known->head;
    }
    combiner->chosen = result->leader != NULL;
    if (choice.store_id && !choice.if_present && !combiner->chosen)
        return fail(err, "\"%s\" has no WAL of a store \"%.64s\"", name, choice.store_id);
    FOR_EACH (known, &result->heads) {
        if (!*known->fault.message)
            continue;
        *err = known->fault;
        if (known->head || combiner->chosen) {
            if (!warn(combiner, err))
                return false;
            continue;
        }
        /* The unreadable head may be the one that goes furthest. */
        return result->heads.items->head &&
               with_hint(err,
                         "To go by %.300s, which may lack later commits, give --offsite-store.",
                         describe(result->heads.items->head).text);
    }
    if (!result->leader && has_wal(result->heads.items))
        result->leader = result->heads.items->head;
    return result->leader || fail(err, "the off-site copy in \"%s\" has no WAL yet", name);
}

/* ---- Comparing ---- */

static bool prefix_digest(const struct combiner *combiner, const struct offsite_copy *copy,
                          uint64_t length, uint64_t *digest, struct error *err)
{
    *digest = offsite_file_digest(copy->file);
    if (length == copy->file->length)
        return true;
    bool read = offsite_download_copies(combiner->remote, &copy, 1, combiner->scratch, err) &&
                offsite_assemble(offsite_copy_home(copy, combiner->scratch).text, copy->file, -1,
                                 length, digest, err);
    offsite_remove_download(copy, combiner->scratch);
    return read;
}

static struct wal_name name_on(const struct combiner *combiner, const struct wal_history *history,
                               lsn_t lsn)
{
    const struct cluster_identity *cluster = &combiner->cluster;
    return wal_name_at(cluster, wal_history_file_timeline(history, cluster, lsn), lsn, WAL_SEGMENT);
}

/* Equal timelines and positions do not prove equal WAL. So this compares the last segment that both
 * heads reach, which stands for all before it. If one lacks that segment, the WAL counts as equal,
 * and the records' links are the only check. */
static bool has_same_wal(const struct combiner *combiner, const Pmwal__OffsiteHead *head,
                         const struct wal_history *history, const struct file_set *files,
                         lsn_t shared, bool *same, struct error *err)
{
    const struct combination *result = combiner->result;
    struct wal_name name = name_on(combiner, &combiner->history, shared - 1);
    const struct offsite_copy *ours = combination_find(result, name);
    struct offsite_copy theirs = {name_on(combiner, history, shared - 1),
                                  .store_id = head->store_id};
    uint64_t digests[2];
    ours = ours ? ours : combination_find(result, wal_name_as(name, WAL_PARTIAL));
    theirs.file = file_set_find_or_partial(files, theirs.name);
    *same = true;
    if (!ours || !theirs.file)
        return true;
    uint64_t length = min_u64(shared - wal_name_start(&combiner->cluster, name),
                              min_u64(ours->file->length, theirs.file->length));
    if (!prefix_digest(combiner, ours, length, &digests[0], err) ||
        !prefix_digest(combiner, &theirs, length, &digests[1], err))
        return false;
    *same = digests[0] == digests[1];
    return true;
}

/* Whether a failover ended this head's timeline. If not, its primary went on beside the promoted
 * server, and either may be the true one. */
static bool was_left_behind(const struct combiner *combiner, const Pmwal__OffsiteHead *head,
                            const struct file_set *files, const struct wal_branch *branch)
{
    const struct combination *result = combiner->result;
    const struct offsite_copy *promotion =
        branch ? combination_find(result, wal_history_name(branch[1].timeline)) : NULL;
    if (head->fenced_timeline >= head->timeline)
        return true;
    FOR_EACH (known, &result->heads)
        for (size_t i = 0; branch && known->head && i < known->head->n_quorum_ends; i++)
            if (known->head->quorum_ends[i]->timeline == head->timeline &&
                known->head->quorum_ends[i]->lsn <= branch->end)
                return true;
    return promotion && files->count > 0 &&
           files->items[files->count - 1]->time <= promotion->file->time;
}

/* Sets `joins` if the head's files may be used. ERROR_CONFLICT if it contradicts the leader. */
static bool compare_with_leader(struct combiner *combiner, const Pmwal__OffsiteHead *head,
                                const struct file_set *files, bool *joins, struct error *err)
{
    const Pmwal__OffsiteHead *leader = combiner->result->leader;
    const struct wal_branch *branch = wal_history_find(&combiner->history, head->timeline);
    AUTO_HISTORY struct wal_history history = {0};
    if (!offsite_history(head, &history, err))
        return false;
    lsn_t switchpoint = wal_history_switchpoint(&combiner->history, &history);
    lsn_t shared = min_u64(switchpoint, min_u64(head->end_lsn, leader->end_lsn));
    bool runs_on = branch && head->end_lsn > branch->end;
    *joins = branch && switchpoint >= branch->end;
    if (*joins && !has_same_wal(combiner, head, &history, files, shared, joins, err))
        return false;
    if (*joins && !runs_on)
        return true;
    fail_as(err, ERROR_CONFLICT, "in the off-site copy, %.400s has WAL that %.400s leaves out",
            describe(head).text, describe(leader).text);
    if (head->timeline >= leader->timeline ||
        !was_left_behind(combiner, head, files, *joins ? branch : NULL))
        return with_hint(err, CHOICE_HINT);
    error_set_hint(err, "The later timeline counts. --offsite-store %s goes by the other.",
                   head->store_id);
    return warn(combiner, err);
}

/* ---- Adding ---- */

static int best_first(const void *left, const void *right)
{
    const struct offsite_copy *a = left, *b = right;
    int order = wal_name_compare(&a->name, &b->name);
    if (order == 0 && a->name.kind == WAL_PARTIAL && a->file->length != b->file->length)
        return a->file->length < b->file->length ? 1 : -1;
    return order != 0 ? order : (a->rank > b->rank) - (a->rank < b->rank);
}

static bool take_head(struct combination *result, const Pmwal__OffsiteHead *head,
                      const struct file_set *files, struct error *err)
{
    FOR_EACH (file, files) {
        struct offsite_copy copy = {offsite_file_name(*file), *file, head->store_id,
                                    result->files.count};
        /* A history file is sent ahead of its timeline's WAL. */
        if (copy.name.timeline <= head->timeline && !array_add(&result->copies, copy, err))
            return false;
    }
    array_sort(&result->copies, best_first);
    struct wal_name last;
    for (size_t i = 0; i < head->n_index; i++)
        if (file_set_lacks_part(files, head, i, &last) && !array_add(&result->unlisted, last, err))
            return false;
    for (size_t i = 0; i < head->n_backups; i++) {
        struct offsite_backup backup = {head->backups[i], head->store_id};
        if (!combination_find_backup(result, backup.record->id) &&
            !array_add(&result->backups, backup, err))
            return false;
    }
    return true;
}

static bool add_head(struct combiner *combiner, const Pmwal__OffsiteHead *head, struct error *err)
{
    struct combination *result = combiner->result;
    bool joins = true;
    if (!array_add(&result->files, (struct file_set){0}, err))
        return false;
    struct file_set *files = &result->files.items[result->files.count - 1];
    if (!offsite_fetch_files(combiner->remote, head, combiner->scratch, files, err) &&
        (err->kind != ERROR_DAMAGE || !warn(combiner, err)))
        return false;
    if (head == result->leader || compare_with_leader(combiner, head, files, &joins, err))
        return !joins || take_head(result, head, files, err);
    if (err->kind == ERROR_CONFLICT)
        return combiner->chosen;
    if (err->kind != ERROR_DAMAGE)
        return false;
    error_add_context(err, "going on without store %s, whose WAL cannot be compared",
                      head->store_id);
    return warn(combiner, err);
}

static bool add_other(struct combiner *combiner, const Pmwal__OffsiteHead *head, struct error *err)
{
    struct combination *result = combiner->result;
    const Pmwal__OffsiteHead *leader = result->leader;
    if (strcmp(head->system_id, leader->system_id) == 0 &&
        head->segment_size == leader->segment_size) {
        /* A store that was named is not followed beyond its end. */
        bool goes_further = head->timeline > leader->timeline ||
                            (head->timeline == leader->timeline && head->end_lsn > leader->end_lsn);
        return head == leader || head->timeline == 0 || goes_further ||
               add_head(combiner, head, err);
    }
    fail_as(err, ERROR_CONFLICT,
            "\"%s\" has copies of two clusters: store %s is of %s, and store %s of %s",
            combiner->remote->name, leader->store_id, leader->system_id, head->store_id,
            head->system_id);
    return combiner->chosen || with_hint(err, CHOICE_HINT);
}

/* Tells of WAL that is known to have existed beyond the copy's end. */
static bool note_later_wal(struct combiner *combiner, struct error *err)
{
    struct combination *result = combiner->result;
    const Pmwal__OffsiteHead *leader = result->leader;
    const Pmwal__OffsiteHead *ahead = NULL;
    FOR_EACH (known, &result->heads) {
        const Pmwal__OffsiteHead *head = known->head;
        if (!head || strcmp(head->system_id, leader->system_id) != 0)
            continue;
        result->newest_timeline = max_u64(max_u64(result->newest_timeline, head->fenced_timeline),
                                          max_u64(head->timeline, head->store_timeline));
        if (head->store_timeline > leader->timeline ||
            (head->store_timeline == leader->timeline && head->store_end_lsn > leader->end_lsn))
            ahead = head;
    }
    if (ahead)
        error_set(err, ERROR_OTHER,
                  "the off-site copy ends at " LSN_FORMAT " on timeline %u, and at %s store %s had "
                  "WAL up to " LSN_FORMAT " on timeline %u",
                  LSN_ARGS(leader->end_lsn), leader->timeline, format_time(ahead->time).text,
                  ahead->store_id, LSN_ARGS(ahead->store_end_lsn), ahead->store_timeline);
    else if (leader->fenced_timeline >= leader->timeline)
        error_set(err, ERROR_OTHER,
                  "timeline %u was fenced, and the off-site copy has nothing of a server that was "
                  "promoted afterwards",
                  leader->timeline);
    else if (leader->met_diverged)
        error_set(err, ERROR_OTHER,
                  "store %s met a primary with other WAL, whose commits the off-site copy lacks",
                  leader->store_id);
    else
        return true;
    return warn(combiner, err);
}

static bool combine(struct combiner *combiner, struct leader_choice choice, struct error *err)
{
    struct combination *result = combiner->result;
    if (!offsite_fetch_heads(combiner->remote, combiner->scratch, &result->heads, err))
        return false;
    if (result->heads.count == 0)
        return fail_without_head(combiner->remote, result, err);
    if (!choose_leader(combiner, choice, err) ||
        !offsite_history(result->leader, &combiner->history, err))
        return false;
    combiner->cluster = offsite_cluster(result->leader);
    if (!add_head(combiner, result->leader, err))
        return false;
    FOR_EACH (known, &result->heads)
        if (known->head && !add_other(combiner, known->head, err))
            return false;
    return note_later_wal(combiner, err);
}

bool offsite_combine(const struct remote *remote, struct leader_choice choice, const char *scratch,
                     struct combination *combination, struct error *err)
{
    struct combiner combiner = {remote, scratch, combination};
    bool combined = combine(&combiner, choice, err);
    wal_history_free(&combiner.history);
    if (!combined && err->kind == ERROR_ABSENT)
        err->kind = ERROR_OTHER;
    return combined;
}
