/* What a background job works on, and whom it tells. It must outlive the job. */
#pragma once

#include "base/problems.h"
#include "config/live.h"

struct job_env {
    struct store *store;
    struct problems *problems;
    struct live_settings *settings;

    void *context;
    void (*file_archived)(void *context);
    /* The lowest position that a slot or a streaming consumer needs, or UINT64_MAX. */
    lsn_t (*oldest_needed)(void *context);
};
