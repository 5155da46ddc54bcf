/* A medium is a fixed range of bytes that can be written, made durable, and read.
 *
 * One thread writes and sets barriers. Any thread may read what a barrier has covered.
 * Until a barrier succeeds, a power cut may keep any part of what was written. After a failed
 * write or barrier, all since the last good barrier must be written again. */
#pragma once

#include <stdatomic.h>

#include "util/file.h"

/* No medium has larger blocks. */
#define MEDIUM_BLOCK_MAX (64 * KIB)

enum persist {
    PERSIST_AUTO,
    PERSIST_PMEM,
    PERSIST_DIRECT,
    PERSIST_FDATASYNC,
    PERSIST_EMULATE,
};

/* Indexed by enum persist, and ended by NULL. */
extern const char *const persist_names[];

struct medium;

struct medium_ops {
    /* May also zero the rest of the last block that it touches. */
    bool (*write)(struct medium *, uint64_t offset, const void *, size_t, struct error *);
    bool (*barrier)(struct medium *, struct error *);
    /* Poisoned memory is ERROR_DAMAGE. An I/O error is not, unless salvaging is set. */
    bool (*read)(struct medium *, uint64_t offset, void *, size_t, struct error *);
    void (*close)(struct medium *);
    /* Takes the write faults of the first bytes now, so that no commit does. May be NULL. */
    void (*prefault)(struct medium *, uint64_t size);
};

struct medium {
    const struct medium_ops *ops;
    enum persist persist; /* never PERSIST_AUTO */
    const char *warning;  /* why it does not survive a power cut, or NULL */
    bool mapped;          /* a barrier is a fence, not a trip to a device */
    uint64_t size;
    size_t block_size;
    int fd;
    struct path path;
    atomic_bool poisoned; /* an access has raised SIGBUS; see health.h */
    _Atomic uint64_t cleared_blocks;
    bool salvaging;         /* the operator has given up whatever cannot be read */
    atomic_bool unreadable; /* while salvaging, a read has failed */
};

#define AUTO_MEDIUM CLEANUP(medium_close)

/* Opens and locks an existing file or device-DAX node. */
bool medium_open(const char *path, enum persist persist, struct medium **medium, struct error *err);
/* Takes no lock, and may only be read. */
bool medium_open_read_only(const char *path, struct medium **medium, struct error *err);
void medium_close(struct medium **medium);
/* Makes the next reads come from the device. A failed sync leaves pages in the cache that look
 * clean, and that no later sync writes. */
void medium_forget_cache(struct medium *medium);

/* Creates a file whose every block is allocated and written, so that no later write needs space
 * or a journal commit. The caller syncs the directory. */
bool medium_create_file(const char *path, uint64_t size, struct error *err);
/* Removes a regular file if it is there, and refuses anything else. */
bool medium_remove_file(const char *path, struct error *err);
bool medium_is_device(const char *path);
