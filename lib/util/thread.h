/* How the calling thread asks to be scheduled. None of it needs a privilege, or can fail. */
#pragma once

#include "util/base.h"

/* How many cores it may run on. */
size_t thread_core_count(void);
/* For bulk work: it gets about a tenth of a core that an ordinary thread also wants. */
void thread_run_in_background(void);
/* For brief, urgent work: on waking it takes the core at once, though it gets no larger share. */
void thread_run_promptly(void);
