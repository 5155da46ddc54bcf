/* What a store lacks, or may lack. There is one list of these, in the inventory. Restores stop at
 * them, and verify, status, check and skip-gap report them. Abandoned WAL is the exception: it is
 * the primary that lacks it, so restores and verify pass. */
#pragma once

#include "util/error.h"
#include "wal/position.h"

enum loss_kind {
    LOSS_GAP,           /* WAL is missing, though stored WAL comes before it and descends from it */
    LOSS_RANGE,         /* acknowledged WAL was found damaged in the ring */
    LOSS_END_IN_DOUBT,  /* acknowledged WAL may follow the end; see store/health.h */
    LOSS_HISTORY,       /* a history file cannot be read, so what its timeline needs is unknown */
    LOSS_CATALOG,       /* the catalog is damaged, so any file may have gone unnoticed */
    LOSS_ABANDONED,     /* see store/abandoned.h */
    LOSS_BEFORE_OLDEST, /* pruned, or from before the store began */
};

/* Indexed by enum loss_kind. */
extern const char *const loss_names[];

struct loss {
    enum loss_kind kind;
    uint32_t timeline;
    lsn_t from;
    lsn_t to;       /* UINT64_MAX if it is unknown */
    bool accepted;  /* a gap, by skip-gap */
    bool in_ring;   /* the ring is what records it, so the primary may send it again */
    uint32_t rival; /* the timeline that abandoned it, if that was only pushed; else 0 */
    bool filled;    /* a lost range that other files cover, or that pruning has passed */
};

/* Whether an operator should be told of it. */
static inline bool loss_is_reported(const struct loss *loss)
{
    return loss->kind != LOSS_BEFORE_OLDEST && !loss->filled;
}

/* What is lost, and the way on. */
void loss_explain(const struct loss *loss, const struct cluster_identity *cluster,
                  struct error *text);
