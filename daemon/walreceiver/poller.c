#include "walreceiver/poller.h"

#include <fcntl.h>

#include "util/thread.h"

/* Commits further apart than this gain little from polling, and would pay much for it. */
#define WINDOW (2 * NS_PER_MS)
#define SAMPLE_PERIOD (20 * NS_PER_MS)
/* The core is contended if the thread waits for it more than one part in this many. */
#define CONTENDED_ONE_IN 8
/* With no more than these, the drain is likely to run on the core that polls. */
#define FEW_CORES 2
#define REST_MIN (20 * NS_PER_MS)
#define REST_MAX (2 * NS_PER_S)

void poller_open(struct poller *poller)
{
    thread_run_promptly();
    poller_close(poller);
    *poller = (struct poller){
        .setting = poller->setting,
        .few_cores = thread_core_count() <= FEW_CORES,
        .schedstat_fd = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC),
    };
}

void poller_close(struct poller *poller)
{
    cleanup_close(&poller->schedstat_fd);
}

/* How long this thread has been runnable without a core. */
static int64_t time_waited(const struct poller *poller)
{
    char text[96] = "";
    if (poller->schedstat_fd < 0 || pread(poller->schedstat_fd, text, sizeof(text) - 1, 0) <= 0)
        return 0;
    return strtoll(text + strcspn(text, " "), NULL, 10);
}

static void sample_contention(struct poller *poller, int64_t now)
{
    int64_t elapsed = now - poller->sampled_at;
    int64_t waited = time_waited(poller);
    /* A longer period had sleep in it, and says nothing of what polling costs. */
    if (elapsed < 2 * SAMPLE_PERIOD && (waited - poller->waited) * CONTENDED_ONE_IN > elapsed) {
        poller->rest = (int64_t)min_u64(max_u64(2 * poller->rest, REST_MIN), REST_MAX);
        poller->rest_until = now + poller->rest;
    } else if (elapsed < 2 * SAMPLE_PERIOD) {
        poller->rest /= 2;
    }
    poller->sampled_at = now;
    poller->waited = waited;
}

void poller_answered(struct poller *poller, bool ring_is_mapped, int64_t arrived, int64_t now)
{
    bool pays = ring_is_mapped && arrived - poller->last_message < WINDOW;
    poller->last_message = now;
    if (poller->setting != BUSY_POLL_AUTO) {
        poller->poll_until = poller->setting ? now + poller->setting : 0;
        return;
    }
    if (pays && now >= poller->rest_until && now - poller->sampled_at >= SAMPLE_PERIOD)
        sample_contention(poller, now);
    poller->poll_until = pays && now >= poller->rest_until ? now + WINDOW : 0;
}
