/* Finds a target in the WAL, so that it is refused or placed before anything is copied. */
#include "backup/record.h"
#include "cli/restore/restore.h"

/* The search of one timeline. */
struct search {
    const struct target *target;
    struct record_walk walk;
    lsn_t from; /* only records that start in from..to count */
    lsn_t to;

    lsn_t end;        /* where replay would end; 0 while the target is not found */
    bool has_earlier; /* a transaction ended by the target's time */
    struct last_commit last;
    lsn_t quiet_from; /* no transaction has ended or been prepared since */
    lsn_t overwrite;  /* the last change of pg_database in place, as when a drop begins */
    bool dropping;    /* a DROP DATABASE has begun that the restore must leave out */
    lsn_t drop;       /* where it began; 0 if that is before this search */
};

static lsn_t end_for(const struct search *search, const struct decoded_record *record)
{
    const struct target *target = search->target;
    bool ends_transaction = record->kind == RECORD_COMMIT || record->kind == RECORD_ABORT;
    switch (target->kind) {
    case TARGET_TIME:
        return ends_transaction && record->time > target->moment.time ? record->previous_end : 0;
    case TARGET_XID:
        return ends_transaction && record->id == target->xid ? record->previous_end : 0;
    case TARGET_NAME:
        return record->kind == RECORD_RESTORE_POINT && strcmp(record->text, target->text) == 0
                   ? search->walk.checker.decoder.last.end
                   : 0;
    default:
        return record->start > target->lsn ? record->previous_end : 0;
    }
}

/* DROP DATABASE destroys the database before it commits. Nothing is lost by stopping at the last
 * transaction before that, or at the end of a backup in between. */
static lsn_t spare_database(const struct restore *restore, const struct search *search)
{
    const struct target *target = search->target;
    lsn_t end = search->quiet_from;
    FOR_EACH (backup, &restore->backups)
        if (backup->facts->end_lsn <= search->drop &&
            (target->kind == TARGET_XID || backup->facts->end_time_us <= target->moment.time))
            end = max_u64(end, backup->facts->end_lsn);
    return end;
}

/* A drop marks the database invalid in place, perhaps without an xid, and then deletes its row.
 * After a checkpoint it removes the files, and commits. */
static void watch_drops(struct search *search, const struct decoded_record *record)
{
    const struct target *target = search->target;
    bool by_time = target->kind == TARGET_TIME;
    bool overwrites = record->kind == RECORD_OVERWRITE_DATABASE;
    bool removes = record->kind == RECORD_DROP_DATABASE;
    if (overwrites)
        search->overwrite = record->start;
    if (record->kind == RECORD_COMMIT || record->kind == RECORD_ABORT ||
        record->kind == RECORD_PREPARE) {
        search->quiet_from = search->walk.checker.decoder.last.end;
        search->dropping &= !by_time;
    } else if (by_time && !search->dropping && (overwrites || removes)) {
        search->dropping = true;
        search->drop = record->start;
    } else if (target->kind == TARGET_XID && record->id == target->xid && !search->dropping) {
        search->dropping = removes;
        search->drop = removes ? search->drop : search->overwrite;
    }
}

static bool refuse_busy_drop(const struct target *target, struct error *err)
{
    fail(err,
         "transaction %u drops a database, which was already invalid when other transactions "
         "ended before it",
         target->xid);
    return with_hint(err, "Give the --lsn that \"pmwal find --drops\" prints for it. That leaves "
                          "those transactions out too.");
}

static bool look_at(void *context, const struct decoded_record *record, struct error *err)
{
    struct search *search = context;
    (void)err;
    if (record->start < search->from)
        return true;
    if (record->start < search->to)
        search->end = end_for(search, record);
    search->walk.done = search->end != 0 || record->start >= search->to;
    if (!search->walk.done)
        watch_drops(search, record);
    if (record->kind == RECORD_COMMIT && record->time >= search->last.time)
        search->last = (struct last_commit){record->id, record->time};
    search->has_earlier |=
        !search->walk.done && (record->kind == RECORD_COMMIT || record->kind == RECORD_ABORT);
    return true;
}

static bool search_between(const struct restore *restore, const struct stored_timeline *timeline,
                           lsn_t from, lsn_t to, struct search *search, struct error *err)
{
    search->walk = (struct record_walk){.visit = look_at, .context = search};
    search->from = search->quiet_from = from;
    search->to = to;
    search->end = search->overwrite = search->drop = 0;
    search->dropping = false;
    bool walked = wal_walk(restore, &timeline->history, from, timeline->end, &search->walk, err);
    record_walk_free(&search->walk);
    if (search->end != 0 && search->dropping)
        search->end = spare_database(restore, search);
    return walked;
}

/* A record that a gap cuts off does not end by the position, so a restore may stop at a gap. */
static bool search_position(const struct restore *restore, const struct stored_timeline *timeline,
                            lsn_t floor, struct search *search, struct error *err)
{
    lsn_t lsn = search->target->lsn;
    if (lsn <= floor || lsn > timeline->end)
        return true;
    if (!search_between(restore, timeline, lsn, UINT64_MAX, search, err) &&
        err->kind != ERROR_GAP && err->kind != ERROR_DAMAGE && err->kind != ERROR_ABSENT)
        return false;
    if (search->end == 0)
        search->end = max_u64(lsn, search->walk.checker.decoder.last.end);
    return true;
}

/* Reads from each backup's start to the next one's, the newest first, since a target is mostly
 * recent. A time is found once a transaction has ended before it, and the next one after it. */
static bool search_timeline(const struct restore *restore, const struct stored_timeline *timeline,
                            lsn_t floor, struct search *search, struct error *err)
{
    const char *wanted = option_value(restore->call, "backup");
    bool by_time = search->target->kind == TARGET_TIME;
    bool after_backup = false;
    bool sound = true;
    lsn_t found = 0;
    lsn_t to = UINT64_MAX;
    if (search->target->kind == TARGET_LSN)
        return search_position(restore, timeline, floor, search, err);
    FOR_EACH (backup, &restore->backups) {
        lsn_t from = max_u64(backup->facts->start_lsn, floor);
        struct error cause;
        if (from >= to || !backup_is_on(backup->facts, &timeline->history) ||
            (wanted && strcmp(wanted, backup->facts->id) != 0))
            continue;
        bool walked = search_between(restore, timeline, from, to, search, &cause);
        if (!walked && after_backup)
            break;
        if (search->end != 0 || !walked) {
            found = search->end;
            sound = walked;
            *err = walked ? *err : cause;
        }
        if (by_time ? search->has_earlier : found != 0)
            break;
        after_backup |= by_time && backup->facts->end_time_us <= search->target->moment.time;
        to = from;
    }
    /* A backup's time is by another clock, so it counts only where no transaction tells. */
    search->has_earlier |= after_backup;
    search->end = found;
    return sound;
}

/* ---- A time ---- */

struct beginning {
    struct record_walk walk;
    lsn_t from;
    int64_t time;
    bool begun;
};

static bool look_for_beginning(void *context, const struct decoded_record *record,
                               struct error *err)
{
    struct beginning *beginning = context;
    (void)err;
    if (record->start < beginning->from || record->time == 0)
        return true;
    int64_t doubt = record->kind == RECORD_SHUTDOWN_CHECKPOINT ? US_PER_S : 0;
    beginning->begun = record->time + doubt <= beginning->time;
    beginning->walk.done = beginning->begun || record->time > beginning->time;
    return true;
}

static bool had_begun(const struct restore *restore, const struct stored_timeline *timeline,
                      bool *begun, struct error *err)
{
    struct beginning beginning = {.walk = {.visit = look_for_beginning, .context = &beginning},
                                  .from = wal_history_last(&timeline->history)->begin,
                                  .time = restore->target.moment.time};
    /* Pruned WAL is older than all that can be restored. */
    *begun = beginning.from == 0 ||
             !wal_is_listed(restore, &timeline->history, beginning.from, beginning.from + 1, err);
    if (*begun)
        return true;
    bool walked =
        wal_walk(restore, &timeline->history, beginning.from, timeline->end, &beginning.walk, err);
    record_walk_free(&beginning.walk);
    *begun = beginning.begun;
    return walked;
}

/* The timeline that the cluster was on at that time, unless the newest has all of it. */
static bool choose_by_time(struct restore *restore, struct error *err)
{
    const struct stored_timeline *live = NULL;
    bool begun = false;
    FOR_EACH (timeline, &restore->timelines) {
        live = begun ? live : timeline;
        if (!begun && !had_begun(restore, timeline, &begun, err))
            return false;
    }
    const struct wal_branch *branch =
        live ? wal_history_find(&restore->timeline->history, live->id) : NULL;
    if (live && (!branch || branch->end < live->end))
        restore->timeline = live;
    return true;
}

static bool find_time(struct restore *restore, struct error *err)
{
    const struct stored_timeline *newest = restore->timeline;
    const struct moment *moment = &restore->target.moment;
    struct search search = {.target = &restore->target};
    if ((!restore->given_timeline && !choose_by_time(restore, err)) ||
        !search_timeline(restore, restore->timeline, 0, &search, err))
        return false;
    if (!search.has_earlier) {
        fail(err, "the target, %s, is before the first backup that could reach it",
             moment_describe(moment).text);
        return with_hint(err, "\"pmwal list\" shows the spans of time that can be restored.");
    }
    restore->end = search.end ? search.end : restore->timeline->end;
    if (search.end != 0)
        return true;
    /* A timeline that began later shows that nothing else had happened by then. */
    if (restore->timeline != newest || search.last.time == moment->time)
        return wal_ends_there(restore, restore->timeline, err);
    fail(err, "the target, %s, is after the last commit of timeline %u%s%s",
         moment_describe(moment).text, restore->timeline->id, search.last.xid ? ", at " : "",
         search.last.xid ? moment_format(search.last.time).text : "");
    return with_hint(err, "Check the time and its zone. For the last commit, give no target.%s",
                     restore->call->offsite
                         ? " The restore then says up to when the off-site copy is complete."
                         : "");
}

/* ---- A name, a transaction or a position ---- */

/* Up to here a timeline's WAL is that of one which was searched before it. */
static lsn_t shared_up_to(const struct restore *restore, const struct stored_timeline *timeline)
{
    lsn_t shared = 0;
    for (const struct stored_timeline *newer = restore->timelines.items; newer < timeline; newer++)
        shared = max_u64(shared, min_u64(newer->end, wal_history_switchpoint(&newer->history,
                                                                             &timeline->history)));
    return shared;
}

static bool refuse_unfound(const struct restore *restore, struct error *err)
{
    const struct target *target = &restore->target;
    if (target->kind == TARGET_LSN) {
        fail(err, "the target, " LSN_FORMAT ", is after the last commit: WAL ends at " LSN_FORMAT,
             LSN_ARGS(target->lsn), LSN_ARGS(restore->timeline->end));
        return with_hint(err, "For the last commit, give no target.");
    }
    if (target->kind == TARGET_NAME)
        fail(err, "the WAL since the first backup has no restore point \"%s\"", target->text);
    else
        fail(err, "transaction %u does not end in the WAL since the first backup", target->xid);
    return with_hint(err, "\"pmwal find\" lists the commits, and \"pmwal list\" the spans of time "
                          "that can be restored.");
}

/* After a point-in-time recovery, two timelines have the same positions and transaction IDs. */
static bool find_on_one_timeline(struct restore *restore, struct error *err)
{
    const struct stored_timeline *holder = NULL;
    bool sound = true;
    FOR_EACH (timeline, &restore->timelines) {
        struct search search = {.target = &restore->target};
        lsn_t floor = restore->given_timeline ? 0 : shared_up_to(restore, timeline);
        struct error cause;
        if (floor >= timeline->end || (restore->given_timeline && timeline != restore->timeline))
            continue;
        if (!search_timeline(restore, timeline, floor, &search, &cause) && sound) {
            *err = cause;
            sound = false;
        }
        if (search.end != 0 && holder) {
            fail(err, "timelines %u and %u both have the target \"%s\"", timeline->id, holder->id,
                 restore->target.text);
            return with_hint(err, "Choose with --timeline. \"pmwal list\" shows where they part.");
        }
        if (search.end != 0 && search.dropping && search.drop < search.quiet_from)
            return refuse_busy_drop(&restore->target, err);
        if (search.end != 0) {
            holder = timeline;
            restore->end = search.end;
        }
    }
    if (!holder)
        return sound && refuse_unfound(restore, err);
    restore->timeline = holder;
    return true;
}

bool target_find(struct restore *restore, struct error *err)
{
    return restore->target.kind == TARGET_TIME ? find_time(restore, err)
                                               : find_on_one_timeline(restore, err);
}
