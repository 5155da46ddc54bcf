/* The archive's files that its catalog lacks: left by a crash, copied in, or written by another
 * program. */
#pragma once

#include "archive/archive.h"
#include "util/array.h"

struct unlisted_file {
    struct catalog_entry entry; /* only the name and the codec, until it is examined */
    bool sound;                 /* examined, and found good */
    uint64_t inode;             /* of what was examined */
};

struct unlisted_files {
    ARRAY_MEMBERS(struct unlisted_file);
};

/* Reads the directory, and passes over stray names. In the catalog's order, plain files first. */
bool archive_unlisted(struct archive *archive, struct unlisted_files *files, struct error *err);
/* Judges a file by its content, and syncs it. ERROR_ABSENT if it has gone. */
bool unlisted_examine(const struct archive *archive, const struct cluster_identity *cluster,
                      struct unlisted_file *file, struct error *err);
/* Lists the sound files that are still there and still unlisted, and adds their number. */
bool archive_adopt(struct archive *archive, const struct unlisted_file *files, size_t count,
                   uint64_t *adopted, struct error *err);
