/* When the healer looks at its peers, and what it reports. */
#include "peers/internal.h"
#include "store/damage.h"
#include "util/digest.h"

/* Between rounds it reads two counters this often. */
#define TICK NS_PER_S
#define TICK_BLOCKED (50 * NS_PER_MS)
/* Even news that never ends does not keep it busy. */
#define PAUSE (20 * NS_PER_MS)
#define DELAY_MIN (250 * NS_PER_MS)
/* While nothing is acknowledged, commits may be waiting for what a peer knows. */
#define DELAY_MAX_BLOCKED (4 * NS_PER_S)
/* Only a peer can tell a streaming daemon that its primary has been replaced. */
#define DELAY_MAX (15 * NS_PER_S)

static struct receiver_status receiver_now(const struct healer *healer)
{
    struct receiver_status status = {.state = RECEIVER_STREAMING};
    if (healer->daemon->receiver)
        receiver_status(healer->daemon->receiver, &status);
    return status;
}

static bool has_news(const struct healer *healer)
{
    return healer->reloaded || (int)receiver_now(healer).state != healer->receiver_state ||
           store_damage_count(healer->daemon->store) != healer->damage_count;
}

bool round_may_continue(struct round *round, struct error *err)
{
    round->interrupted = round->interrupted || !job_may_continue(&round->healer->job, err) ||
                         has_news(round->healer);
    return !round->interrupted || fail(err, "healing was interrupted");
}

bool round_store_end(struct round *round, struct store_end *end, struct error *err)
{
    struct store_status status;
    if (!store_status(round->store, &status, err))
        return false;
    struct store_wal_end wal = {status.ring.timeline, status.ring.end};
    if (wal.timeline == 0 && !store_wal_end(round->store, &wal, err))
        return false;
    *end = (struct store_end){.timeline = wal.timeline,
                              .last = {.end = wal.end, .record_end = wal.end},
                              .resume = wal.end,
                              .lost_end = status.ring.lost_end,
                              .flushed = status.ring.flushed};
    return true;
}

void round_note_obstacle(struct round *round, const struct error *obstacle)
{
    struct error ignored;
    if (round_may_continue(round, &ignored) && !round->obstacle.message[0])
        round->obstacle = *obstacle;
}

static void heal(struct round *round)
{
    AUTO_INVENTORY struct inventory inventory = {0};
    struct error err;
    follow_failover(round);
    fill_primary_gap(round);
    repair_files(round);
    /* If the store cannot tell what it holds, the receiver says why. */
    if (!round_may_continue(round, &err) || round->receiver.state == RECEIVER_RETIRED ||
        !store_inventory(round->store, INVENTORY_LISTED, &inventory, &err))
        return;
    dismiss_abandoned(round, &inventory);
    fill_lost_ranges(round, &inventory);
    fill_archive_gaps(round, &inventory);
}

static void conclude(struct round *round)
{
    struct healer *healer = round->healer;
    bool blocked = round->obstacle.message[0];
    if (blocked || !round->interrupted)
        job_report(&healer->job, TOPIC_HEALING, blocked ? &round->obstacle : NULL);
    int64_t longest = round->receiver.state == RECEIVER_STREAMING ? DELAY_MAX : DELAY_MAX_BLOCKED;
    healer->delay =
        round->hurry ? DELAY_MIN : (int64_t)min_u64(max_u64(2 * healer->delay, DELAY_MIN), longest);
    healer->next_round = monotonic_ns() + (round->interrupted ? 0 : healer->delay);
    HOLD(&healer->healing.mutex);
    healer->healing.facts.failures += blocked;
    healer->healing.facts.settled = round->saw_archive && !round->hurry && !round->interrupted;
}

/* A reload must not undo an operator's correction of a primary that a peer has named. */
static void start_afresh(struct healer *healer, const struct settings *settings)
{
    uint64_t digest = digest_add(0, settings->peers, strlen(settings->peers));
    for (size_t i = 0; i < COUNT_OF(healer->memories); i++)
        healer->memories[i] = (struct peer_memory){
            .followed = digest == healer->peers_digest ? healer->memories[i].followed : 0};
    healer->peers_digest = digest;
    healer->retains_no_more = false;
    if (settings->peers[0])
        store_note_missing(healer->daemon->store);
}

/* False if there are no peers. */
static bool run_round(struct healer *healer, struct round *round)
{
    struct error err;
    bool reloaded = atomic_exchange(&healer->reloaded, false);
    live_settings_get(healer->daemon->settings, &round->settings);
    if (reloaded)
        start_afresh(healer, &round->settings);
    round->healer = healer;
    round->store = healer->daemon->store;
    round->cluster = store_cluster(round->store);
    round->receiver = receiver_now(healer);
    round->began = monotonic_ns();
    healer->receiver_state = (int)round->receiver.state;
    healer->damage_count = store_damage_count(round->store);
    if (!peers_parse(round->settings.peers, &round->names, &err)) {
        round_note_obstacle(round, &err);
    } else {
        peers_open(round);
        /* A new store learns its cluster from the primary, never from a peer. */
        if (round->names.count > 0 && round->cluster.segment_size != 0)
            heal(round);
        peers_close(round);
    }
    conclude(round);
    return round->names.count > 0 || round->obstacle.message[0];
}

static int64_t step(struct job *job)
{
    struct healer *healer = (struct healer *)job;
    if (has_news(healer))
        healer->next_round = healer->delay = 0;
    if (monotonic_ns() >= healer->next_round) {
        AUTO_FREE struct round *round = calloc(1, sizeof(*round));
        if (!round)
            return TICK;
        if (!run_round(healer, round))
            return WORKER_FOREVER;
    }
    int64_t left = healer->next_round - monotonic_ns();
    int64_t tick = healer->receiver_state == RECEIVER_STREAMING ? TICK : TICK_BLOCKED;
    return left > PAUSE ? (int64_t)min_u64(left, tick) : PAUSE;
}

bool healer_start(struct healer *healer, const struct job_env *env, const struct admin_env *daemon,
                  struct rescan_job *rescan, struct error *err)
{
    healer->job = (struct job){"healer", env, step, .low_priority = true};
    healer->daemon = daemon;
    healer->rescan = rescan;
    healer->reloaded = true;
    pthread_mutex_init(&healer->healing.mutex, NULL);
    return job_start(&healer->job, err);
}

void healer_reload(struct healer *healer)
{
    {
        HOLD(&healer->healing.mutex);
        healer->healing.facts.settled = false;
    }
    healer->reloaded = true;
    job_wake(&healer->job);
}
