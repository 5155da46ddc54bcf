/* Replaces a small file without new space, so that a full disk cannot stop a failover.
 *
 * PATH.spare keeps the blocks for the next version. It is overwritten, and the two then exchange
 * names. Its content means nothing. Callers take turns. */
#pragma once

#include "util/file.h"

/* Makes sure that a version of this size will find its blocks. */
bool swap_reserve(const char *path, size_t size, struct error *err);
/* As file_replace, with FILE_MODE. A reader that keeps the file open across two of these sees it
 * change. */
bool swap_replace(const char *path, const struct iovec *parts, size_t count, struct error *err);
