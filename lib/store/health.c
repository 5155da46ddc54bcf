#include "store/health.h"

#include "store/internal.h"
#include "util/digest.h"

void store_examine_devices(struct store *store, struct store_devices *devices)
{
    struct ring *ring = store->ring;
    devices->count = 0;
    devices->cleared_blocks = store_cleared_blocks(store);
    for (size_t i = 0; ring && ring_medium(ring, i); i++) {
        const struct medium *medium = ring_medium(ring, i);
        devices->copy[devices->count++] = (struct store_device){
            medium->path, ring_examine(ring, i), medium->mapped, medium->cleared_blocks};
    }
}

uint64_t store_cleared_blocks(struct store *store)
{
    struct ring *ring = store->ring;
    uint64_t count = 0;
    for (size_t i = 0; ring && ring_medium(ring, i); i++)
        count += ring_medium(ring, i)->cleared_blocks;
    return count;
}

bool store_ring_is_poisoned(struct store *store)
{
    struct ring *ring = store->ring;
    return ring && ring_is_poisoned(ring);
}

bool store_end_is_in_doubt(struct store *store, struct error *problem)
{
    HOLD(&store->mutex);
    if (!store->control.end_in_doubt)
        return false;
    loss_explain(&(struct loss){.kind = LOSS_END_IN_DOUBT}, &store->control.owner.cluster, problem);
    return true;
}

bool store_trust_end(struct store *store, struct error *err)
{
    uint64_t none = 0;
    return store_record(store, end_in_doubt, none, err);
}

/* Zeros if the device does not give both its identifier and its count. */
static struct shutdown_count count_of(const struct device_health *health)
{
    if (!health->id[0] || health->unsafe_shutdowns == HEALTH_UNKNOWN)
        return (struct shutdown_count){0};
    return (struct shutdown_count){digest_add(0, health->id, strlen(health->id)),
                                   (uint64_t)health->unsafe_shutdowns};
}

/* By device, since the copies change places when one is dropped. */
static const struct shutdown_count *find_count(const struct control *control, uint64_t device)
{
    for (size_t i = 0; i < RING_COPIES_MAX; i++) {
        if (device != 0 && control->shutdowns[i].device == device)
            return &control->shutdowns[i];
    }
    return NULL;
}

enum verdict {
    VERDICT_SAFE,
    VERDICT_UNKNOWN,
    VERDICT_UNSAFE,
};

/* Compares one copy with the recorded counts, and gives the count to record for it. */
static enum verdict compare_count(struct store *store, const struct control *recorded,
                                  struct ring *ring, size_t copy, struct shutdown_count *next)
{
    const struct medium *medium = ring_medium(ring, copy);
    struct device_health health = ring_examine(ring, copy);
    struct shutdown_count now = count_of(&health);
    const struct shutdown_count *before = find_count(recorded, now.device);
    bool quiet = store->options.mode == STORE_READ_ONLY;
    struct error notice;
    if (now.device == 0) {
        /* The recorded count stays, for a later start that may read the device's. */
        *next = recorded->shutdowns[copy];
        return health.nvdimm || medium->mapped || next->device ? VERDICT_UNKNOWN : VERDICT_SAFE;
    }
    *next = now;
    if (before && before->count == now.count)
        return VERDICT_SAFE;
    if (before)
        error_set(&notice, ERROR_DAMAGE,
                  "the device of ring \"%s\" had an unsafe shutdown: its count went from %" PRIu64
                  " to %" PRIu64,
                  medium->path.text, before->count, now.count);
    else
        error_set(&notice, ERROR_OTHER,
                  "ring \"%s\" is on another device than before, so an unsafe shutdown of the "
                  "old one cannot be ruled out",
                  medium->path.text);
    if (!quiet && (before || recorded->shutdowns[copy].device))
        store_notify(store, &notice);
    return before ? VERDICT_UNSAFE : VERDICT_UNKNOWN;
}

bool store_compare_shutdowns(struct store *store, struct ring *ring, struct error *err)
{
    HOLD(&store->amending);
    const struct control recorded = store_control(store);
    struct control control = recorded;
    bool any[VERDICT_UNSAFE + 1] = {false};
    bool read_only = store->options.mode == STORE_READ_ONLY;
    if (read_only && all_zero(recorded.shutdowns, sizeof(recorded.shutdowns)))
        return true;
    memset(control.shutdowns, 0, sizeof(control.shutdowns));
    for (size_t i = 0; ring_medium(ring, i); i++)
        any[compare_count(store, &recorded, ring, i, &control.shutdowns[i])] = true;
    /* Every acknowledged byte was durable in both copies, so a safe one has them all. */
    control.end_in_doubt |= any[VERDICT_UNSAFE] && !any[VERDICT_SAFE];
    /* One write takes the new counts and the doubt, so a crash cannot forget the rise. */
    if (!read_only)
        return store_replace_control(store, &control, err);
    store->control.end_in_doubt = control.end_in_doubt;
    return true;
}
