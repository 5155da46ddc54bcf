/* The job that watches the devices under the ring, and reports under TOPIC_DEVICE. It only
 * looks: the receiver, as the ring's writer, clears and repairs. */
#pragma once

#include "jobs/job.h"
#include "pmwal.pb-c.h"
#include "store/health.h"
#include "walreceiver/receiver.h"

struct device_watch {
    struct job job;
    struct receiver *receiver; /* NULL with stream = off */
    int64_t examined_at;
    bool has_bad_blocks;
    lsn_t doubt_goal; /* the end of a primary's WAL, seen after the unsafe shutdown; or 0 */

    pthread_mutex_t mutex; /* guards the rest against other threads */
    struct store_devices devices;
};

bool device_watch_start(struct device_watch *watch, const struct job_env *env,
                        struct receiver *receiver, struct error *err);
/* Has it look now. Never waits. */
void device_watch_wake(struct device_watch *watch);

/* The messages of a status, and all that they point to. */
struct device_report {
    struct store_devices devices;
    Pmwal__Device messages[RING_COPIES_MAX];
    Pmwal__Device *pointers[RING_COPIES_MAX];
    size_t count; /* of the copies on persistent memory */
};

/* What the watch saw last. Without a watch, it examines the store's devices now. */
void device_report(struct device_watch *watch, struct store *store, struct device_report *report);
