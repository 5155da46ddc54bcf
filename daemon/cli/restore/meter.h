/* How far a step has come: a bar on a terminal, and else a line every minute. */
#pragma once

#include "util/base.h"

/* Starts as zeros. */
struct meter {
    bool drawn;
    int64_t last_time;
};

/* For any number of calls. */
void meter_show(struct meter *meter, const char *task, uint64_t done_bytes, uint64_t total_bytes);
void meter_erase(struct meter *meter);
