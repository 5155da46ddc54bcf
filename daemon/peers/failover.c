/* Points a daemon that missed a failover at the new primary, as its peers know it. */
#include <netdb.h>

#include "base/text.h"
#include "client/status.h"
#include "config/address.h"
#include "config/redirect.h"
#include "peers/internal.h"
#include "quorum/rule.h"
#include "store/writer.h"
#include "util/digest.h"
#include "walreceiver/slot.h"

/* "pmwal promote" may be about to give this daemon a better address than the peer's. */
#define FOLLOW_DELAY NS_PER_S

static uint32_t bit_of(const struct round *round, const struct peer *peer)
{
    return 1U << (peer - round->peers);
}

static bool reports_loss(const Pmwal__Status *status, uint32_t timeline)
{
    for (size_t i = 0; i < status->n_losses; i++)
        if (status->losses[i]->timeline == timeline)
            return true;
    return status->end_unknown;
}

/* A store that began after the failover may have replaced one that acknowledged the old WAL. Files
 * of that WAL may only have been pushed. They count against a store that does not know its first
 * timeline, since that is from a release that recorded no abandoned WAL. */
static bool never_had(const struct peer *peer, const struct old_timeline *old)
{
    uint32_t first = peer->status->first_timeline;
    FOR_EACH (range, &peer->ranges) {
        if (first == 0 && range->timeline == old->timeline && range->to > old->switchpoint)
            return false;
    }
    return first <= old->timeline && !reports_loss(peer->status, old->timeline);
}

/* The peers that never had the old WAL, and the rules for a commit that are known. */
struct tally {
    const char *names[DAEMONS_MAX];
    size_t count;
    size_t others; /* daemons, this one among them */
    bool has_rule;
    bool could_commit;
};

static void apply_rule(struct tally *tally, const char *text)
{
    struct quorum rule;
    struct error ignored;
    if (!quorum_parse(text, &rule, &ignored) || rule.count == 0)
        return;
    for (size_t i = 0; i < tally->count; i++)
        quorum_remove(&rule, tally->names[i]);
    tally->has_rule = true;
    tally->could_commit |= quorum_remaining(&rule, tally->others) >= rule.needed;
}

static bool apply_own_rule(void *tally, const Pmwal__Reply *reply, struct error *err)
{
    (void)err;
    apply_rule(tally, reply->status->synchronous_standby_names);
    return true;
}

/* Whether the daemon could not have made a quorum for the old WAL. The witnesses are peers, as
 * bits, that have been shown to be of the store's history. The rules may be the new primary's, so
 * this is reason enough to follow, but not to dismiss a loss. */
static bool too_few_had(struct round *round, const struct old_timeline *old, uint32_t witnesses)
{
    struct tally tally = {0};
    struct error ignored;
    FOR_EACH_PEER (peer, round) {
        if (witnesses & bit_of(round, peer) && never_had(peer, old))
            tally.names[tally.count++] = peer->status->application_name;
    }
    tally.others = 1 + round->names.count - tally.count;
    FOR_EACH_PEER (peer, round) {
        if (witnesses & bit_of(round, peer))
            apply_rule(&tally, peer->status->synchronous_standby_names);
    }
    bool asked =
        request_serve(round->healer->daemon, EMPTY_REQUEST(STATUS, status),
                      &(struct exchange){.on_reply = apply_own_rule, .context = &tally}, &ignored);
    return asked && tally.has_rule && !tally.could_commit;
}

/* The peer may have followed a promoted copy, while the store's primary lives or is restarting. */
static bool may_leave_primary(struct round *round, const struct peer *peer,
                              const struct old_timeline *old, lsn_t end, struct error *err)
{
    bool streaming = round->receiver.state == RECEIVER_STREAMING;
    if ((!streaming && end <= old->switchpoint) || peer->status->fenced_timeline >= old->timeline ||
        round->receiver.state == RECEIVER_FENCED)
        return true;
    uint32_t witnesses = 0;
    FOR_EACH_PEER (other, round) {
        if (peer_shares_switchpoint(round, other, old) &&
            peer_may_continue_store(round, other, old->history, min_u64(end, old->switchpoint),
                                    err))
            witnesses |= bit_of(round, other);
    }
    return too_few_had(round, old, witnesses) ||
           fail(err, "nothing shows that there was a failover, and %s",
                streaming ? "this daemon's primary is still streaming"
                          : "this daemon has WAL that the other timeline lacks");
}

static bool is_local(const char *host)
{
    return *host == '/' || *host == '@' || strcmp(host, "localhost") == 0 || host_is_loopback(host);
}

static bool redirect_to_primary_of(struct round *round, struct peer *peer, struct error *err)
{
    char host[NI_MAXHOST];
    Pmwal__Address address = PMWAL__ADDRESS__INIT;
    address.host = host;
    if (!(address.port = split_server(peer->status->primary, host)))
        return fail(err, "it does not say where its primary is");
    /* A primary on the peer's own host has another name from here. */
    char *peer_host = PQhost(peer->member->client.connection);
    if (is_local(host) && peer_host && !is_local(peer_host))
        address.host = peer_host;
    log_message(LEVEL_INFO, "peer %s streams timeline %u, so pmwal follows its primary, %s:%s",
                peer->member->label.text, peer->status->timeline, address.host, address.port);
    return request_serve(round->healer->daemon, REQUEST(FOLLOW, follow, &address),
                         &(struct exchange){0}, err);
}

/* The commits in a stale tail were either kept by the primary, or never acknowledged. */
static bool has_stale_tail(struct round *round, struct peer *peer, const struct old_timeline *old,
                           const struct store_end *end)
{
    struct error err;
    lsn_t shared = min_u64(end->last.end, old->switchpoint);
    return flushed_limit(end->flushed) < shared &&
           !peer_agrees_with_store(round, peer, old->history, shared, &err) &&
           err.kind == ERROR_CONFLICT;
}

static bool follow_peer(struct round *round, struct peer *peer, const struct store_end *end,
                        struct error *err)
{
    AUTO_HISTORY struct wal_history history = {0};
    if (!store_history(round->store, end->timeline, &history, err) || !peer_list(round, peer, err))
        return false;
    const struct wal_branch *branch = wal_history_find(&peer->wal.history, end->timeline);
    if (!branch || peer_switchpoint(peer, &history) < branch->end)
        return fail_as(err, ERROR_CONFLICT, "that does not continue the store's timeline %u",
                       end->timeline);
    /* A daemon that only moves from a standby to its primary leaves no WAL behind. */
    if (peer->status->timeline == end->timeline)
        return peer_may_continue_store(round, peer, &history,
                                       min_u64(without_own_tail(end->flushed, end->last.end),
                                               status_flushed(peer->status)),
                                       err) &&
               redirect_to_primary_of(round, peer, err);
    struct old_timeline old = {&history, end->timeline, branch->end};
    lsn_t limit = has_stale_tail(round, peer, &old, end) ? end->flushed.lsn : UINT64_MAX;
    /* The handshake compares the WAL again, with the primary's own. */
    return peer_may_continue_store(round, peer, &history,
                                   min_u64(limit, min_u64(end->last.end, branch->end)), err) &&
           may_leave_primary(round, peer, &old,
                             min_u64(limit, max_u64(end->last.record_end, end->lost_end)), err) &&
           redirect_to_primary_of(round, peer, err);
}

static uint64_t digest_of_primary(const Pmwal__Status *status)
{
    return digest_add(status->timeline, status->primary, strlen(status->primary));
}

static bool streams_from_standby(const struct round *round)
{
    return round->receiver.state == RECEIVER_STREAMING && round->receiver.from_standby;
}

/* Whether the peer's primary waits for this very daemon. One that is meant to stream from a standby
 * matches "*" too, and may have the name of a peer. */
static bool is_awaited(const struct round *round, const struct peer *peer)
{
    const char *name = round->settings.application_name;
    struct quorum rule;
    struct error ignored;
    FOR_EACH_PEER (other, round) {
        if (other->status && strcasecmp(other->status->application_name, name) == 0)
            return false;
    }
    return quorum_parse(peer->status->synchronous_standby_names, &rule, &ignored) &&
           quorum_names(&rule, name);
}

/* Each address is given once, so that one which does not work from here can be corrected. */
static bool has_news_of_failover(const struct round *round, const struct peer *peer,
                                 uint32_t newest)
{
    const Pmwal__Status *status = peer->status;
    if (!status_streams_from_primary(status) || peer->memory->followed == digest_of_primary(status))
        return false;
    if (round->receiver.from_standby && !is_awaited(round, peer))
        return false;
    /* The old primary may have become a standby, and have led the daemon onto the new timeline. */
    return status->timeline > newest || (status->timeline == newest && streams_from_standby(round));
}

/* It would keep all WAL from now on. primary_conninfo may no longer name that server. */
static void drop_slot_on_standby(const struct round *round)
{
    struct settings settings = round->settings;
    struct error err;
    if (redirect_only_to(round->receiver.server, &settings, &err) &&
        slot_drop_on_standby(round->cluster, &settings, &round->healer->daemon->settings->overrides,
                             round->healer->job.worker.stop_fd, &err))
        return;
    error_add_context(&err, "slot \"%s\" is left on standby %s", settings.slot,
                      round->receiver.server);
    error_set_hint(&err, "On that server: SELECT pg_drop_replication_slot('%s');", settings.slot);
    log_report(LEVEL_WARNING, &err);
}

void follow_failover(struct round *round)
{
    struct healer *healer = round->healer;
    struct error obstacle = {0};
    struct store_status status;
    struct store_end end;
    struct error err;
    bool any = false;
    if (!healer->daemon->receiver || !store_status(round->store, &status, &err) ||
        status.control.retired)
        return;
    uint32_t newest = (uint32_t)max_u64(status.ring.timeline, store_primary_timeline(round->store));
    FOR_EACH_PEER (peer, round)
        any |= has_news_of_failover(round, peer, newest);
    if (!any || !healer->saw_failover_at)
        healer->saw_failover_at = any ? round->began : 0;
    bool early = round->began - healer->saw_failover_at < FOLLOW_DELAY;
    round->hurry |= any && early;
    if (!any || early || !round_store_end(round, &end, &err) || end.timeline == 0)
        return;

    FOR_EACH_PEER (peer, round) {
        if (!has_news_of_failover(round, peer, (uint32_t)max_u64(newest, end.timeline)))
            continue;
        if (follow_peer(round, peer, &end, &err)) {
            peer->memory->followed = digest_of_primary(peer->status);
            healer->saw_failover_at = 0;
            if (streams_from_standby(round))
                drop_slot_on_standby(round);
            round->hurry = round->interrupted = true;
            return;
        }
        obstacle = err;
        error_add_context(&obstacle, "not following peer %s onto timeline %u at %s",
                          peer->member->label.text, peer->status->timeline, peer->status->primary);
        error_set_hint(&obstacle,
                       "If that server is the primary, put it in primary_conninfo, and "
                       "%s. If it is not, correct the peer.",
                       streams_from_standby(round) ? "restart pmwal" : "reload");
    }
    if (obstacle.message[0])
        round_note_obstacle(round, &obstacle);
}
