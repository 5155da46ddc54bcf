#include "crash/arena.h"

#include <assert.h>
#include <sys/mman.h>

#include "util/base.h"

#define ARENA_SIZE (2 * GIB)

static char *memory;
static size_t used;

static void *reserve(size_t size)
{
    if (!memory) {
        memory = mmap(NULL, ARENA_SIZE, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        assert(memory != MAP_FAILED);
        madvise(memory, ARENA_SIZE, MADV_HUGEPAGE);
    }
    void *reserved = memory + used;
    used += align_up(size, 64);
    assert(used <= ARENA_SIZE);
    return reserved;
}

void *arena_new(size_t size)
{
    return memset(reserve(size), 0, size);
}

void *arena_copy(const void *data, size_t size)
{
    return memcpy(reserve(size), data, size);
}

size_t arena_mark(void)
{
    return used;
}

void arena_release(size_t last)
{
    used = last;
}
