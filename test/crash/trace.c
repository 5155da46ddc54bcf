#include "crash/trace.h"

#include <assert.h>
#include <execinfo.h>
#include <stdio.h>

#include "util/digest.h"

#define SIGHTINGS_MAX (1 << 18)

struct trace trace_here(void)
{
    struct trace trace;
    trace.depth = (size_t)backtrace(trace.frame, TRACE_DEPTH);
    return trace;
}

unsigned trace_count(const struct trace *trace, uint64_t tag)
{
    static struct {
        uint64_t key;
        unsigned count;
    } sightings[SIGHTINGS_MAX];
    uint64_t key = digest_add(tag, trace->frame, trace->depth * sizeof(void *));
    size_t i = key % SIGHTINGS_MAX;
    for (size_t probes = 0; sightings[i].count > 0 && sightings[i].key != key; probes++) {
        assert(probes < SIGHTINGS_MAX);
        i = (i + 1) % SIGHTINGS_MAX;
    }
    sightings[i].key = key;
    return sightings[i].count++;
}

void trace_print(const struct trace *trace)
{
    printf("stack");
    for (size_t i = 0; i < trace->depth; i++)
        printf(" %p", trace->frame[i]);
    putchar('\n');
}

uint64_t number_from(const char *variable, uint64_t otherwise)
{
    const char *text = getenv(variable);
    if (!text)
        return otherwise;
    if (!text[0] || text[strspn(text, "0123456789")]) {
        fprintf(stderr, "%s must be a number, not \"%s\"\n", variable, text);
        exit(2);
    }
    return strtoull(text, NULL, 10);
}
