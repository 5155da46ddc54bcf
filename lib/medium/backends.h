/* The back ends behind medium.h. Each takes a medium whose path, descriptor and size are set,
 * and returns its own larger copy, or NULL. */
#pragma once

#include "medium/medium.h"

/* Fails with ERROR_ABSENT unless the memory is persistent, or emulate is set. */
struct medium *mapped_open(const struct medium *base, bool emulate, struct error *err);
struct medium *mapped_open_read_only(const struct medium *base, struct error *err);
/* Fails with ERROR_ABSENT where the file system has no direct I/O. */
struct medium *direct_open(const struct medium *base, bool writable, struct error *err);
struct medium *buffered_open(const struct medium *base, struct error *err);

/* The read of the back ends that have no mapping. */
bool medium_read_file(struct medium *medium, int fd, uint64_t offset, void *data, size_t size,
                      struct error *err);
