/* Retention in the remote. It goes by the rules of backup/expire.h, but a backup displaces another
 * only once the remote has it, and all WAL from it on. */
#include "backup/expire.h"
#include "offsite/round.h"

/* The backups of the ledger, of other heads and of the store. The records are borrowed. */
struct candidates {
    struct round *round;
    struct backup_set all;
    struct backup_set local;
    struct wal_history history;
    lsn_t reach; /* from here to its end, the ledger's WAL has no gap */
};

static void candidates_free(struct candidates *candidates)
{
    free(candidates->all.items);
    backup_set_free(&candidates->local);
    wal_history_free(&candidates->history);
}

static lsn_t find_reach(const struct round *round, const struct wal_history *history)
{
    const struct cluster_identity *cluster = round_cluster(round);
    const struct file_set *files = &round->ledger->files;
    lsn_t reach = round->ledger->head->end_lsn;
    while (reach > 0) {
        lsn_t start = segment_start(cluster, reach - 1);
        uint32_t timeline = wal_history_file_timeline(history, cluster, start);
        struct wal_name name = wal_name_at(cluster, timeline, start, WAL_SEGMENT);
        const Pmwal__OffsiteFile *file = file_set_find_or_partial(files, name);
        if (!file || start + offsite_file_held(file) < reach)
            break;
        reach = start;
    }
    return reach;
}

static bool has_its_wal(const struct candidates *candidates, const Pmwal__Backup *backup)
{
    const struct wal_branch *branch = wal_history_find(&candidates->history, backup->end_timeline);
    return branch && backup->start_lsn >= candidates->reach &&
           backup->end_lsn <= min_u64(branch->end, candidates->round->ledger->head->end_lsn);
}

static bool add(struct candidates *candidates, Pmwal__Backup *record, bool counts,
                struct error *err)
{
    struct known_backup backup = {.record = record};
    snprintf(backup.id.text, sizeof(backup.id.text), "%s", record->id);
    snprintf(backup.fault.message, sizeof(backup.fault.message), "%s", record->fault);
    backup.reaches_end = counts && has_its_wal(candidates, record);
    return array_add(&candidates->all, backup, err);
}

/* Another store's backups may be of a history that has diverged, so they never displace ours. */
static bool collect(struct candidates *candidates, struct error *err)
{
    const struct ledger *ledger = candidates->round->ledger;
    bool added = true;
    FOR_EACH (backup, &ledger->backups)
        added = added && add(candidates, *backup, true, err);
    FOR_EACH (other, &ledger->others) {
        for (size_t i = 0; added && other->head && i < other->head->n_backups; i++)
            added = add(candidates, other->head->backups[i],
                        ledger->backups.count == 0 && !other->head->met_diverged, err);
    }
    FOR_EACH (backup, &candidates->local) {
        if (!backup->unreadable && !ledger_backup(ledger, backup->id.text) &&
            backup->record->start_lsn >= ledger->kept)
            added =
                added && add(candidates, backup->record, backup_is_external(backup->record), err);
    }
    backup_set_sort(&candidates->all);
    backups_inherit_faults(&candidates->all);
    return added;
}

static struct settings offsite_rules(const struct settings *settings)
{
    struct settings rules = *settings;
    if (settings->offsite_retain_backups || settings->offsite_recovery_window) {
        rules.retain_backups = settings->offsite_retain_backups;
        rules.recovery_window = settings->offsite_recovery_window;
    }
    return rules;
}

static bool is_kept(const struct candidates *candidates, const Pmwal__Backup *record)
{
    FOR_EACH (backup, &candidates->all) {
        if (backup->record == record)
            return !backup->expired;
    }
    return false;
}

/* The next to be sent is the newest backup whose parent and WAL are already in the remote. */
static void find_unsent(const struct candidates *candidates, struct expiry *expiry)
{
    const struct ledger *ledger = candidates->round->ledger;
    const Pmwal__OffsiteHead *head = ledger->head;
    lsn_t first = UINT64_MAX;
    FOR_EACH (backup, &candidates->local) {
        const Pmwal__Backup *record = backup->record;
        bool waits = is_kept(candidates, record) && !backup_is_external(backup->record) &&
                     !backup->fault.message[0];
        expiry->new_from = max_u64(expiry->new_from, record->start_lsn + 1);
        first = waits ? min_u64(first, record->start_lsn) : first;
        expiry->waiting += waits;
        if (waits && (!record->parent[0] || ledger_backup(ledger, record->parent)) &&
            (record->end_timeline < head->timeline ||
             (record->end_timeline == head->timeline && record->end_lsn <= head->end_lsn)))
            expiry->next = backup->id;
    }
    expiry->unsent_from = min_u64(first, expiry->new_from);
}

static bool is_before_kept(const void *context, struct wal_name name)
{
    const struct round *round = context;
    return name.kind != WAL_HISTORY &&
           wal_name_start(round_cluster(round), name) < round->ledger->kept;
}

static void drop_expired(struct candidates *candidates, bool rules_met, struct expiry *expiry)
{
    struct round *round = candidates->round;
    struct ledger *ledger = round->ledger;
    lsn_t needed = UINT64_MAX;
    FOR_EACH (backup, &candidates->all) {
        bool ours = ledger_backup(ledger, backup->id.text) == backup->record;
        if (backup->expired && ours) {
            log_message(LEVEL_INFO, "backup %s has expired off-site", backup->id.text);
            ledger_remove_backup(ledger, backup->id.text);
        }
        if (backup->expired || !rules_met)
            continue;
        needed = min_u64(needed, backup->record->start_lsn);
        if (!expiry->oldest.text[0] || strcmp(backup->id.text, expiry->oldest.text) < 0)
            expiry->oldest = backup->id;
        if (ours && !expiry->oldest_time)
            expiry->oldest_time = backup->record->start_time;
    }
    if (needed == UINT64_MAX || segment_start(round_cluster(round), needed) <= ledger->kept)
        return;
    ledger->kept = segment_start(round_cluster(round), needed);
    ledger_remove_if(ledger, is_before_kept, round);
}

bool round_expire(struct round *round, struct expiry *expiry, struct error *err)
{
    const Pmwal__OffsiteHead *head = round->ledger->head;
    CLEANUP(candidates_free) struct candidates candidates = {round};
    struct settings rules = offsite_rules(round->settings);
    *expiry = (struct expiry){0};
    if (!head || head->timeline == 0)
        return true;
    if (!backups_load(round->settings->archive_dir, &candidates.local, err) ||
        !offsite_history(head, &candidates.history, err))
        return false;
    /* The rules go by the head's history, so they wait while the store is on another timeline. */
    bool rules_apply = backup_rules_are_set(&rules) && head->timeline == round->end.timeline;
    candidates.reach = rules_apply ? find_reach(round, &candidates.history) : UINT64_MAX;
    if (!collect(&candidates, err))
        return false;
    bool rules_met = backups_apply_rules(&candidates.all, &rules, round->began);
    find_unsent(&candidates, expiry);
    drop_expired(&candidates, rules_met, expiry);
    return true;
}
