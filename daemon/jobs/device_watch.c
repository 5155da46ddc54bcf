#include "jobs/device_watch.h"

#include "base/locality.h"
#include "base/text.h"

/* For the checks that read only memory. The others go by device_check_interval. */
#define POLL_INTERVAL NS_PER_S
#define POLL_INTERVAL_IN_DOUBT (50 * NS_PER_MS)

#define BAD_BLOCK_HINT                                                                             \
    "If pmwal does not clear this by itself, move the ring to another device. "                    \
    "\"ndctl list --media-errors\" shows more."

static void examine(struct device_watch *watch)
{
    struct store_devices devices;
    store_examine_devices(watch->job.env->store, &devices);
    watch->examined_at = monotonic_ns();
    HOLD(&watch->mutex);
    watch->devices = devices;
}

static void ask_for_recovery(struct device_watch *watch)
{
    if (!watch->receiver || ring_needs_recovery(store_ring_phase(watch->job.env->store)))
        return;
    store_suspect_ring(watch->job.env->store);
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
                  device->path.text, count, plural(count));
        error_set_hint(problem, BAD_BLOCK_HINT);
        if (device->clearable)
            ask_for_recovery(watch);
        return true;
    }
    if (!store_ring_is_poisoned(watch->job.env->store))
        return false;
    error_set(problem, ERROR_DAMAGE, "the ring has a memory error (SIGBUS)");
    error_set_hint(problem, BAD_BLOCK_HINT);
    ask_for_recovery(watch);
    return true;
}

/* A primary still has every commit that pmwal acknowledged to it. A standby may not. */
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

static bool is_still_in_doubt(struct device_watch *watch, struct error *problem)
{
    struct store *store = watch->job.env->store;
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

static int64_t check_health(struct job *job)
{
    struct device_watch *watch = (struct device_watch *)job;
    const struct job_env *env = job->env;
    struct settings settings;
    struct error doubt;
    struct error bad_blocks;
    live_settings_get(env->settings, &settings);
    /* The ring may be new, or a recovery may have cleared blocks. */
    if (watch->devices.count == 0 || watch->has_bad_blocks ||
        store_cleared_blocks(env->store) != watch->devices.cleared_blocks ||
        monotonic_ns() - watch->examined_at >= settings.device_check_interval)
        examine(watch);
    bool in_doubt = is_still_in_doubt(watch, &doubt);
    watch->has_bad_blocks = find_bad_blocks(watch, &bad_blocks);
    if (in_doubt || watch->has_bad_blocks)
        problem_set(env->problems, TOPIC_DEVICE, in_doubt ? &doubt : &bad_blocks);
    else
        problem_clear(env->problems, TOPIC_DEVICE);
    if (in_doubt && !watch->has_bad_blocks)
        return POLL_INTERVAL_IN_DOUBT;
    return (int64_t)min_u64(POLL_INTERVAL, settings.device_check_interval);
}

bool device_watch_start(struct device_watch *watch, const struct job_env *env,
                        struct receiver *receiver, struct error *err)
{
    *watch = (struct device_watch){.job = {"device", env, check_health},
                                   .receiver = receiver,
                                   .mutex = PTHREAD_MUTEX_INITIALIZER};
    /* So that the first status is already true. */
    check_health(&watch->job);
    return job_start(&watch->job, err);
}

void device_watch_wake(struct device_watch *watch)
{
    job_wake(&watch->job);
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
