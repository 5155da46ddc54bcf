/* Runs many independent jobs on a few threads of low priority. */
#pragma once

#include "util/base.h"
#include "util/error.h"

/* How a long operation reports, on its caller's thread. It ends early if the report fails. */
struct progress {
    bool (*report)(void *context, uint64_t done, uint64_t total, struct error *err);
    void *context;
};

/* Calls the job with each index below count, starting them in order. The first failure ends it.
 * Progress is reported several times a second, and may be NULL. */
bool parallel_each(size_t count, bool (*job)(void *context, size_t index, struct error *err),
                   void *context, const struct progress *progress, struct error *err);
