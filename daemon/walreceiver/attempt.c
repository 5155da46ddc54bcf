#include "walreceiver/attempt.h"

#include <sys/eventfd.h>

static atomic_bool any_abandoned;

bool connection_has_abandoned_thread(void)
{
    return any_abandoned;
}

static void leave(struct attempt **pointer)
{
    struct attempt *attempt = *pointer;
    if (!attempt || --attempt->owners > 0)
        return;
    for (size_t i = 0; i < attempt->parameters.count; i++)
        free((char *)attempt->parameters.values[i]);
    PQfinish(attempt->connection);
    cleanup_close(&attempt->done_fd);
    free(attempt);
}

static void *run_attempt(void *argument)
{
    CLEANUP(leave) struct attempt *attempt = argument;
    attempt->connection =
        attempt->connect(attempt->parameters.keywords, attempt->parameters.values, 1);
    attempt->done = true;
    eventfd_write(attempt->done_fd, 1);
    return NULL;
}

bool start_attempt(libpq_connect *connect, const struct parameters *parameters,
                   struct attempt **started, struct error *err)
{
    CLEANUP(leave) struct attempt *attempt = calloc(1, sizeof(*attempt));
    if (!attempt)
        return fail_memory(err);
    attempt->connect = connect;
    attempt->owners = 1;
    if ((attempt->done_fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return fail_errno(err, "could not start to connect");
    for (size_t i = 0; i < parameters->count; i++) {
        const char *copy = strdup(parameters->values[i]);
        if (!copy)
            return fail_memory(err);
        add_option(&attempt->parameters, parameters->keywords[i], copy);
    }
    attempt->owners = 2;
    if ((errno = pthread_create(&attempt->thread, NULL, run_attempt, attempt)) != 0) {
        attempt->owners = 1;
        return fail_errno(err, "could not start a thread");
    }
    *started = TAKE(attempt);
    return true;
}

void end_attempt(struct attempt **pointer)
{
    CLEANUP(leave) struct attempt *attempt = TAKE(*pointer);
    if (attempt && attempt->done) {
        pthread_join(attempt->thread, NULL);
    } else if (attempt) {
        any_abandoned = true;
        pthread_detach(attempt->thread);
    }
}

bool connection_begin(const char *const *keywords, const char *const *values, int cancel_fd,
                      int64_t timeout, PGconn **connection, struct error *err)
{
    CLEANUP(end_attempt) struct attempt *attempt = NULL;
    struct parameters parameters = {0};
    for (size_t i = 0; keywords[i]; i++)
        add_option(&parameters, keywords[i], values[i]);
    if (!start_attempt(PQconnectStartParams, &parameters, &attempt, err))
        return false;
    struct pollfd fds[] = {{attempt->done_fd, POLLIN, 0}, {cancel_fd, POLLIN, 0}};
    poll(fds, COUNT_OF(fds), (int)min_u64(max_u64(timeout, NS_PER_MS) / NS_PER_MS, INT_MAX));
    if (!attempt->done)
        return fail_as(err, ERROR_UNREACHABLE, "the lookup of the host's name did not end in time");
    *connection = TAKE(attempt->connection);
    return *connection || fail_memory(err);
}
