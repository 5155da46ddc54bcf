/* How the calling thread asks to be scheduled, and shows that it is alive. None of it needs a
 * privilege, or can fail. */
#pragma once

#include "util/base.h"

/* How many cores it may run on. */
size_t thread_core_count(void);
/* For bulk work: it gets about a tenth of a core that an ordinary thread also wants. */
void thread_run_in_background(void);
/* On waking, it and the programs that it starts wait their turn for a core. Their share stays. */
void thread_run_without_preempting(void);
/* For brief, urgent work: on waking it takes the core at once, though it gets no larger share. */
void thread_run_promptly(void);

/* Where this thread counts its progress, for a watchdog; or NULL. Threads may share a counter. */
extern _Thread_local uint64_t *thread_progress;

/* Follows each bounded piece of I/O, so that no loop has to know that it is watched. The count only
 * has to change, which spares a commit a locked instruction. */
static inline void thread_note_progress(void)
{
    uint64_t *count = thread_progress;
    if (count)
        __atomic_store_n(count, __atomic_load_n(count, __ATOMIC_RELAXED) + 1, __ATOMIC_RELAXED);
}
