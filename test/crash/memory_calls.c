/* libpmem, mappings and the allocator, on the simulated machine.
 *
 * A mapping is a private copy of its file. Only pmem_memcpy reaches the file, so a plain store to
 * persistent memory would be lost at every cut. */
#include <assert.h>
#include <libpmem.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>

#include "crash/calls.h"

long live_allocations;

static bool may_allocate(void)
{
    return !machine || call_outcome(CALL_ALLOCATE) <= 0;
}

static void *counted(void *block)
{
    live_allocations += block != NULL;
    return block;
}

STAND_IN(void *, malloc, size_t size)
{
    return may_allocate() ? counted(__real_malloc(size)) : NULL;
}

STAND_IN(void *, calloc, size_t count, size_t size)
{
    return may_allocate() ? counted(__real_calloc(count, size)) : NULL;
}

STAND_IN(void *, aligned_alloc, size_t alignment, size_t size)
{
    return may_allocate() ? counted(__real_aligned_alloc(alignment, size)) : NULL;
}

STAND_IN(void *, realloc, void *block, size_t size)
{
    if (!may_allocate())
        return NULL;
    live_allocations += block == NULL;
    return __real_realloc(block, size);
}

STAND_IN(void *, reallocarray, void *block, size_t count, size_t size)
{
    return __wrap_realloc(block, count * size);
}

STAND_IN(void, free, void *block)
{
    live_allocations -= block != NULL;
    __real_free(block);
}

static struct mapping *mapping_at(const void *address)
{
    for (struct mapping *m = machine->mappings; m < machine->mappings + MAPPINGS_MAX; m++) {
        if (m->address ? (uintptr_t)address - (uintptr_t)m->address < m->inode->size : !address)
            return m;
    }
    abort();
}

static void *map(struct inode *inode)
{
    if (call_outcome(CALL_LOOK) > 0)
        return NULL;
    if (!inode) {
        errno = ENOENT;
        return NULL;
    }
    struct mapping *mapping = mapping_at(NULL);
    *mapping = (struct mapping){__real_malloc(inode->size), inode};
    assert(mapping->address);
    inode_read(inode, 0, mapping->address, inode->size, false);
    return mapping->address;
}

STAND_IN(void *, mmap64, void *hint, size_t size, int protection, int flags, int fd, off_t offset)
{
    if (flags & MAP_ANONYMOUS)
        return __real_mmap64(hint, size, protection, flags, fd, offset);
    assert(protection == PROT_READ && offset == 0);
    void *address = map(descriptor_of(fd)->file.inode);
    return address ? address : MAP_FAILED;
}

STAND_IN(int, munmap, void *address, size_t size)
{
    struct mapping *mapping = mapping_at(address);
    assert(address == mapping->address && size == mapping->inode->size);
    __real_free(address);
    *mapping = (struct mapping){0};
    return 0;
}

STAND_IN(int, madvise, void *address, size_t size, int advice)
{
    if (advice == MADV_POPULATE_WRITE)
        return call_outcome(CALL_LOOK) > 0 ? -1 : 0;
    return __real_madvise(address, size, advice);
}

STAND_IN(void *, pmem_map_file, const char *path, size_t length, int flags, mode_t mode,
         size_t *size, int *is_pmem)
{
    struct inode *inode = machine_find(path);
    assert(length == 0 && flags == 0 && mode == 0);
    *size = inode ? inode->size : 0;
    *is_pmem = path_is_pmem(path);
    return map(inode);
}

STAND_IN(int, pmem_unmap, void *address, size_t size)
{
    return __wrap_munmap(address, size);
}

STAND_IN(void, pmem_drain, void)
{
    if (call_outcome(CALL_FENCE) != PROCEED)
        return;
    for (size_t i = 0; i < MAPPINGS_MAX; i++) {
        if (machine->mappings[i].address)
            inode_settle(machine->mappings[i].inode, AWAITING_FENCE, 0, UINT64_MAX);
    }
}

STAND_IN(void *, pmem_memcpy, void *to, const void *from, size_t size, unsigned flags)
{
    const struct mapping *mapping = mapping_at(to);
    uint64_t offset = (uint64_t)((uint8_t *)to - mapping->address);
    int outcome = call_outcome(CALL_FLUSH);
    bool flushes = outcome != OMIT && !(flags & PMEM_F_MEM_NOFLUSH);
    assert(offset + size <= mapping->inode->size);
    if (outcome > 0)
        size = align_down(size / 2, 8);
    memcpy(to, from, size);
    if (!machine->halted)
        inode_write(mapping->inode, offset, from, size, flushes ? AWAITING_FENCE : IN_CPU_CACHE);
    if (outcome > 0)
        raise(SIGBUS);
    if (!(flags & (PMEM_F_MEM_NODRAIN | PMEM_F_MEM_NOFLUSH)))
        __wrap_pmem_drain();
    return to;
}

/* The simulated memory has no health to report. test/vm covers that. */
struct pmem2_source;
STAND_IN(int, pmem2_source_from_fd, struct pmem2_source **source, int fd)
{
    descriptor_of(fd);
    *source = NULL;
    return -ENOTSUP;
}

/* With more than one core, libzstd would start threads that the linker cannot replace. Their timing
 * would decide when a file is written, and a seed would no longer replay its story. */
STAND_IN(int, sched_getaffinity, pid_t pid, size_t size, cpu_set_t *cores)
{
    (void)pid;
    CPU_ZERO_S(size, cores);
    CPU_SET_S(0, size, cores);
    return 0;
}

/* A thread runs to its end at once, so that a seed decides everything. */
STAND_IN(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes,
         void *(*run)(void *), void *argument)
{
    (void)attributes;
    if (!may_allocate())
        return EAGAIN;
    *thread = 0;
    run(argument);
    return 0;
}

STAND_IN(int, pthread_join, pthread_t thread, void **result)
{
    (void)thread;
    (void)result;
    return 0;
}

STAND_IN(int, pthread_timedjoin_np, pthread_t thread, void **result, const struct timespec *until)
{
    (void)thread;
    (void)result;
    (void)until;
    return 0;
}

STAND_IN(int, setpriority, int which, id_t who, int priority)
{
    (void)which;
    (void)who;
    (void)priority;
    return 0;
}
