/* Decides whether the ack thread polls for the next message or sleeps. Waking it costs more than
 * a commit to persistent memory, but polling on a core that others want costs more still. Beside a
 * disk's sync, waking costs little. */
#pragma once

#include "config/settings.h"

struct poller {
    int64_t setting; /* busy_poll */
    bool few_cores;
    int schedstat_fd;
    int64_t last_message;
    int64_t poll_until;
    int64_t sampled_at;
    int64_t waited; /* for a core, in all, when sampled */
    int64_t rest_until;
    int64_t rest;
};

#define POLLER_INIT                                                                                \
    {                                                                                              \
        .schedstat_fd = -1                                                                         \
    }

/* Call it on the thread that polls, whenever a stream begins. */
void poller_open(struct poller *poller);
void poller_close(struct poller *poller);
/* A batch that arrived at one time has been answered at the other. */
void poller_answered(struct poller *poller, bool ring_is_mapped, int64_t arrived, int64_t now);

/* A thread that polls waits its turn for a shared core, but one that wakes preempts the drain. */
static inline bool poller_should_poll(const struct poller *poller, bool draining, int64_t now)
{
    return now < poller->poll_until &&
           !(draining && poller->few_cores && poller->setting == BUSY_POLL_AUTO);
}
