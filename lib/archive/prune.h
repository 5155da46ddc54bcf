/* Retention. It removes the archive's oldest WAL, by position and across timelines, so that what is
 * left has no new gap. History files stay. */
#pragma once

#include "archive/archive.h"

/* What an off-site copy has: each file before this position that was stored before this time. */
struct sent_wal {
    bool awaited; /* there is such a copy */
    lsn_t lsn;
    int64_t time;
};

struct prune_rules {
    lsn_t before;         /* remove all before this position's segment; 0 to go by age and size */
    int64_t retain_time;  /* older files go, and younger ones stay whatever else asks; 0 for none */
    uint64_t retain_size; /* 0 for none */
    lsn_t consumed;       /* consumers need the WAL from here on; UINT64_MAX for none */
    bool forwarding;      /* keep what has not been forwarded */
    struct sent_wal sent;
    bool has_backups;
    lsn_t backups;       /* with that, base backups need the WAL from here on */
    bool follow_backups; /* and the WAL before it is unwanted, as if by age */
    bool force;          /* files that are wanted gone go even if they are young */
    bool dry_run;
    /* Told of each file that is gone, or would be. A failure ends the pruning. May be NULL. */
    bool (*removed)(void *context, const struct archive_file *file, struct error *err);
    void *context;
};

/* Why a file that the rules wanted gone has stayed. */
enum prune_hold {
    HOLD_NONE,
    HOLD_RETAIN_TIME,
    HOLD_FUTURE, /* the same, but by a date that has not come yet */
    HOLD_FORWARD,
    HOLD_OFFSITE,
    HOLD_CONSUMER,
    HOLD_ABANDONED,
    HOLD_BACKUP,
    HOLD_NEWEST, /* the store needs its newest WAL to go on */
};

struct prune_result {
    uint64_t files;
    uint64_t bytes;
    enum prune_hold hold;
    struct wal_name held; /* with a hold, the first such file */
};

/* The positions from which the store itself needs the WAL; UINT64_MAX for none. */
struct prune_needs {
    lsn_t newest;
    lsn_t abandoned;
};

bool archive_prune(struct archive *archive, const struct cluster_identity *cluster,
                   struct prune_needs needs, const struct prune_rules *rules,
                   struct prune_result *result, struct error *err);
/* "it has not been forwarded", and the like. */
const char *prune_hold_reason(enum prune_hold hold);
