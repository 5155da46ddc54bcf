/* A source of bytes that is read once, in order. */
#pragma once

#include "util/base.h"
#include "util/error.h"

struct byte_source {
    /* Reads exactly this much, or fails. */
    bool (*read)(void *context, void *data, size_t size, struct error *err);
    void *context;
    uint64_t size;
};

static inline bool source_read(const struct byte_source *source, void *data, size_t size,
                               struct error *err)
{
    return source->read(source->context, data, size, err);
}

/* A source of the span's bytes. The span must outlive it. */
struct byte_span {
    const char *next;
};

static inline bool span_read(void *context, void *data, size_t size, struct error *err)
{
    struct byte_span *span = context;
    (void)err;
    memcpy(data, span->next, size);
    span->next += size;
    return true;
}
