/* The control file: what a store is, and the decisions that must outlive a restart. */
#pragma once

#include "ring/ring.h"

/* An NVDIMM's unsafe shutdowns, when the ring was last opened on it. */
struct shutdown_count {
    uint64_t device; /* a digest of its identifier; 0 for none */
    uint64_t count;
};

/* Where the stream ended when the ring was last replaced. The archive cannot tell: it also has what
 * was pushed, perhaps beyond a gap or by a promoted copy. */
struct former_end {
    uint32_t timeline; /* 0 for none */
    uint32_t unused;
    struct last_record last;
};

#define LOST_RANGES_MAX 8

/* Acknowledged WAL that was damaged, and still missing when the ring left its timeline. */
struct lost_range {
    uint32_t timeline; /* 0 for none */
    uint32_t unused;
    lsn_t from;
    lsn_t to;
};

#define ABANDONED_TAILS_MAX 8

/* See store/abandoned.h. */
struct abandoned_tail {
    uint32_t timeline;  /* 0 for none */
    uint32_t dismissed; /* then it only notes that no quorum has the WAL beyond from */
    lsn_t from;
    lsn_t to;
};

static inline bool tail_is_a_loss(const struct abandoned_tail *tail)
{
    return tail->timeline != 0 && !tail->dismissed;
}

/* What the daemon's settings keep from being pruned, for a command that runs without them. */
struct prune_holds {
    int64_t retain_time;
    uint64_t forwarding;
};

/* The one promotion out of a timeline that the store has agreed to. See quorum/promise.h. */
struct promise {
    uint32_t timeline; /* 0 for none */
    uint32_t fenced_before;
    uint64_t attempt;
    uint32_t promised_before;
    char candidate[36];
    char address[72];
};

#define SEEN_RULE_SIZE 496

/* The primary's synchronous_standby_names. See store/seen_rule.h. */
struct seen_rule {
    uint32_t timeline; /* the primary's; 0 for none */
    uint32_t unused;
    lsn_t limit; /* 0 while a daemon keeps looking */
    char names[SEEN_RULE_SIZE];
};

/* A stored format. New fields take their room from spare, and zero must mean "as before". */
struct control {
    char magic[8];
    uint32_t version;
    uint32_t server_version; /* the primary's, as server_version_num; 0 if unknown */
    struct ring_owner owner;
    uint32_t retired;
    uint32_t fenced_timeline; /* no acknowledgements for this timeline and older ones */
    uint32_t ring_copies;     /* 0 while there is no ring */
    uint32_t unused;
    char ring_path[RING_COPIES_MAX][DIRECTORY_MAX]; /* empty for the default, inside the store */
    char diverged[512];                             /* what was seen; empty if nothing was */
    struct shutdown_count shutdowns[RING_COPIES_MAX];
    uint64_t end_in_doubt; /* see store/health.h */
    struct former_end former_end;
    struct prune_holds holds;
    struct lost_range lost_ranges[LOST_RANGES_MAX]; /* at most one for each timeline */
    struct promise promise;
    lsn_t first_end; /* of the primary's WAL, when a new store first connected */
    struct abandoned_tail abandoned[ABANDONED_TAILS_MAX]; /* at most one for each timeline */
    uint8_t spare[328];
    uint32_t first_timeline; /* the server's, when the store first streamed; 0 if unknown */
    uint32_t pruned;         /* WAL has been pruned, so none that is older is wanted */
    struct seen_rule seen_rule;
    uint64_t checksum;
};
_Static_assert(sizeof(struct control) == 4096, "the control file's size is fixed");

/* The name by which a primary knows the store. */
struct store_id_text {
    char text[33];
};

struct store_id_text control_store_id(const struct control *control);
struct path control_path(const char *directory);
/* What an empty ring_path stands for. */
struct path default_ring_path(const char *directory);
struct ring_paths control_ring_paths(const struct control *control, const char *directory);
/* A control with a fresh store identifier. */
bool control_new(struct control *control, struct error *err);
/* This timeline's lost range, or NULL. Timeline 0 finds an unused one. */
struct lost_range *control_lost_range(struct control *control, uint32_t timeline);
/* ERROR_ABSENT if the directory has no control file. */
bool control_read(const char *directory, struct control *control, struct error *err);
/* It needs no new space, once it or control_reserve has succeeded. */
bool control_write(const char *directory, struct control *control, struct error *err);
bool control_reserve(const char *directory, struct error *err);
