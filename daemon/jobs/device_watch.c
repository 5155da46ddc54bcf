#include "jobs/device_watch.h"

#include "base/locality.h"
#include "base/worker.h"

/* How often it looks at what costs nothing to look at. */
#define GLANCE_INTERVAL NS_PER_S
#define GLANCE_INTERVAL_IN_DOUBT (50 * NS_PER_MS)

struct device_watch {
    const struct job_env *env;
    struct receiver *receiver;
    struct worker worker;
    int64_t examined_at;
    bool troubled;    /* bad blocks stood at the last glance */
    lsn_t doubt_goal; /* the end of a primary's WAL, seen after the unsafe shutdown; or 0 */

    pthread_mutex_t mutex; /* guards the rest against other threads */
    struct store_devices devices;
};

static void examine(struct device_watch *watch)
{
    struct store_devices devices;
    store_examine_devices(watch->env->store, &devices);
    watch->examined_at = monotonic_ns();
    HOLD(&watch->mutex);
    watch->devices = devices;
}

static void ask_for_recovery(struct device_watch *watch)
{
    if (!watch->receiver || ring_needs_recovery(store_ring_phase(watch->env->store)))
        return;
    store_suspect_ring(watch->env->store);
    receiver_wake(watch->receiver);
}

static bool find_bad_blocks(struct device_watch *watch, struct error *problem)
{
    for (size_t i = 0; i < watch->devices.count; i++) {
        const struct store_device *device = &watch->devices.copy[i];
        int64_t count = device->health.bad_blocks;
        if (count <= 0)
            continue;
        error_set(problem, ERROR_DAMAGE, "ring \"%s\" has %" PRId64 " bad block%s",
                  device->path.text, count, count == 1 ? "" : "s");
        error_set_hint(problem, "If pmwal does not clear this by itself, move the ring to another "
                                "device. \"ndctl list --media-errors\" shows more.");
        if (device->clearable)
            ask_for_recovery(watch);
        return true;
    }
    if (!store_ring_is_poisoned(watch->env->store))
        return false;
    error_set(problem, ERROR_DAMAGE, "the ring has a memory error (SIGBUS)");
    error_set_hint(problem, "If pmwal does not clear this by itself, move the ring to another "
                            "device. \"ndctl list --media-errors\" shows more.");
    ask_for_recovery(watch);
    return true;
}

/* A primary has all that it ever got acknowledgements for. A standby need not. */
static bool has_caught_up(struct device_watch *watch, struct receiver_status *status)
{
    struct receiver *receiver = watch->receiver;
    if (!receiver)
        return false;
    receiver_status(receiver, status);
    if (status->live_timeline == 0) {
        watch->doubt_goal = 0;
        return false;
    }
    /* Again, because the positions may have been read before this stream began. */
    receiver_status(receiver, status);
    if (watch->doubt_goal == 0)
        watch->doubt_goal = status->primary_lsn;
    return status->live_timeline != 0 && status->acked_lsn >= watch->doubt_goal;
}

static bool doubt_stands(struct device_watch *watch, struct error *problem)
{
    struct store *store = watch->env->store;
    struct receiver_status status;
    if (!store_end_is_in_doubt(store, problem))
        return false;
    if (!has_caught_up(watch, &status) || !store_trust_end(store, problem))
        return true;
    log_message(LEVEL_INFO,
                "caught up with %s at " LSN_FORMAT ", so the unsafe shutdown cost no commit that "
                "this server has",
                status.server, LSN_ARGS(watch->doubt_goal));
    return false;
}

/* Returns how long to wait for the next. */
static int64_t glance(struct device_watch *watch)
{
    const struct job_env *env = watch->env;
    struct settings settings;
    struct error doubt;
    struct error bad_blocks;
    live_settings_get(env->settings, &settings);
    /* The ring may be new, or a recovery may have cleared blocks. */
    if (watch->devices.count == 0 || watch->troubled ||
        store_cleared_blocks(env->store) != watch->devices.cleared_blocks ||
        monotonic_ns() - watch->examined_at >= settings.device_check_interval)
        examine(watch);
    bool in_doubt = doubt_stands(watch, &doubt);
    watch->troubled = find_bad_blocks(watch, &bad_blocks);
    if (in_doubt || watch->troubled)
        problem_set(env->problems, TOPIC_DEVICE, in_doubt ? &doubt : &bad_blocks);
    else
        problem_clear(env->problems, TOPIC_DEVICE);
    if (in_doubt && !watch->troubled)
        return GLANCE_INTERVAL_IN_DOUBT;
    return (int64_t)min_u64(GLANCE_INTERVAL, settings.device_check_interval);
}

static void *run(void *argument)
{
    struct device_watch *watch = argument;
    for (int64_t pause = 0; worker_wait(&watch->worker, pause);)
        pause = glance(watch);
    return NULL;
}

bool device_watch_start(const struct job_env *env, struct receiver *receiver,
                        struct device_watch **started, struct error *err)
{
    AUTO_FREE struct device_watch *watch = calloc(1, sizeof(*watch));
    if (!watch)
        return fail_memory(err);
    watch->env = env;
    watch->receiver = receiver;
    pthread_mutex_init(&watch->mutex, NULL);
    /* So that the first status is already true. */
    glance(watch);
    if (!worker_start(&watch->worker, "device", run, watch, err))
        return false;
    *started = TAKE(watch);
    return true;
}

void device_watch_wake(struct device_watch *watch)
{
    worker_wake(&watch->worker);
}

void device_watch_stop(struct device_watch **watch)
{
    worker_stop(&(*watch)->worker);
    free(TAKE(*watch));
}

void device_report(struct device_watch *watch, struct store *store, struct device_report *report)
{
    if (watch) {
        HOLD(&watch->mutex);
        report->devices = watch->devices;
    } else {
        store_examine_devices(store, &report->devices);
    }
    report->count = 0;
    for (size_t i = 0; i < report->devices.count; i++) {
        struct store_device *device = &report->devices.copy[i];
        if (!device->health.nvdimm && !device->clearable)
            continue;
        Pmwal__Device *message = &report->messages[i];
        pmwal__device__init(message);
        message->path = device->path.text;
        message->id = device->health.id;
        message->bad_blocks = device->health.bad_blocks;
        message->cleared_blocks = device->cleared_blocks;
        message->unsafe_shutdowns = device->health.unsafe_shutdowns;
        message->numa_node = device->health.numa_node;
        message->local_cpus =
            watch ? locality_count_cpus(device->health.numa_node) : HEALTH_UNKNOWN;
        report->pointers[report->count++] = message;
    }
}
