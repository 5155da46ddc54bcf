#include "util/thread.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#define BACKGROUND_NICENESS 10
#define SHORTEST_SLICE (100 * NS_PER_US)

/* The kernel's struct sched_attr, which glibc has only from 2.41. */
struct scheduling {
    uint32_t size;
    uint32_t policy;
    uint64_t flags;
    int32_t niceness;
    uint32_t priority;
    uint64_t slice;
    uint64_t deadline;
    uint64_t period;
};

_Thread_local uint64_t *thread_progress;

size_t thread_core_count(void)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof(cores), &cores) == 0)
        return (size_t)CPU_COUNT(&cores);
    return (size_t)sysconf(_SC_NPROCESSORS_ONLN);
}

/* On Linux each thread has a niceness of its own. This one goes by the main thread's. */
void thread_run_in_background(void)
{
    int niceness = getpriority(PRIO_PROCESS, (id_t)getpid()) + BACKGROUND_NICENESS;
    setpriority(PRIO_PROCESS, (id_t)gettid(), niceness);
}

void thread_run_without_preempting(void)
{
    if (sched_getscheduler(0) != SCHED_IDLE)
        sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
}

/* From Linux 6.12, a waking thread preempts one with a longer slice. Before, this is ignored. */
void thread_run_promptly(void)
{
    struct scheduling scheduling;
    if (syscall(SYS_sched_getattr, 0, &scheduling, sizeof(scheduling), 0) != 0 ||
        scheduling.policy != SCHED_OTHER)
        return;
    scheduling.slice = SHORTEST_SLICE;
    syscall(SYS_sched_setattr, 0, &scheduling, 0);
}
