/* The direct medium: consecutive writes gather in an aligned buffer, and a barrier sends them as
 * one O_DIRECT|O_DSYNC write. The last, partly filled block stays in the buffer and is written
 * again with the next batch. Its old bytes are unchanged, so a torn write cannot harm them. */
#include <fcntl.h>
#include <sys/stat.h>

#include "medium/backends.h"

#define GATHER_SIZE (2 * MIB)

struct direct {
    struct medium medium;
    int fd;
    uint8_t *buffer;
    uint64_t start; /* the aligned offset of the buffer's first byte */
    size_t filled;
    bool dirty;
};

static bool flush(struct direct *direct, struct error *err)
{
    size_t block_size = direct->medium.block_size;
    if (!direct->dirty)
        return true;
    size_t padded = align_up(direct->filled, block_size);
    size_t full_blocks = align_down(direct->filled, block_size);
    memset(direct->buffer + direct->filled, 0, padded - direct->filled);
    direct->dirty = false;
    if (!file_write(direct->fd, direct->medium.path.text, direct->start, direct->buffer, padded,
                    err)) {
        direct->filled = 0;
        return false;
    }
    direct->start += full_blocks;
    direct->filled -= full_blocks;
    memmove(direct->buffer, direct->buffer + full_blocks, direct->filled);
    return true;
}

/* Points the buffer at an offset, with the bytes that precede it in its block. */
static bool seek(struct direct *direct, uint64_t offset, struct error *err)
{
    size_t block_size = direct->medium.block_size;
    if (!flush(direct, err))
        return false;
    direct->start = align_down(offset, block_size);
    direct->filled = 0;
    if (offset > direct->start && !file_read(direct->fd, direct->medium.path.text, direct->start,
                                             direct->buffer, block_size, err))
        return false;
    direct->filled = offset - direct->start;
    return true;
}

static bool direct_write(struct medium *medium, uint64_t offset, const void *data, size_t size,
                         struct error *err)
{
    struct direct *direct = (struct direct *)medium;
    if (offset != direct->start + direct->filled && !seek(direct, offset, err))
        return false;
    for (size_t done = 0; done < size;) {
        if (direct->filled == GATHER_SIZE && !flush(direct, err))
            return false;
        size_t n = min_u64(size - done, GATHER_SIZE - direct->filled);
        memcpy(direct->buffer + direct->filled, (const uint8_t *)data + done, n);
        direct->filled += n;
        direct->dirty = true;
        done += n;
    }
    return true;
}

static bool direct_barrier(struct medium *medium, struct error *err)
{
    return flush((struct direct *)medium, err);
}

static bool direct_read(struct medium *medium, uint64_t offset, void *data, size_t size,
                        struct error *err)
{
    const struct direct *direct = (struct direct *)medium;
    uint64_t start = align_down(offset, medium->block_size);
    size_t span = align_up(offset + size, medium->block_size) - start;
    if (span == size && (uintptr_t)data % medium->block_size == 0)
        return medium_read_file(medium, direct->fd, offset, data, size, err);

    /* Aligned by hand: glibc's aligned_alloc leaves holes in the heap that it never uses again. */
    AUTO_FREE uint8_t *room = malloc(span + medium->block_size);
    if (!room)
        return fail_memory(err);
    uint8_t *bounce = room + (align_up((uintptr_t)room, medium->block_size) - (uintptr_t)room);
    if (!medium_read_file(medium, direct->fd, start, bounce, span, err))
        return false;
    memcpy(data, bounce + (offset - start), size);
    return true;
}

static void direct_close(struct medium *medium)
{
    struct direct *direct = (struct direct *)medium;
    close(direct->fd);
    free(direct->buffer);
}

/* Writes smaller than the file system's block take its slow path, so start from that size. */
static bool find_block_size(int fd, void *buffer, struct medium *medium, struct error *err)
{
    struct stat status;
    if (fstat(fd, &status) == 0 && (uint64_t)status.st_blksize <= MEDIUM_BLOCK_MAX)
        medium->block_size = max_u64(medium->block_size, (uint64_t)status.st_blksize);
    for (; medium->block_size <= MEDIUM_BLOCK_MAX; medium->block_size *= 2) {
        /* A read that fails on the device has passed the check of its size. */
        if (file_read(fd, medium->path.text, 0, buffer, medium->block_size, err) ||
            (err->kind != ERROR_DAMAGE && errno == EIO))
            return true;
        if (errno != EINVAL)
            return false;
    }
    return false;
}

struct medium *direct_open(const struct medium *base, bool writable, struct error *err)
{
    static const struct medium_ops ops = {direct_write, direct_barrier, direct_read, direct_close,
                                          NULL};
    size_t buffer_size = writable ? GATHER_SIZE : MEDIUM_BLOCK_MAX;
    AUTO_FREE struct direct *direct = calloc(1, sizeof(*direct));
    AUTO_FREE uint8_t *buffer = aligned_alloc(MEDIUM_BLOCK_MAX, buffer_size);
    if (!direct || !buffer) {
        fail_memory(err);
        return NULL;
    }
    memset(buffer, 0, buffer_size); /* fault it in now, not during a commit */
    direct->medium = *base;
    direct->medium.ops = &ops;
    direct->medium.persist = PERSIST_DIRECT;

    int flags = O_DIRECT | (writable ? O_RDWR | O_DSYNC : O_RDONLY);
    AUTO_CLOSE int fd = file_open(base->path.text, flags, err);
    if (fd < 0 || !find_block_size(fd, buffer, &direct->medium, err)) {
        if (errno == EINVAL) {
            fail_as(err, ERROR_ABSENT, "\"%s\" does not support direct I/O", base->path.text);
            with_hint(err, "Set persist to auto or fdatasync.");
        }
        return NULL;
    }
    direct->fd = fd;
    fd = -1;
    direct->buffer = TAKE(buffer);
    return &TAKE(direct)->medium;
}
