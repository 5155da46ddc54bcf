/* File operations that finish or say why not. All of them retry interrupted and short calls.
 * The path arguments beside a descriptor are for messages. */
#pragma once

#include <limits.h>
#include <sys/uio.h>

#include "util/base.h"
#include "util/error.h"

/* Leaves room for any name that pmwal puts under a directory. */
#define DIRECTORY_MAX 1024
/* The group may read, so that a database user in it can restore while the daemon is down. */
#define FILE_MODE 0640

struct path {
    char text[DIRECTORY_MAX + 512];
};

/* Callers bound their directories by DIRECTORY_MAX, so nothing is cut off. */
struct path path_format(const char *format, ...) PRINTF_LIKE(1);
struct path path_parent(const char *path);
/* An absolute path without its symbolic links, though the file may not exist yet. */
struct path path_resolved(const char *path);
bool path_absolute(const char *path, struct path *absolute, struct error *err);

/* Returns a close-on-exec descriptor, or -1. A missing file is ERROR_ABSENT. */
int file_open(const char *path, int flags, struct error *err);
bool file_size(int fd, const char *path, uint64_t *size, struct error *err);
/* Reads exactly this much; an early end is ERROR_DAMAGE. */
bool file_read(int fd, const char *path, uint64_t offset, void *data, size_t size,
               struct error *err);
bool file_write(int fd, const char *path, uint64_t offset, const void *data, size_t size,
                struct error *err);
/* Reads a whole small file into a terminated string that the caller frees. */
bool file_read_text(const char *path, size_t limit, char **text, size_t *size, struct error *err);
/* The digest of a file's first bytes. */
bool file_digest(int fd, const char *path, uint64_t size, uint64_t *digest, struct error *err);

/* After a failure the kernel may have dropped the dirty pages: write them again before a retry. */
bool file_sync(int fd, const char *path, struct error *err);
bool directory_sync(const char *path, struct error *err);
/* Creates the directory and its missing parents, durably. */
bool directory_create(const char *path, struct error *err);
/* Calls back with each name but "." and "..", until the callback fails. */
bool directory_each(const char *path, bool (*visit)(void *, const char *, struct error *),
                    void *context, struct error *err);
/* Removes the files in it, but no directory. */
bool directory_clear(const char *path, struct error *err);
/* Renames a synced file, and syncs its new directory. */
bool file_rename(const char *from, const char *to, struct error *err);
/* Gives the file this mode and these parts, durably. A crash leaves the old content or the new.
 * Callers take turns. */
bool file_replace(const char *path, mode_t mode, const struct iovec *parts, size_t count,
                  struct error *err);
/* A file that is already gone is no error. Not durable until the directory is synced. */
bool file_remove(const char *path, struct error *err);
/* Takes an exclusive lock that lasts while the descriptor is open. If another has it, errno is
 * EWOULDBLOCK. */
bool file_lock(int fd, const char *what, const char *path, struct error *err);
/* False if that cannot be told. */
bool path_is_missing(const char *path);
