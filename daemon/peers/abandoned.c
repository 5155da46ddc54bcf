/* Dismisses the store's WAL beyond a switchpoint as no loss, once a peer knows that it holds no
 * acknowledged commit. */
#include "store/abandoned.h"
#include "client/status.h"
#include "peers/internal.h"

/* Having the store's WAL of a later timeline, such a peer has followed the very same promotion. */
static bool has_followed_alike(struct round *round, struct peer *peer,
                               const struct old_timeline *old, lsn_t end)
{
    struct error ignored;
    if (!peer_shares_switchpoint(round, peer, old))
        return false;
    end = min_u64(end, min_u64(status_flushed(peer->status), peer_switchpoint(peer, old->history)));
    return end > old->switchpoint &&
           peer_agrees_with_store(round, peer, old->history, end, &ignored);
}

static bool dismiss(struct round *round, const struct loss *loss, struct error *err)
{
    AUTO_HISTORY struct wal_history history = {0};
    struct store_status status;
    bool ruled_out = false;
    if (!store_status(round->store, &status, err) ||
        !store_history(round->store, status.ring.timeline, &history, err))
        return false;
    struct old_timeline old = {&history, loss->timeline, loss->from};
    FOR_EACH_PEER (peer, round)
        ruled_out |= status_rules_out_commits(peer->status, old.timeline, old.switchpoint) &&
                     has_followed_alike(round, peer, &old,
                                        without_own_tail(status.ring.flushed, status.ring.end));
    if (!ruled_out)
        return true;
    if (!store_dismiss_abandoned(round->store, loss->timeline, loss->from, err))
        return false;
    log_message(LEVEL_INFO,
                "the WAL of timeline %u after " LSN_FORMAT
                " is no loss: the failover showed that no quorum had it",
                loss->timeline, LSN_ARGS(loss->from));
    return true;
}

void dismiss_abandoned(struct round *round, const struct inventory *inventory)
{
    struct error err;
    FOR_EACH (loss, &inventory->losses) {
        if (loss->kind == LOSS_ABANDONED && !dismiss(round, loss, &err))
            round_note_obstacle(round, &err);
    }
}
