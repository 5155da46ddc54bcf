/* Gives up the part of the unflushed tail that the primary has lost.
 *
 * 1. release and drain the segments that matched   the slot may no longer keep them, so the ring
 *                                                  must not go back into one
 * 2. set the rest aside                            a crash leaves it in both places
 * 3. cut the ring                                  a crash leaves the whole tail, or the cut one
 * 4. release what is left                          a crash before this has it compared again */
#include "store/internal.h"
#include "store/tail.h"

static bool find_padding(struct snapshot *snapshot, const struct wal_history *history, lsn_t start,
                         lsn_t *padding, struct error *err)
{
    struct store *store = snapshot->store;
    lsn_t end = start + snapshot->cluster.segment_size;
    struct stored_copy copy;
    struct decoder_state decoder;
    *padding = end;
    /* Damage in the archive is found again by whoever reads the segment. */
    if (!find_wal(snapshot, history, end, &copy, err))
        return err->kind == ERROR_DAMAGE;
    if (copy.info.finished && !copy.in_ring)
        *padding = start + copy.info.length;
    if (!copy.info.finished || !copy.in_ring)
        return true;
    if (!ring_decoder_for(store->ring, &copy.view, start, &decoder, err) ||
        !ring_check_bytes(store->ring, &copy.view, &decoder, end, err))
        return store_blame_ring(store, err);
    if (decoder.last.end == end)
        *padding = decoder.last.record_end;
    return true;
}

bool store_find_padding(struct store *store, const struct wal_history *history, lsn_t start,
                        lsn_t *padding, struct error *err)
{
    return ON_SNAPSHOT(store, snapshot, find_padding(snapshot, history, start, padding, err), err);
}

/* The recorded rule must not come to hold for WAL that arrives later, in the place of the tail. */
static bool limit_seen_rule(struct control *control, void *end, struct error *err)
{
    (void)err;
    control->seen_rule.limit = min_u64(control->seen_rule.limit, *(lsn_t *)end);
    return true;
}

static bool cut(struct store *store, lsn_t lsn, lsn_t lost_end, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    if (!release_tail(store, segment_start(&cluster, lsn), err) || !drain_finished_all(store, err))
        return false;
    struct ring_view view = ring_view(store->ring);
    struct decoder_state decoder = view.base;
    if (!ring_check_bytes(store->ring, &view, &decoder, lsn, err))
        return store_blame_ring(store, err);
    store->verified = 0;
    return set_aside_range(
               store, (struct ring_range){store->ring, &view, view.base.position, view.end}, err) &&
           store_change_control(store, limit_seen_rule, &decoder.last.end, err) &&
           ring_cut(store->ring, decoder.last, lost_end > decoder.last.end ? lost_end : 0, err);
}

bool store_take_back(struct store *store, lsn_t lsn, lsn_t lost_end, struct error *err)
{
    HOLD(&store->draining);
    /* A segment may have been pushed since the comparison began. */
    if (!release_pushed(store, err))
        return false;
    struct ring_view view = ring_view(store->ring);
    if (lsn < min_u64(flushed_limit(view.flushed), view.end))
        return fail_as(err, ERROR_CONFLICT,
                       "WAL at " LSN_FORMAT " has been flushed, and cannot be taken back",
                       LSN_ARGS(lsn));
    return (lsn < view.end ? cut(store, lsn, lost_end, err)
                           : ring_set_lost_end(store->ring, lost_end, err)) &&
           release_tail(store, lsn, err);
}
