/* One attempt to connect. libpq's non-blocking calls still block in DNS and ignore connect_timeout,
 * so the call runs on a thread that can be abandoned. */
#pragma once

#include <stdatomic.h>

#include "walreceiver/connection.h"

#define PARAMETERS_MAX 20

/* Later ones override earlier ones, and empty ones count for nothing. */
struct parameters {
    const char *keywords[PARAMETERS_MAX];
    const char *values[PARAMETERS_MAX];
    size_t count;
};

static inline void add_option(struct parameters *parameters, const char *keyword, const char *value)
{
    parameters->keywords[parameters->count] = keyword;
    parameters->values[parameters->count++] = value ? value : "";
}

typedef PGconn *libpq_connect(const char *const *keywords, const char *const *values, int expand);

/* Owned by the caller and the thread together; the last to leave frees it. */
struct attempt {
    struct parameters parameters; /* with its own copies of the values */
    libpq_connect *connect;
    pthread_t thread;
    PGconn *connection;
    int done_fd;
    atomic_bool done;
    atomic_int owners;
};

/* done_fd becomes readable once it is done. The caller may then take the connection. */
bool start_attempt(libpq_connect *connect, const struct parameters *parameters,
                   struct attempt **started, struct error *err);
/* Abandons the thread, unless it is done. */
void end_attempt(struct attempt **pointer);
