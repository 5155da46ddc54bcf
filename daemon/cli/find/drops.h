/* What a commit has destroyed. */
#pragma once

#include "cli/find/commits.h"

struct drops {
    /* The files of the tables and indexes that it dropped, truncated or rewrote: each path within
     * the data directory follows a space. It points into the commit's details. */
    const char *files;
    size_t files_length;

    uint32_t database; /* the OID of a database that it dropped, or 0 */
    /* A database is destroyed before the commit. This is the last record that leaves it whole. */
    lsn_t last_whole;
};

/* It may search the WAL before the commit, back to `from`. */
bool drops_of(const struct waldump *dump, lsn_t from, const struct commit *commit,
              struct drops *drops, struct error *err);
