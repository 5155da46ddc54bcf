/* One simulated file: what a reader sees, what is durable, and every write in between. */
#pragma once

#include "util/base.h"

#define SIM_PAGE (4 * KIB)

/* Where a write waits. The first two tear at a sector, and the others at 8 bytes. */
enum waiting {
    IN_PAGE_CACHE = 1,
    IN_DEVICE_CACHE = 2,
    IN_CPU_CACHE = 4,
    AWAITING_FENCE = 8,
    ANYWHERE = 15,
};

enum inode_kind {
    INODE_FILE,
    INODE_DIRECTORY,
    INODE_DEVICE,
};

struct inode {
    enum inode_kind kind;
    uint64_t size;
    uint64_t durable_size;
    struct page_state *pages;
    size_t page_count;
    bool locked;
};

/* Decides what a power cut or a failed sync keeps. The odds are percentages. */
struct luck {
    uint64_t seed;
    unsigned keep;
    unsigned tear;
};

/* Some cuts keep nothing, some everything, and most a mixture. */
struct luck luck_draw(uint64_t seed);
bool luck_keeps(struct luck *luck);

struct inode *inode_new(enum inode_kind kind);
/* A direct read does not see what only the page cache remembers after a failed sync. */
void inode_read(const struct inode *inode, uint64_t offset, void *data, size_t size, bool direct);
void inode_write(struct inode *inode, uint64_t offset, const void *data, size_t size,
                 enum waiting where);
void inode_resize(struct inode *inode, uint64_t size);
/* Gives a page a bad sector: it cannot be read until it has been written whole. */
void inode_spoil(struct inode *inode, uint64_t offset);
bool inode_is_spoilt(const struct inode *inode, uint64_t offset, uint64_t size);

/* Makes durable the writes that wait in these places, in the pages of this range. */
void inode_settle(struct inode *inode, enum waiting where, uint64_t offset, uint64_t size);
void inode_sync(struct inode *inode);
/* As Linux does: dirty pages count as clean, written or not, and no later sync writes them. */
void inode_fail_sync(struct inode *inode, struct luck *luck);
/* Forgets clean pages, so that readers see what a failed sync lost. */
void inode_evict(struct inode *inode);
/* A fence covers only the stores of its own thread. */
void inode_orphan_stores(struct inode *inode);
/* A new inode with what a power cut leaves of this one. */
struct inode *inode_after_cut(const struct inode *inode, struct luck *luck);
