#include "util/stream.h"

#include "util/digest.h"

bool source_each(const struct byte_source *source,
                 bool (*take)(void *context, const void *data, size_t size, struct error *err),
                 void *context, struct error *err)
{
    /* Aligned, so that a source that reads with direct I/O needs no copy. */
    AUTO_FREE void *chunk = aligned_alloc(64 * KIB, CHUNK_SIZE);
    if (!chunk)
        return fail_memory(err);
    for (uint64_t done = 0; done < source->size; done += CHUNK_SIZE) {
        size_t size = min_u64(CHUNK_SIZE, source->size - done);
        if (!source_read(source, chunk, size, err) || (take && !take(context, chunk, size, err)))
            return false;
    }
    return true;
}

static bool add_to_digest(void *context, const void *data, size_t size, struct error *err)
{
    uint64_t *digest = context;
    (void)err;
    *digest = digest_add(*digest, data, size);
    return true;
}

bool source_digest(const struct byte_source *source, uint64_t *digest, struct error *err)
{
    *digest = 0;
    return source_each(source, add_to_digest, digest, err);
}
