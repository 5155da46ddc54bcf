/* Begins a round, and reconciles the ledger with the store's timeline history. */
#include "offsite/round.h"

#define OLD_COPY_HINT                                                                              \
    "The store is an old copy, or has lost WAL. Let it catch up with the primary, or give "        \
    "offsite another path."

bool round_begin(struct round *round, struct error *err)
{
    round->stage = (struct stage){round->settings->archive_dir, "offsite-sending"};
    round->began = time(NULL);
    round->unsent = UINT64_MAX;
    return store_flushed_end(round->store, &round->end, err) &&
           store_contents(round->store, &round->contents, err);
}

void round_free(struct round *round)
{
    stage_remove(&round->stage);
    store_contents_release(&round->contents);
}

/* The remote follows a store that has given up a timeline, but not an old copy of the store. */
static bool drop_later_timelines(struct round *round, struct error *err)
{
    const struct file_set *files = &round->ledger->files;
    while (files->count > 0) {
        uint32_t timeline = offsite_file_name(files->items[files->count - 1]).timeline;
        if (timeline <= round->end.timeline)
            break;
        if (!store_has_set_aside(round->store, timeline)) {
            fail_as(err, ERROR_CONFLICT,
                    "the off-site copy of this store is on timeline %u, but the store is on %u",
                    timeline, round->end.timeline);
            return with_hint(err, OLD_COPY_HINT);
        }
        ledger_remove_timeline(round->ledger, timeline);
    }
    return true;
}

bool check_store_reaches_copy(const struct round *round, struct error *err)
{
    const Pmwal__OffsiteHead *head = round->ledger->head;
    if (!head || head->timeline != round->end.timeline || head->end_lsn <= round->end.end)
        return true;
    fail_as(err, ERROR_CONFLICT,
            "the off-site copy of this store ends at " LSN_FORMAT ", but the store at " LSN_FORMAT,
            LSN_ARGS(head->end_lsn), LSN_ARGS(round->end.end));
    return with_hint(err, OLD_COPY_HINT);
}

/* An old copy of the store would overwrite the original's head, and count its new WAL as sent. */
static bool refuse_old_copy(const struct round *round, struct error *err)
{
    return !round->ledger->unfamiliar || check_store_reaches_copy(round, err);
}

/* The cluster may have been restored to a point before all that the remote keeps. Retention must
 * then start again, or the new WAL and the store's older backups would never be sent. */
static bool undo_retention(struct round *round, struct error *err)
{
    struct ledger *ledger = round->ledger;
    AUTO_HISTORY struct wal_history sent = {0};
    AUTO_HISTORY struct wal_history current = {0};
    if (ledger->kept == 0 || ledger->head->timeline == round->end.timeline)
        return true;
    if (!offsite_history(ledger->head, &sent, err) ||
        !store_history(round->store, round->end.timeline, &current, err))
        return false;
    lsn_t earliest = ledger->backups.count > 0 ? ledger->backups.items[0]->end_lsn : 0;
    if (wal_history_switchpoint(&sent, &current) < max_u64(earliest, ledger->kept))
        ledger->kept = 0;
    return true;
}

bool round_follow_store(struct round *round, struct error *err)
{
    return refuse_old_copy(round, err) && drop_later_timelines(round, err) &&
           undo_retention(round, err);
}
