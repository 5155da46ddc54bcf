/* A status, as `pmwal status` prints it. */
#pragma once

#include "cli/overview.h"

struct sample {
    const Pmwal__Status *status; /* may be NULL */
    int64_t time;
};

/* With an earlier status, it shows the rates and latencies since then. */
void print_status(struct sample sample, struct sample earlier);
/* A line for each daemon, with its problems and warnings. It leaves out those of `shown`, which
 * print_status has printed. That may be NULL. */
void print_quorum(const struct overview *overview, const Pmwal__Status *shown);
