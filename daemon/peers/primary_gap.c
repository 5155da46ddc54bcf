/* The primary has removed WAL that the receiver needs. The store has nothing after the gap, so it
 * is the primary that shows which peer has the right WAL. The receiver then passes over the fetched
 * segments, as it does over pushed ones. */
#include "peers/internal.h"
#include "store/writer.h"
#include "walreceiver/queries.h"

struct gap {
    struct connection primary;
    struct server_facts server;
    struct store_end end;
};

static void gap_close(struct gap *gap)
{
    connection_close(&gap->primary);
    server_facts_free(&gap->server);
}

static bool read_primary(void *context, struct wal_sample *sample, struct error *err)
{
    struct gap *gap = context;
    uint32_t timeline =
        wal_history_file_timeline(&gap->server.history, &gap->server.cluster, sample->lsn);
    return query_wal(&gap->primary, timeline, sample->lsn, sample->bytes, sample->size, err);
}

/* Among several hosts, this may be another server than the one that the receiver has accepted. */
static bool identify_primary(struct round *round, struct gap *gap, struct error *err)
{
    AUTO_HISTORY struct wal_history ours = {0};
    uint32_t timeline;
    uint32_t followed = (uint32_t)max_u64(gap->end.timeline, store_primary_timeline(round->store));
    if (!query_latest_host(&gap->primary, round->cluster, &round->settings,
                           &round->healer->daemon->settings->overrides, &timeline, err) ||
        !query_identity(&gap->primary, &gap->server, err) ||
        !store_history(round->store, followed, &ours, err))
        return false;
    /* As the receiver does, which has compared the WAL. */
    if (timeline == followed && gap->server.history_flaw) {
        wal_history_free(&gap->server.history);
        return store_history(round->store, followed, &gap->server.history, err);
    }
    return (timeline == followed &&
            wal_history_switchpoint(&ours, &gap->server.history) == UINT64_MAX) ||
           fail(err, "%s is not on the store's timeline %u", gap->server.name, followed);
}

static bool fill_from(struct round *round, struct peer *peer, void *context, struct error *err)
{
    struct gap *gap = context;
    const struct wal_history *history = &gap->server.history;
    struct fetch_order run = {.purpose = "WAL that the primary has removed",
                              .history = history,
                              .order = RUN_FORWARD_BUT_LAST,
                              .reserve = round->cluster.segment_size};
    struct stretch stretch;
    /* An earlier peer may have got some of the way. */
    run.from = store_first_unarchived(round->store, history,
                                      segment_start(&round->cluster, gap->end.resume));
    if (!peer_stretch(round, peer, history, run.from, &stretch, err))
        return false;
    run.to = min_u64(stretch.to, gap->server.end);
    if (!peer_agrees(peer, run.to, &(struct witness){"the primary's", read_primary, gap}, err) ||
        !peer_may_continue_store(round, peer, history,
                                 without_own_tail(gap->end.flushed, gap->end.last.end), err))
        return false;
    /* If both have the segment that is needed, the receiver has yet to find that out. */
    if (run.to <= run.from + round->cluster.segment_size)
        return true;
    store_limit_skipping(round->store, run.from);
    bool fetched = fetch_run(round, peer, &run, err);
    store_limit_skipping(round->store, 0);
    if (round->hurry)
        receiver_wake(round->healer->daemon->receiver);
    return fetched;
}

void fill_primary_gap(struct round *round)
{
    CLEANUP(gap_close)
    struct gap gap = {.primary = {.interrupt_fd = round->healer->job.worker.stop_fd,
                                  .application_name = "pmwal healer"}};
    struct error err;
    if (round->receiver.state != RECEIVER_GAP || !round_may_continue(round, &err))
        return;
    bool filled = round_store_end(round, &gap.end, &err) && identify_primary(round, &gap, &err) &&
                  peers_try(round, fill_from, &gap, &err);
    if (filled)
        return;
    error_add_context(&err, "could not fetch the WAL that the primary has removed");
    error_set_hint(&err, "pmwal keeps trying. It needs a peer that has the WAL from the gap up to "
                         "what the primary still has.");
    round_note_obstacle(round, &err);
}
