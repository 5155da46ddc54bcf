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

/* Gives all of the source to the callback, at most CHUNK_SIZE bytes at a time. With no callback, it
 * only reads them. */
bool source_each(const struct byte_source *source,
                 bool (*take)(void *context, const void *data, size_t size, struct error *err),
                 void *context, struct error *err);
bool source_digest(const struct byte_source *source, uint64_t *digest, struct error *err);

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
