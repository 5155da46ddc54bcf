/* A background thread that sleeps until it is woken, stopped, or its time is up. */
#pragma once

#include "util/base.h"
#include "util/error.h"

#define WORKER_FOREVER INT64_MAX

struct worker {
    pthread_t thread;
    int wake_fd;
    int stop_fd; /* readable from the moment it is asked to stop */
};

bool worker_start(struct worker *worker, const char *name, void *(*run)(void *), void *context,
                  struct error *err);
/* Any thread may call this. It never waits. */
void worker_wake(struct worker *worker);
/* Asks the thread to end, and does not wait. worker_stop must follow. */
void worker_interrupt(struct worker *worker);
/* Returns once the thread has ended. */
void worker_stop(struct worker *worker);

/* These are for the thread itself. A wait or a rest is false once it should end. */
bool worker_is_stopping(const struct worker *worker);
bool worker_wait(struct worker *worker, int64_t timeout);
/* A wait that no wake cuts short. */
bool worker_rest(const struct worker *worker, int64_t time);
