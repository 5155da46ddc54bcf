/* What a peer has, and whether that is of this store's history. */
#include "base/text.h"
#include "client/status.h"
#include "peers/internal.h"
#include "store/writer.h"

/* A round waits this long for a peer that hangs. */
#define STATUS_TIMEOUT (3 * NS_PER_S)

/* Its waits end with the job, or with the peer's silence. */
static struct client peer_client(const struct round *round, const struct peer *peer)
{
    struct client client =
        client_for(peers_at(&round->names, (size_t)(peer - round->peers)), &round->settings);
    client.silence = round->settings.primary_timeout;
    client.cancel_fd = round->healer->job.worker.stop_fd;
    return client;
}

static bool ask_status(struct member *member, void *context, struct error *err)
{
    const struct round *round = context;
    member->client.cancel_fd = round->healer->job.worker.stop_fd;
    member->client.silence = (int64_t)min_u64(STATUS_TIMEOUT, round->settings.primary_timeout);
    return client_status(&member->client, &member->reply, err);
}

static bool is_usable(const struct round *round, const struct member *member, struct error *err)
{
    if (!member->answered) {
        *err = member->error;
        return false;
    }
    const Pmwal__Status *status = member->reply->status;
    if (status->timeline == 0 || status->durable_lsn == 0)
        return fail(err, "it has no WAL");
    return round->cluster.segment_size == 0 ||
           (status_is_of_cluster(status, round->cluster.system_id) &&
            status->segment_size == round->cluster.segment_size) ||
           fail(err, "it belongs to another cluster, %.24s", status->system_id);
}

static void publish_faults(struct round *round)
{
    struct healing *healing = &round->healer->healing;
    struct error ignored;
    if (!job_may_continue(&round->healer->job, &ignored))
        return;
    HOLD(&healing->mutex);
    healing->facts.usable_peers = 0;
    for (size_t i = 0; i < COUNT_OF(round->peers); i++) {
        const struct peer *peer = &round->peers[i];
        char text[sizeof(healing->facts.peer_faults[i])] = "";
        if (peer->member && !peer->status)
            snprintf(text, sizeof(text), "%s: %.370s", peer->member->label.text,
                     peer->fault.message);
        if (text[0] && strcmp(text, healing->facts.peer_faults[i]) != 0)
            log_message(LEVEL_INFO, "cannot heal from peer %s", text);
        memcpy(healing->facts.peer_faults[i], text, sizeof(text));
        healing->facts.usable_peers += peer->status != NULL;
    }
}

void peers_open(struct round *round)
{
    struct daemon_list list = {.count = round->names.count};
    for (size_t i = 0; i < list.count; i++)
        list.conninfos[i] = peers_at(&round->names, i);
    group_init(&round->group, &list, &round->settings, 0);
    group_run(&round->group, ask_status, NULL, round);
    for (size_t i = 0; i < list.count; i++) {
        struct peer *peer = &round->peers[i];
        struct member *member = peer->member = &round->group.members[i];
        PGconn *connection = member->client.connection;
        member->client = peer_client(round, peer);
        member->client.connection = connection;
        peer->memory = &round->healer->memories[i];
        if (is_usable(round, member, &peer->fault))
            peer->status = member->reply->status;
    }
    publish_faults(round);
}

void peers_close(struct round *round)
{
    FOR_EACH_PEER (peer, round) {
        remote_wal_close(&peer->wal);
        free(peer->ranges.items);
    }
    group_close(&round->group);
}

bool peers_try(struct round *round, peer_task *task, void *context, struct error *err)
{
    struct error reasons = {0};
    FOR_EACH_PEER (peer, round) {
        if (!round_may_continue(round, err))
            return false;
        *err = peer->fault;
        if (peer->status && task(round, peer, context, err))
            return true;
        /* It has had its time for this round. */
        if (err->kind == ERROR_UNREACHABLE && !peer->member->client.connection) {
            peer->status = NULL;
            peer->fault = *err;
        }
        size_t used = strlen(reasons.message);
        snprintf(reasons.message + used, sizeof(reasons.message) - used, "%speer %s: %.400s",
                 used ? "; " : "", peer->member->label.text, err->message);
    }
    *err = reasons;
    return false;
}

static bool take_range(void *context, const Pmwal__Reply *reply, struct error *err)
{
    struct peer *peer = context;
    if (reply->kind_case != PMWAL__REPLY__KIND_RANGE)
        return true;
    struct peer_range range = {reply->range->timeline, reply->range->from_lsn,
                               reply->range->to_lsn};
    return array_add(&peer->ranges, range, err);
}

bool peer_list(struct round *round, struct peer *peer, struct error *err)
{
    struct client *client = &peer->member->client;
    if (peer->listed)
        return true;
    remote_wal_close(&peer->wal);
    peer->ranges.count = 0;
    peer->listed = remote_wal_open(client, round->cluster.segment_size, peer->status->timeline,
                                   &peer->wal, err) &&
                   client_call(client, EMPTY_REQUEST(LIST, list),
                               &(struct exchange){.on_reply = take_range, .context = peer}, err);
    return peer->listed;
}

lsn_t peer_switchpoint(const struct peer *peer, const struct wal_history *history)
{
    const struct wal_branch *same =
        wal_history_find(&peer->wal.history, wal_history_last(history)->timeline);
    /* A store that took in bare segments may not know its own ancestry. */
    return same && history->count == 1 ? same->end
                                       : wal_history_switchpoint(history, &peer->wal.history);
}

bool peer_stretch(struct round *round, struct peer *peer, const struct wal_history *history,
                  lsn_t lsn, struct stretch *stretch, struct error *err)
{
    if (!peer_list(round, peer, err))
        return false;
    lsn_t switchpoint = peer_switchpoint(peer, history);
    if (switchpoint <= lsn)
        return fail_as(err, ERROR_ABSENT, "its timeline %u leaves this history at " LSN_FORMAT,
                       peer->status->timeline, LSN_ARGS(switchpoint));
    *stretch = (struct stretch){0};
    FOR_EACH (range, &peer->ranges) {
        const struct wal_branch *branch = wal_history_find(&peer->wal.history, range->timeline);
        if (!branch || range->from >= branch->end)
            continue;
        if (range->from > stretch->to && stretch->to > lsn)
            break;
        if (range->from > stretch->to)
            stretch->from = range->from;
        stretch->to = max_u64(stretch->to, min_u64(range->to, branch->end));
    }
    /* What lies beyond its durable position was pushed, perhaps by another server. And its
     * unflushed tail may be stale. */
    stretch->to = min_u64(stretch->to, min_u64(switchpoint, status_flushed(peer->status)));
    return (stretch->from <= lsn && lsn < stretch->to) ||
           fail_as(err, ERROR_ABSENT, "it lacks the WAL at " LSN_FORMAT, LSN_ARGS(lsn));
}

bool peer_agrees(struct peer *peer, lsn_t end, const struct witness *witness, struct error *err)
{
    AUTO_FREE struct wal_sample *samples = malloc(2 * sizeof(*samples));
    if (!samples)
        return fail_memory(err);
    if (!remote_wal_last(&peer->wal, end, &samples[0], err))
        return false;
    samples[1].lsn = samples[0].lsn;
    samples[1].size = samples[0].size;
    if (!witness->read(witness->context, &samples[1], err))
        return with_context(err, "could not compare its WAL with %s", witness->name);
    return memcmp(samples[0].bytes, samples[1].bytes, samples[0].size) == 0 ||
           fail_as(err, ERROR_CONFLICT, "its WAL differs from %s", witness->name);
}

struct stored_wal {
    struct store *store;
    const struct wal_history *history;
};

static bool read_stored(void *context, struct wal_sample *sample, struct error *err)
{
    const struct stored_wal *wal = context;
    return store_read_wal(wal->store, wal->history, sample->lsn, sample->bytes, sample->size, err);
}

bool peer_agrees_with_store(struct round *round, struct peer *peer,
                            const struct wal_history *history, lsn_t end, struct error *err)
{
    struct witness store = {"this store's", read_stored,
                            &(struct stored_wal){round->store, history}};
    return peer_agrees(peer, end, &store, err);
}

bool peer_may_continue_store(struct round *round, struct peer *peer,
                             const struct wal_history *history, lsn_t end, struct error *err)
{
    return end == 0 || peer_agrees_with_store(round, peer, history, end, err) ||
           err->kind == ERROR_ABSENT || err->kind == ERROR_GAP;
}

bool peer_shares_switchpoint(struct round *round, struct peer *peer, const struct old_timeline *old)
{
    struct error err;
    if (!peer->status || peer->status->timeline <= old->timeline || !peer_list(round, peer, &err))
        return false;
    const struct wal_branch *branch = wal_history_find(&peer->wal.history, old->timeline);
    return branch && branch->end == old->switchpoint &&
           peer_switchpoint(peer, old->history) >= old->switchpoint;
}
