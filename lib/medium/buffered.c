/* The fdatasync medium: writes go to the page cache, and a barrier syncs the file. */
#include "medium/backends.h"

static bool buffered_write(struct medium *medium, uint64_t offset, const void *data, size_t size,
                           struct error *err)
{
    return file_write(medium->fd, medium->path.text, offset, data, size, err);
}

static bool buffered_barrier(struct medium *medium, struct error *err)
{
    return file_sync(medium->fd, medium->path.text, err);
}

static bool buffered_read(struct medium *medium, uint64_t offset, void *data, size_t size,
                          struct error *err)
{
    return medium_read_file(medium, medium->fd, offset, data, size, err);
}

struct medium *buffered_open(const struct medium *base, struct error *err)
{
    static const struct medium_ops ops = {buffered_write, buffered_barrier, buffered_read, NULL,
                                          NULL};
    struct medium *medium = malloc(sizeof(*medium));
    if (!medium) {
        fail_memory(err);
        return NULL;
    }
    *medium = *base;
    medium->ops = &ops;
    medium->persist = PERSIST_FDATASYNC;
    return medium;
}
