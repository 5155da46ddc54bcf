#include "base/locality.h"

#include <numa.h>

#include "base/log.h"
#include "store/health.h"

#define AUTO_CPUS CLEANUP(cpus_free)

static void cpus_free(struct bitmask **cpus)
{
    if (*cpus)
        numa_free_cpumask(*cpus);
}

/* NULL if the system does not say. */
static struct bitmask *permitted_cpus_on(int node)
{
    /* libnuma fills a cache of its own without a lock. */
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    HOLD(&mutex);
    if (node == HEALTH_UNKNOWN || numa_available() < 0)
        return NULL;
    AUTO_CPUS struct bitmask *local = numa_allocate_cpumask();
    AUTO_CPUS struct bitmask *permitted = numa_allocate_cpumask();
    /* The main thread is never bound, so its affinity is the process's. */
    if (numa_node_to_cpus(node, local) != 0 || numa_sched_getaffinity(getpid(), permitted) < 0)
        return NULL;
    for (unsigned cpu = 0; cpu < local->size; cpu++) {
        if (!numa_bitmask_isbitset(permitted, cpu))
            numa_bitmask_clearbit(local, cpu);
    }
    return TAKE(local);
}

int locality_count_cpus(int node)
{
    AUTO_CPUS struct bitmask *cpus = permitted_cpus_on(node);
    return cpus ? (int)numa_bitmask_weight(cpus) : HEALTH_UNKNOWN;
}

void locality_bind_to_ring(struct store *store)
{
    struct store_devices devices;
    store_examine_devices(store, &devices);
    for (size_t i = 0; i < devices.count; i++) {
        int node = devices.copy[i].health.numa_node;
        AUTO_CPUS struct bitmask *cpus = permitted_cpus_on(node);
        if (!cpus || numa_bitmask_weight(cpus) == 0)
            continue;
        if (numa_sched_setaffinity(0, cpus) == 0)
            log_message(LEVEL_DEBUG, "the ack thread runs on NUMA node %d", node);
        else
            log_message(LEVEL_WARNING, "could not move the ack thread to NUMA node %d: %m", node);
        return;
    }
}
