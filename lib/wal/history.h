/* A timeline's ancestry, as its history file tells it. */
#pragma once

#include "util/error.h"
#include "wal/position.h"

/* The limit for history and backup label files. Real ones have one short line a failover. */
#define WAL_TEXT_FILE_MAX MIB

struct wal_branch {
    uint32_t timeline;
    lsn_t begin;
    lsn_t end; /* UINT64_MAX for the last branch */
};

/* The oldest ancestor comes first and begins at 0. The timeline itself comes last. */
struct wal_history {
    struct wal_branch *branches;
    size_t count;
};

#define AUTO_HISTORY CLEANUP(wal_history_free)

/* The text need not be terminated. Empty text is a timeline with no known ancestors. */
bool wal_history_parse(uint32_t timeline, const char *text, size_t size,
                       struct wal_history *history, struct error *err);
void wal_history_free(struct wal_history *history);

const struct wal_branch *wal_history_last(const struct wal_history *history);
/* NULL unless the timeline is this one or an ancestor. */
const struct wal_branch *wal_history_find(const struct wal_history *history, uint32_t timeline);
/* The branch that wrote the byte at this position. */
const struct wal_branch *wal_history_at(const struct wal_history *history, lsn_t lsn);
/* The timeline in the name of the file that holds this position. A new timeline's first segment
 * begins with a copy of its parent's bytes, so it is the last one to write in that segment. */
uint32_t wal_history_file_timeline(const struct wal_history *history,
                                   const struct cluster_identity *cluster, lsn_t lsn);
/* The first position at which the two differ, or UINT64_MAX. */
lsn_t wal_history_switchpoint(const struct wal_history *a, const struct wal_history *b);
