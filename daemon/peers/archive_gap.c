/* WAL is missing before some that is stored: in a gap, or before the oldest file. The stored WAL
 * shows which peer has the right history. Segments are fetched newest first, so each links to one
 * that is known to be right, and an interruption leaves no further gap. */

#include "base/space.h"
#include "peers/internal.h"
#include "store/writer.h"
#include "util/digest.h"

/* This WAL is not worth a full disk. It leaves a tenth free, up to this, and room for the ring. */
#define RESERVE_MAX (16 * GIB)

struct hole {
    const struct wal_history *history;
    lsn_t from;      /* 0 before the oldest file */
    lsn_t to;        /* a segment's start */
    lsn_t stored_to; /* the store has no gap from `to` up to here */
    uint64_t ring_capacity;
    bool accepted;
};

static uint64_t reserve_for(const struct round *round, const struct hole *hole)
{
    uint64_t capacity = disk_space_of(round->settings.archive_dir).capacity;
    return min_u64(capacity / 10, RESERVE_MAX) + hole->ring_capacity;
}

/* Retention would remove the oldest file first, and that would be this one. */
static bool is_retained(struct round *round, const struct catalog_entry *entry, uint64_t bytes)
{
    const struct settings *settings = &round->settings;
    struct store_status status;
    struct error ignored;
    const char *limit = NULL;
    if (!store_status(round->store, &status, &ignored) || status.control.pruned)
        return false;
    if (settings->retain_time && entry->time <= time(NULL) - settings->retain_time / NS_PER_S)
        limit = "retain_time";
    if (settings->retain_size && status.archive.bytes + bytes > settings->retain_size)
        limit = "retain_size";
    if (limit) {
        round->healer->retains_no_more = true;
        log_message(LEVEL_INFO, "\"%s\" and older WAL are not fetched: %s would remove them",
                    wal_name_format(entry->name).text, limit);
    }
    return !limit;
}

struct text {
    char *bytes;
    size_t size;
};

static bool take_text(void *context, const void *data, size_t size, struct error *err)
{
    struct text *text = context;
    if (size > WAL_TEXT_FILE_MAX - text->size)
        return fail(err, "its history file is too large");
    memcpy(text->bytes + text->size, data, size);
    text->size += size;
    return true;
}

static bool fetch_history_file(struct round *round, struct peer *peer,
                               const struct wal_branch *branch, struct error *err)
{
    AUTO_STORE_FILE struct store_file *file = NULL;
    AUTO_HISTORY struct wal_history theirs = {0};
    struct wal_name_text name = wal_name_format(wal_history_name(branch->timeline));
    Pmwal__FileName request = PMWAL__FILE_NAME__INIT;
    request.name = name.text;
    if (store_get(round->store, wal_history_name(branch->timeline), &file, err) ||
        err->kind != ERROR_ABSENT)
        return true;
    AUTO_FREE char *bytes = malloc(WAL_TEXT_FILE_MAX);
    struct text text = {.bytes = bytes};
    if (!bytes)
        return fail_memory(err);
    if (!client_call(&peer->member->client, REQUEST(GET, get, &request),
                     &(struct exchange){.on_data = take_text, .context = &text}, err))
        return err->kind == ERROR_ABSENT;
    if (!wal_history_parse(branch->timeline, bytes, text.size, &theirs, err))
        return false;
    if (wal_history_switchpoint(&theirs, &peer->wal.history) < branch->end)
        return fail_as(err, ERROR_CONFLICT, "its \"%s\" is of another history", name.text);
    return store_fill_history(round->store, branch->timeline, bytes, text.size, err);
}

/* A primary sends these, so only a store that is fed by pushes or an import can lack one. */
static bool fetch_history_files(struct round *round, struct peer *peer, lsn_t end,
                                struct error *err)
{
    const struct wal_history *history = &peer->wal.history;
    for (size_t i = 1; i < history->count && history->branches[i].begin < end; i++)
        if (!fetch_history_file(round, peer, &history->branches[i], err))
            return false;
    return true;
}

static bool fetch_before(struct round *round, struct peer *peer, const struct hole *hole,
                         struct stretch stretch, struct error *err)
{
    AUTO_HISTORY struct wal_history history = {0};
    lsn_t end = min_u64(stretch.to, hole->stored_to);
    struct fetch_order run = {.purpose = hole->from ? "a gap in the archive" : "older WAL",
                              .history = &history,
                              .from =
                                  segment_start(&round->cluster, max_u64(hole->from, stretch.from)),
                              .to = hole->to,
                              .order = RUN_BACKWARD,
                              .reserve = reserve_for(round, hole),
                              .wants = hole->from ? NULL : is_retained};
    return peer_agrees_with_store(round, peer, hole->history, end, err) &&
           peer_may_continue_store(round, peer, hole->history, hole->from, err) &&
           fetch_history_files(round, peer, end, err) &&
           store_history(round->store, wal_history_last(hole->history)->timeline, &history, err) &&
           fetch_run(round, peer, &run, err);
}

static bool fill_gap_from(struct round *round, struct peer *peer, void *context, struct error *err)
{
    const struct hole *hole = context;
    struct stretch stretch;
    if (!peer_stretch(round, peer, hole->history, hole->to, &stretch, err))
        return false;
    if (stretch.from >= hole->to)
        return fail_as(err, ERROR_ABSENT, "it lacks that WAL too");
    return fetch_before(round, peer, hole, stretch, err);
}

static void fill_gap(struct round *round, struct hole *hole)
{
    struct error err;
    if (peers_try(round, fill_gap_from, hole, &err) || hole->accepted)
        return;
    error_add_context(&err, "could not fetch the missing WAL from " LSN_FORMAT " to " LSN_FORMAT,
                      LSN_ARGS(hole->from), LSN_ARGS(hole->to));
    error_set_hint(&err, "pmwal keeps trying.");
    round_note_obstacle(round, &err);
}

/* A peer gains older WAL by healing, or from an operator, who will have restarted or reloaded. */
static uint64_t state_of(const struct peer *peer)
{
    const Pmwal__Healing *healing = peer->status->healing;
    uint64_t state[] = {peer->status->start_time, healing ? healing->fetched_files : 0};
    return digest_add(1, state, sizeof(state));
}

/* Listing costs the peer a look at each file, so one that has nothing older is not asked again. */
static void fetch_older_wal(struct round *round, const struct hole *hole)
{
    struct error obstacle = {0};
    struct error err;
    FOR_EACH_PEER (peer, round) {
        struct stretch stretch;
        if (!peer->status || peer->memory->exhausted == state_of(peer) ||
            !round_may_continue(round, &err) ||
            !peer_stretch(round, peer, hole->history, hole->to, &stretch, &err))
            continue;
        if (stretch.from >= hole->to) {
            peer->memory->exhausted = state_of(peer);
            continue;
        }
        /* With any progress, the hole is another one. */
        if (fetch_before(round, peer, hole, stretch, &err) || round->hurry)
            return;
        obstacle = err;
        error_add_context(&obstacle, "could not fetch older WAL from peer %s",
                          peer->member->label.text);
        error_set_hint(&obstacle, "pmwal keeps trying. Until then, older base backups cannot be "
                                  "restored from this daemon.");
    }
    if (obstacle.message[0])
        round_note_obstacle(round, &obstacle);
}

static bool is_hole_in(const struct loss *loss, const struct wal_history *history)
{
    return (loss->kind == LOSS_GAP || loss->kind == LOSS_BEFORE_OLDEST) &&
           wal_history_at(history, loss->to - 1)->timeline == loss->timeline;
}

/* The newest hole that ends below a position. The inventory has a loss for each of its timelines.
 */
static bool find_hole(const struct inventory *inventory, lsn_t below, struct hole *hole)
{
    bool found = false;
    for (size_t i = inventory->losses.count; i-- > 0;) {
        const struct loss *loss = &inventory->losses.items[i];
        if (!is_hole_in(loss, hole->history) ||
            (found ? loss->to != hole->from : loss->to >= below))
            continue;
        if (!found)
            hole->to = loss->to;
        hole->from = loss->kind == LOSS_BEFORE_OLDEST ? 0 : loss->from;
        hole->accepted = loss->accepted;
        found = true;
    }
    hole->stored_to = below;
    return found;
}

void fill_archive_gaps(struct round *round, const struct inventory *inventory)
{
    AUTO_HISTORY struct wal_history history = {0};
    struct store_status status;
    struct store_wal_end end;
    struct error err;
    /* What was fetched in this round is not in the inventory. The rescan may list more, too. */
    round->hurry |= round->healer->rescan->busy;
    if (round->hurry || !store_status(round->store, &status, &err) || status.control.retired ||
        status.archive.damaged || !store_wal_end(round->store, &end, &err))
        return;
    /* Beyond the ring's end it is the receiver that fills in, and that shows what is right. */
    if (round->settings.stream)
        end = (struct store_wal_end){status.ring.timeline,
                                     without_own_tail(status.ring.flushed, status.ring.end)};
    if (end.timeline == 0 || !store_history(round->store, end.timeline, &history, &err))
        return;
    FOR_EACH (range, &inventory->ranges)
        round->saw_archive |= range->to > range->from;
    struct hole hole = {.history = &history, .ring_capacity = status.ring_capacity};
    for (lsn_t below = end.end; !round->hurry && find_hole(inventory, below, &hole);
         below = hole.from) {
        if (hole.to != segment_start(&round->cluster, hole.to))
            continue;
        if (hole.from != 0)
            fill_gap(round, &hole);
        else if (!status.control.pruned && !round->healer->retains_no_more)
            fetch_older_wal(round, &hole);
    }
}
