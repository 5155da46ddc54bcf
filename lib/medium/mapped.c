/* The pmem and emulate media: non-temporal copies into one mapping, and a fence for a barrier. */
#include <libpmem.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "medium/backends.h"
#include "util/thread.h"

#define PREFAULT_STEP (16 * MIB)

struct mapped {
    struct medium medium;
    uint8_t *address;
    bool read_only;
};

/* Poisoned memory raises SIGBUS. A signal handler has no argument to carry this. */
static _Thread_local sigjmp_buf *volatile access_in_progress;

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    /* Advance notice of poison that no access of ours has hit. Touching it signals again. */
    if (info->si_code == BUS_MCEERR_AO)
        return;
    if (access_in_progress) {
        /* Restored here, so that no access needs a system call to save it. */
        pthread_sigmask(SIG_SETMASK, &((ucontext_t *)context)->uc_sigmask, NULL);
        siglongjmp(*access_in_progress, 1);
    }
    signal(number, SIG_DFL);
    raise(number);
}

static void catch_bus_errors(void)
{
    struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigaction(SIGBUS, &action, NULL);
}

static bool guarded_copy(void *to, const void *from, size_t size, bool persistent)
{
    sigjmp_buf escape;
    if (sigsetjmp(escape, 0) != 0) {
        access_in_progress = NULL;
        return false;
    }
    access_in_progress = &escape;
    atomic_signal_fence(memory_order_seq_cst);
    if (persistent)
        pmem_memcpy(to, from, size, PMEM_F_MEM_NODRAIN | PMEM_F_MEM_NONTEMPORAL);
    else
        memcpy(to, from, size);
    atomic_signal_fence(memory_order_seq_cst);
    access_in_progress = NULL;
    thread_note_progress();
    return true;
}

static bool memory_error(struct medium *medium, const char *action, uint64_t offset,
                         struct error *err)
{
    medium->poisoned = true;
    fail_as(err, ERROR_DAMAGE, "could not %s \"%s\" near offset %llu: memory error (SIGBUS)",
            action, medium->path.text, (unsigned long long)offset);
    return with_hint(err, "Look for bad blocks with \"ndctl list --media-errors\".");
}

static bool mapped_write(struct medium *medium, uint64_t offset, const void *data, size_t size,
                         struct error *err)
{
    return guarded_copy(((struct mapped *)medium)->address + offset, data, size, true) ||
           memory_error(medium, "write", offset, err);
}

static bool mapped_barrier(struct medium *medium, struct error *err)
{
    (void)medium;
    (void)err;
    pmem_drain();
    return true;
}

static bool mapped_read(struct medium *medium, uint64_t offset, void *data, size_t size,
                        struct error *err)
{
    return guarded_copy(data, ((struct mapped *)medium)->address + offset, size, false) ||
           memory_error(medium, "read", offset, err);
}

static void mapped_close(struct medium *medium)
{
    struct mapped *mapped = (struct mapped *)medium;
    if (mapped->read_only)
        munmap(mapped->address, medium->size);
    else
        pmem_unmap(mapped->address, medium->size);
}

static void mapped_prefault(struct medium *medium, uint64_t size)
{
    uint8_t *address = ((struct mapped *)medium)->address;
    uint64_t offset = 0;
    for (; offset < size; offset += PREFAULT_STEP) {
        if (madvise(address + offset, min_u64(PREFAULT_STEP, size - offset), MADV_POPULATE_WRITE))
            break;
        thread_note_progress();
    }
    /* Before Linux 5.14, or around a poisoned page. */
    for (; offset < size; offset += 4 * KIB) {
        uint8_t byte;
        if (!guarded_copy(&byte, address + offset, 1, false) ||
            !guarded_copy(address + offset, &byte, 1, false))
            medium->poisoned = true;
    }
}

static struct mapped *mapped_new(const struct medium *base, struct error *err)
{
    static const struct medium_ops ops = {mapped_write, mapped_barrier, mapped_read, mapped_close,
                                          mapped_prefault};
    struct mapped *mapped = calloc(1, sizeof(*mapped));
    if (!mapped) {
        fail_memory(err);
        return NULL;
    }
    mapped->medium = *base;
    mapped->medium.ops = &ops;
    mapped->medium.persist = PERSIST_PMEM;
    mapped->medium.mapped = true;
    catch_bus_errors();
    return mapped;
}

static bool switched_on(const char *variable)
{
    const char *value = getenv(variable);
    return value && strtol(value, NULL, 10) == 1;
}

struct medium *mapped_open(const struct medium *base, bool emulate, struct error *err)
{
    int is_pmem = 0;
    size_t size = 0;
    AUTO_FREE struct mapped *mapped = mapped_new(base, err);
    if (!mapped)
        return NULL;
    mapped->address = pmem_map_file(base->path.text, 0, 0, 0, &size, &is_pmem);
    if (!mapped->address) {
        bool unmappable = errno == ENODEV;
        fail_errno(err, "could not map ring \"%s\"", base->path.text);
        err->kind = unmappable ? ERROR_ABSENT : ERROR_OTHER;
        return NULL;
    }
    mapped->medium.size = size;
    if (!is_pmem && !emulate) {
        pmem_unmap(mapped->address, size);
        fail_as(err, ERROR_ABSENT, "\"%s\" is not on persistent memory",
                path_parent(base->path.text).text);
        with_hint(err, "Point ring_path at a DAX file system or device, or set persist = auto.");
        return NULL;
    }
    if (emulate) {
        mapped->medium.persist = PERSIST_EMULATE;
        mapped->medium.warning = "persist is set to emulate";
    } else if (switched_on("PMEM_IS_PMEM_FORCE")) {
        mapped->medium.warning = "PMEM_IS_PMEM_FORCE is set";
    } else if (switched_on("PMEM_NO_FLUSH")) {
        mapped->medium.warning = "PMEM_NO_FLUSH is set";
    }
    return &TAKE(mapped)->medium;
}

struct medium *mapped_open_read_only(const struct medium *base, struct error *err)
{
    AUTO_FREE struct mapped *mapped = mapped_new(base, err);
    if (!mapped)
        return NULL;
    mapped->read_only = true;
    mapped->address = mmap(NULL, base->size, PROT_READ, MAP_SHARED, base->fd, 0);
    if (mapped->address == MAP_FAILED) {
        fail_errno(err, "could not map ring \"%s\"", base->path.text);
        return NULL;
    }
    return &TAKE(mapped)->medium;
}
