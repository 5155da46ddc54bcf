/* The simulator's own memory. Nothing in it is freed alone, so pages are shared without counting
 * references, and a machine is thrown away by going back to a mark. */
#pragma once

#include <stddef.h>

/* Zeroed. */
void *arena_new(size_t size);
void *arena_copy(const void *data, size_t size);
size_t arena_mark(void);
void arena_release(size_t last);
