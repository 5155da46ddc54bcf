/* A small file of fixed-size rows in the store, read and replaced as a whole.
 *
 *     0  magic, 8 bytes
 *     8  version, u32
 *    12  count of rows, u32
 *    16  the rows
 *        digest of all before it, u64 */
#pragma once

#include <sys/types.h>

#include "util/file.h"

struct table_format {
    const char *name; /* of the file, in DIR/pmwal */
    const char *magic;
    uint32_t version;
    size_t row_size;
    size_t rows_max;
    mode_t mode;
    bool swapped; /* by util/swap.h: it has FILE_MODE, and a reader beside its writer may fail */
};

/* The rows have room for rows_max, and the caller frees them. A missing file has none. */
bool table_read(const char *directory, const struct table_format *format, void **rows,
                size_t *count, struct error *err);
/* A crash leaves the old rows or the new. Callers take turns. */
bool table_write(const char *directory, const struct table_format *format, const void *rows,
                 size_t count, struct error *err);
/* Makes sure that writing a swapped table will need no new space. */
bool table_reserve(const char *directory, const struct table_format *format, struct error *err);
