#include "drainer.h"

#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "daemon.h"
#include "util/thread.h"

#define RETRY_MS 500

struct drainer {
    struct daemon *daemon;
    pthread_t thread;
    int wake_fd;
    atomic_bool busy;
    atomic_bool stopping;
};

static void *run(void *argument)
{
    struct drainer *drainer = argument;
    struct daemon *daemon = drainer->daemon;
    pthread_setname_np(pthread_self(), "pmwal drain");
    thread_run_in_background();
    while (!drainer->stopping) {
        struct error err;
        eventfd_t ignored;
        bool progress;
        drainer->busy = true;
        if (!store_drain(daemon->store, &progress, &err)) {
            error_add_context(&err, "could not archive from the ring");
            problem_set(daemon->problems, TOPIC_DRAIN, &err);
            /* Not woken early: every new segment would bring the same failure. */
            drainer->busy = false;
            poll(NULL, 0, RETRY_MS);
            continue;
        }
        problem_clear(daemon->problems, TOPIC_DRAIN);
        if (progress) {
            daemon_file_archived(daemon);
        } else {
            drainer->busy = false;
            eventfd_read(drainer->wake_fd, &ignored);
        }
    }
    return NULL;
}

bool drainer_start(struct daemon *daemon, struct drainer **started, struct error *err)
{
    AUTO_FREE struct drainer *drainer = calloc(1, sizeof(*drainer));
    if (!drainer)
        return fail_memory(err);
    drainer->daemon = daemon;
    drainer->wake_fd = eventfd(0, EFD_CLOEXEC);
    if (drainer->wake_fd < 0 ||
        (errno = pthread_create(&drainer->thread, NULL, run, drainer)) != 0) {
        cleanup_close(&drainer->wake_fd);
        return fail_errno(err, "could not start the drainer");
    }
    *started = TAKE(drainer);
    return true;
}

void drainer_wake(struct drainer *drainer)
{
    drainer->busy = true;
    eventfd_write(drainer->wake_fd, 1);
}

bool drainer_is_busy(const struct drainer *drainer)
{
    return drainer->busy;
}

void drainer_stop(struct drainer **drainer)
{
    (*drainer)->stopping = true;
    drainer_wake(*drainer);
    pthread_join((*drainer)->thread, NULL);
    close((*drainer)->wake_fd);
    free(TAKE(*drainer));
}
