/* The thread that watches the devices under the ring, and reports under TOPIC_DEVICE. It only
 * looks: the receiver, as the ring's writer, clears and repairs. */
#pragma once

#include "jobs/job.h"
#include "pmwal.pb-c.h"
#include "store/health.h"
#include "walreceiver/receiver.h"

struct device_watch;

/* The receiver is NULL with stream = off. */
bool device_watch_start(const struct job_env *env, struct receiver *receiver,
                        struct device_watch **watch, struct error *err);
/* Has it look now. Never waits. */
void device_watch_wake(struct device_watch *watch);
void device_watch_stop(struct device_watch **watch);

/* The messages of a status, and all that they point to. */
struct device_report {
    struct store_devices devices;
    Pmwal__Device messages[RING_COPIES_MAX];
    Pmwal__Device *pointers[RING_COPIES_MAX];
    size_t count; /* of the copies on persistent memory */
};

/* What the watch saw last. Without a watch, it examines the store's devices now. */
void device_report(struct device_watch *watch, struct store *store, struct device_report *report);
