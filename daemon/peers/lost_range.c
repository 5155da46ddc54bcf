/* Acknowledged WAL was damaged in the ring, and the primary has not sent it again. What recovery
 * salvaged from behind the damage shows which peer has the right WAL. */
#include "peers/internal.h"
#include "store/damage.h"

struct lost {
    const struct loss *loss;
    struct store *store;
    struct wal_history history;
};

static bool read_salvage(const struct lost *lost, struct wal_sample *sample, struct error *err)
{
    return store_read_salvage(lost->store, lost->loss->timeline, sample->lsn, sample->bytes,
                              sample->size, err);
}

/* A disk records the ring's end late, so acknowledged WAL may follow the lost range. This moves the
 * end on while the salvage has the peer's bytes. */
static bool extend(struct round *round, const struct peer *peer, const struct lost *lost,
                   lsn_t limit, lsn_t *end, struct error *err)
{
    AUTO_FREE struct wal_sample *ours = malloc(2 * sizeof(*ours));
    if (!ours)
        return fail_memory(err);
    for (struct wal_sample *theirs = ours + 1; *end < limit;) {
        size_t same = 0;
        ours->lsn = theirs->lsn = *end;
        ours->size = theirs->size =
            min_u64(WAL_SAMPLE_MAX, min_u64(limit, segment_end(&round->cluster, *end)) - *end);
        if (!read_salvage(lost, ours, err))
            return err->kind == ERROR_ABSENT;
        if (!round_may_continue(round, err) || !remote_wal_read(&peer->wal, theirs, err))
            return false;
        while (same < ours->size && ours->bytes[same] == theirs->bytes[same])
            same++;
        *end += same;
        if (same < ours->size)
            break;
    }
    return true;
}

/* The peer's last whole record up to the end, but none before the end of the lost range. */
static bool find_last_record(struct round *round, struct peer *peer, const struct lost *lost,
                             lsn_t end, struct last_record *last, struct error *err)
{
    for (; end >= lost->loss->to; end = segment_start(&round->cluster, end - 1)) {
        AUTO_REFILL struct refill *refill = NULL;
        lsn_t start = segment_start(&round->cluster, end - 1);
        struct wal_name name = remote_wal_name(&peer->wal, start);
        if (!fetch_refill(round, &peer->member->client, name, name, end - start, &refill, err))
            return false;
        *last = refill_last_record(refill);
        if (last->record_end > start && last->end >= lost->loss->to)
            return true;
    }
    return fail_as(err, ERROR_CONFLICT, "its records do not end where the lost range does");
}

static bool salvage_has_record(struct round *round, const struct peer *peer,
                               const struct lost *lost, struct last_record last, struct error *err)
{
    AUTO_FREE struct wal_sample *sample = malloc(sizeof(*sample));
    bool matches;
    if (!sample)
        return fail_memory(err);
    lsn_t from = max_u64(last.record_start, segment_start(&round->cluster, last.record_end - 1));
    sample->size = min_u64(WAL_SAMPLE_MAX, last.record_end - from);
    sample->lsn = last.record_end - sample->size;
    if (!read_salvage(lost, sample, err))
        return with_context(err, "could not compare its WAL with what is left of the ring's");
    return remote_wal_matches(&peer->wal, sample, &matches, err) &&
           (matches ||
            fail_as(err, ERROR_CONFLICT, "its WAL differs from what is left of the ring's"));
}

static bool fill_from(struct round *round, struct peer *peer, void *context, struct error *err)
{
    const struct lost *lost = context;
    const struct loss *loss = lost->loss;
    struct stretch stretch;
    struct last_record last;
    lsn_t end = loss->to;
    if (!peer_stretch(round, peer, &lost->history, loss->from, &stretch, err))
        return false;
    if (stretch.to < loss->to)
        return fail_as(err, ERROR_ABSENT, "it has that WAL only up to " LSN_FORMAT,
                       LSN_ARGS(stretch.to));
    if (!peer_may_continue_store(round, peer, &lost->history, loss->from, err) ||
        !extend(round, peer, lost, stretch.to, &end, err) ||
        !find_last_record(round, peer, lost, end, &last, err) ||
        !salvage_has_record(round, peer, lost, last, err))
        return false;
    struct fetch_order run = {.purpose = "WAL that was damaged in the ring",
                              .history = &lost->history,
                              .from = segment_start(&round->cluster, loss->from),
                              .to = last.record_end,
                              .order = RUN_FORWARD,
                              .reserve = round->cluster.segment_size};
    return fetch_run(round, peer, &run, err);
}

void fill_lost_ranges(struct round *round, const struct inventory *inventory)
{
    FOR_EACH (loss, &inventory->losses) {
        struct lost lost = {.loss = loss, .store = round->store};
        struct error err;
        if (loss->kind != LOSS_RANGE || loss->filled || loss->to <= loss->from)
            continue;
        bool filled = store_history(round->store, loss->timeline, &lost.history, &err) &&
                      peers_try(round, fill_from, &lost, &err);
        wal_history_free(&lost.history);
        if (filled)
            continue;
        error_add_context(&err, "could not fetch the WAL that was damaged in the ring");
        error_set_hint(&err, "pmwal keeps trying. If you know that a daemon has the right WAL, "
                             "give its segments to \"pmwal archive-push\".");
        round_note_obstacle(round, &err);
    }
}
