/* A simulated machine: a tree of files in memory, and the one process that uses it.
 *
 * The linker sends lib/'s calls to libc and libpmem to *_calls.c, which carry them out on the
 * current machine. So the code under test is the product's, down to its three media. */
#pragma once

#include "crash/inode.h"

#define SIM_DISK "/sim/disk"
#define SIM_OLD_DISK "/sim/old" /* has no direct I/O */
#define SIM_DAX "/sim/dax"
#define SIM_DEVICE "/sim/dax0.0"
#define SIM_DEVICE_SIZE (8 * MIB)

#define NAMES_MAX 512
#define DESCRIPTORS_MAX 32
#define MAPPINGS_MAX 8

struct name {
    const char *path;
    struct inode *inode;
};

struct names {
    struct name name[NAMES_MAX];
    size_t count;
};

struct descriptor {
    struct name file; /* no inode if the descriptor is free */
    int flags;
    bool holds_lock;
};

struct mapping {
    uint8_t *address; /* NULL if it is free */
    struct inode *inode;
};

enum call {
    CALL_ALLOCATE,
    CALL_LOOK,   /* stat, access, flock, mmap, and the reading of directories */
    CALL_OPEN,   /* also unlink: a call that may be interrupted, but needs no space */
    CALL_CHANGE, /* creat, mkdir, rename, fallocate */
    CALL_READ,
    CALL_WRITE,
    CALL_FLUSH, /* a copy to persistent memory; any error is SIGBUS */
    CALL_FENCE,
    CALL_SYNC, /* also the second half of an O_DSYNC write */
    CALL_SYNC_DIRECTORY,
};

/* What a watcher makes of a call: one of these, or an errno. */
enum {
    PROCEED = 0,
    CUT_SHORT = -1, /* a read or a write does half of what was asked */
    OMIT = -2,      /* a flush, fence or sync does nothing, and reports success */
};

struct machine {
    struct names visible;
    struct names durable;
    struct name_change *changes; /* not yet durable, the oldest first */

    struct descriptor descriptors[DESCRIPTORS_MAX];
    struct mapping mappings[MAPPINGS_MAX];
    /* The process has been stopped. Its calls fail and change nothing, until it has returned. */
    bool halted;
    bool faulted; /* a call was made to fail */
    bool full;    /* no file can be created, or grow */
    uint64_t seed;
    int (*watcher)(enum call call); /* asked before each call; may be NULL */
};

extern struct machine *machine;
/* Blocks from malloc and its kin that have not been freed. */
extern long live_allocations;

/* Machines live in the arena. A new one has the directories and the device named above. */
struct machine *machine_new(void);
/* Another machine, with what a power cut would leave of this one. */
struct machine *machine_after_cut(const struct machine *from, uint64_t seed);
/* Lets a new process start after a killed one, with every cache intact. */
void machine_restart(void);
/* Whether every descriptor is closed and every mapping removed. */
bool machine_is_idle(void);

bool path_is_in(const char *path, const char *directory);
/* Whether it is the device, or a file in SIM_DAX. */
bool path_is_pmem(const char *path);
struct inode *machine_find(const char *path);
/* Adds a name, removes one, or does both at once. Either path may be NULL. */
void machine_relink(const char *from, const char *to, struct inode *inode);
void machine_exchange(const char *from, const char *to);
void machine_sync_directory(const char *directory);

static inline void machine_resume(struct machine *const *paused)
{
    machine = *paused;
}

/* Until the end of the block, allocations are the test's own, and no fault strikes them. */
#define UNWATCHED                                                                                  \
    CLEANUP(machine_resume) __attribute__((unused)) struct machine *paused = TAKE(machine)
