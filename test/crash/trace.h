/* The call stack, which tells one call site from another. */
#pragma once

#include "util/base.h"

#define TRACE_DEPTH 40

struct trace {
    void *frame[TRACE_DEPTH]; /* return addresses, the innermost first */
    size_t depth;
};

struct trace trace_here(void);
/* Counts a sighting of this stack with this tag, and returns the number of earlier ones. */
unsigned trace_count(const struct trace *trace, uint64_t tag);
/* One line of addresses, for addr2line. */
void trace_print(const struct trace *trace);
/* The number in an environment variable. Ends the program if it is anything else. */
uint64_t number_from(const char *variable, uint64_t otherwise);
