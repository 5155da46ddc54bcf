#include "medium/health.h"

#include <inttypes.h>
#include <libpmem2.h>

#define SECTOR 512
#define PAGE (4 * KIB)
/* A file system may replace a bad block with another. */
#define CLEARING_ROUNDS 4

struct device {
    struct pmem2_source *source;
    struct pmem2_badblock_context *list; /* as it was when it was opened */
};
#define AUTO_DEVICE CLEANUP(device_close)

static void device_close(struct device *device)
{
    if (device->list)
        pmem2_badblock_context_delete(&device->list);
    if (device->source)
        pmem2_source_delete(&device->source);
}

static bool open_list(struct device *device, const struct medium *medium)
{
    return (device->source || pmem2_source_from_fd(&device->source, medium->fd) == 0) &&
           (device->list || pmem2_badblock_context_new(&device->list, device->source) == 0);
}

static bool next_listed(struct device *device, uint64_t size, struct pmem2_badblock *block)
{
    while (pmem2_badblock_next(device->list, block) == 0) {
        if (block->offset < size)
            return true;
    }
    return false;
}

struct device_health medium_examine(const struct medium *medium, uint64_t size)
{
    struct device_health health = {.numa_node = HEALTH_UNKNOWN,
                                   .unsafe_shutdowns = HEALTH_UNKNOWN,
                                   .bad_blocks = HEALTH_UNKNOWN};
    AUTO_DEVICE struct device device = {0};
    struct pmem2_badblock block;
    size_t id_size = sizeof(health.id);
    uint64_t shutdowns;
    int node;
    /* libpmem2 lists no bad blocks for a device that it cannot find. Asking for the node fails. */
    if (pmem2_source_from_fd(&device.source, medium->fd) != 0 ||
        pmem2_source_numa_node(device.source, &node) != 0)
        return health;
    health.nvdimm = true;
    health.numa_node = node < 0 ? HEALTH_UNKNOWN : node;
    bool identified = pmem2_source_device_id(device.source, health.id, &id_size) == 0;
    /* libpmem2 adds up the DIMMs' counts, so a region with none, as from memmap=, would have 0. */
    bool has_no_dimms = identified && health.id[0] == '\0';
    if (!identified)
        health.id[0] = '\0';
    if (!has_no_dimms && pmem2_source_device_usc(device.source, &shutdowns) == 0)
        health.unsafe_shutdowns = (int64_t)shutdowns;
    if (open_list(&device, medium)) {
        for (health.bad_blocks = 0; next_listed(&device, size, &block);)
            health.bad_blocks++;
    }
    return health;
}

/* The least that can be cleared: a file system replaces whole blocks. */
static size_t clearing_unit(const struct medium *medium)
{
    return medium_is_device(medium->path.text) ? SECTOR : PAGE;
}

static bool is_readable(struct medium *medium, uint64_t offset, void *data, size_t size)
{
    struct error ignored;
    return medium->ops->read(medium, offset, data, size, &ignored);
}

static bool cannot_clear(const struct medium *medium, uint64_t offset, const char *cause,
                         struct error *err)
{
    fail(err, "could not clear the bad block at offset %" PRIu64 " of \"%s\": %s", offset,
         medium->path.text, cause);
    return with_hint(err, "Stop pmwal and run \"ndctl clear-errors\" on the namespace as root, or "
                          "move the ring to another device.");
}

static bool clear_unit(struct device *device, struct medium *medium, struct pmem2_badblock unit,
                       struct error *err)
{
    uint8_t content[PAGE];
    struct error cause;
    int node;
    if (!is_readable(medium, unit.offset, content, unit.length))
        memset(content, 0, unit.length);
    /* libpmem2 sends its command to the device's bus without checking that it found one. */
    if (!open_list(device, medium) ||
        (unit.length == SECTOR && pmem2_source_numa_node(device->source, &node) != 0) ||
        pmem2_badblock_clear(device->list, &unit) != 0)
        return cannot_clear(medium, unit.offset, pmem2_errormsg(), err);
    if (!medium->ops->write(medium, unit.offset, content, unit.length, &cause) ||
        !medium->ops->barrier(medium, &cause) ||
        !is_readable(medium, unit.offset, content, unit.length))
        return cannot_clear(medium, unit.offset, "it still raises SIGBUS", err);
    medium->cleared_blocks++;
    return true;
}

bool medium_clear_unreadable(struct medium *medium, uint64_t size, struct error *err)
{
    AUTO_DEVICE struct device device = {0};
    size_t unit = clearing_unit(medium);
    uint8_t content[PAGE];
    for (uint64_t offset = 0; offset < size; offset += unit) {
        if (!is_readable(medium, offset, content, unit) &&
            !clear_unit(&device, medium, (struct pmem2_badblock){offset, unit}, err))
            return false;
    }
    medium->poisoned = false;
    return true;
}

bool medium_clear_listed(struct medium *medium, uint64_t size, struct error *err)
{
    size_t unit = clearing_unit(medium);
    for (int round = 0;; round++) {
        AUTO_DEVICE struct device device = {0};
        struct pmem2_badblock block;
        if (!open_list(&device, medium) || !next_listed(&device, size, &block))
            return true;
        if (round == CLEARING_ROUNDS)
            return cannot_clear(medium, block.offset, "the device still lists it", err);
        do {
            uint64_t end = min_u64(block.offset + block.length, size);
            for (uint64_t offset = align_down(block.offset, unit); offset < end; offset += unit) {
                if (!clear_unit(&device, medium, (struct pmem2_badblock){offset, unit}, err))
                    return false;
            }
        } while (next_listed(&device, size, &block));
    }
}
