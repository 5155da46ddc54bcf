#include "base/worker.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "util/file.h"

static void close_descriptors(struct worker *worker)
{
    cleanup_close(&worker->wake_fd);
    cleanup_close(&worker->stop_fd);
}

bool worker_start(struct worker *worker, const char *name, void *(*run)(void *), void *context,
                  struct error *err)
{
    worker->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    worker->stop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (worker->wake_fd >= 0 && worker->stop_fd >= 0) {
        errno = pthread_create(&worker->thread, NULL, run, context);
        if (errno == 0) {
            pthread_setname_np(worker->thread, path_format("pmwal %s", name).text);
            return true;
        }
    }
    close_descriptors(worker);
    return fail_errno(err, "could not start the %s thread", name);
}

void worker_wake(struct worker *worker)
{
    eventfd_write(worker->wake_fd, 1);
}

void worker_interrupt(struct worker *worker)
{
    eventfd_write(worker->stop_fd, 1);
}

void worker_stop(struct worker *worker)
{
    worker_interrupt(worker);
    pthread_join(worker->thread, NULL);
    close_descriptors(worker);
}

static bool await(const struct worker *worker, int wake_fd, int64_t timeout)
{
    struct pollfd events[] = {{.fd = worker->stop_fd, .events = POLLIN},
                              {.fd = wake_fd, .events = POLLIN}};
    struct timespec limit = {timeout / NS_PER_S, timeout % NS_PER_S};
    ppoll(events, COUNT_OF(events), timeout == WORKER_FOREVER ? NULL : &limit, NULL);
    return events[0].revents == 0;
}

bool worker_rest(const struct worker *worker, int64_t time)
{
    return await(worker, -1, time);
}

bool worker_is_stopping(const struct worker *worker)
{
    return !worker_rest(worker, 0);
}

bool worker_wait(struct worker *worker, int64_t timeout)
{
    eventfd_t count;
    bool running = await(worker, worker->wake_fd, timeout);
    eventfd_read(worker->wake_fd, &count);
    return running;
}
