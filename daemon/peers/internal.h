/* What the files of daemon/peers share. All of it runs on the healer's thread. */
#pragma once

#include "client/group.h"
#include "peers/healer.h"
#include "quorum/sample.h"
#include "store/inventory.h"
#include "store/refill.h"
#include "store/writer.h"
#include "walreceiver/receiver.h"

struct peer_range {
    uint32_t timeline;
    lsn_t from;
    lsn_t to;
};

struct peer {
    struct member *member;
    struct peer_memory *memory;
    const Pmwal__Status *status; /* NULL unless it answers, and has WAL of this cluster */
    struct error fault;          /* why it is NULL */

    bool listed; /* peer_list has set the rest */
    struct remote_wal wal;
    ARRAY_OF(struct peer_range) ranges;
};

/* One look at the store and the peers, and the work that follows from it. */
struct round {
    struct healer *healer;
    struct store *store;
    struct settings settings;
    struct cluster_identity cluster;
    struct receiver_status receiver; /* with stream = off, as if it were streaming */
    int64_t began;

    struct peers names;
    struct group group;
    struct peer peers[DAEMONS_MAX - 1];

    bool saw_archive;      /* the store had WAL to compare with the peers' */
    bool hurry;            /* there is more to do, so the next round comes soon */
    bool interrupted;      /* something may be more urgent, so the next comes at once */
    struct error obstacle; /* the first; its message is empty if there is none */
};

#define FOR_EACH_PEER(item, round)                                                                 \
    for (__typeof__ (&(round)->peers[0])(item) = (round)->peers;                                   \
         (item) < (round)->peers + (round)->names.count; (item)++)

/* The store's own unflushed tail may be stale, so it proves nothing of a peer. */
static inline lsn_t without_own_tail(struct flush_point flushed, lsn_t end)
{
    return min_u64(end, flushed_limit(flushed));
}

/* ---- healer.c ---- */

/* False once the round should give way: to a stop, a reload, or news from the receiver. */
bool round_may_continue(struct round *round, struct error *err);
/* What store_end tells the ring's writer, from the positions that it publishes. */
bool round_store_end(struct round *round, struct store_end *end, struct error *err);
void round_note_obstacle(struct round *round, const struct error *obstacle);

/* ---- peer.c ---- */

/* Asks every peer for its status. */
void peers_open(struct round *round);
void peers_close(struct round *round);

typedef bool peer_task(struct round *round, struct peer *peer, void *context, struct error *err);
/* Tries one peer after another, until the task succeeds. The error has each one's reason. */
bool peers_try(struct round *round, peer_task *task, void *context, struct error *err);

/* Fetches the peer's timeline history and its ranges, once a round. */
bool peer_list(struct round *round, struct peer *peer, struct error *err);
/* Where the peer's timeline history leaves this one, or UINT64_MAX. It needs peer_list. */
lsn_t peer_switchpoint(const struct peer *peer, const struct wal_history *history);

struct stretch {
    lsn_t from;
    lsn_t to;
};

/* The peer's WAL of this history that has the byte at a position, and no gap. ERROR_ABSENT if it
 * lacks that byte. */
bool peer_stretch(struct round *round, struct peer *peer, const struct wal_history *history,
                  lsn_t lsn, struct stretch *stretch, struct error *err);

/* Reads WAL that is known to be of the right history. */
struct witness {
    const char *name;
    bool (*read)(void *context, struct wal_sample *sample, struct error *err);
    void *context;
};

/* Compares the peer's last WAL before a position. If it is the witness's, so is all that leads up
 * to it. A difference is ERROR_CONFLICT. It needs peer_list. */
bool peer_agrees(struct peer *peer, lsn_t end, const struct witness *witness, struct error *err);
bool peer_agrees_with_store(struct round *round, struct peer *peer,
                            const struct wal_history *history, lsn_t end, struct error *err);
/* The same, but WAL that either side lacks is no objection. */
bool peer_may_continue_store(struct round *round, struct peer *peer,
                             const struct wal_history *history, lsn_t end, struct error *err);

/* A timeline of the store's that a promotion has left. Its "old WAL" is what the store has beyond
 * the switchpoint. */
struct old_timeline {
    const struct wal_history *history; /* it has that timeline */
    uint32_t timeline;
    lsn_t switchpoint;
};

/* Whether the peer has left that timeline at the same switchpoint. */
bool peer_shares_switchpoint(struct round *round, struct peer *peer,
                             const struct old_timeline *old);

/* ---- fetch.c ---- */

/* Receives the start of the peer's file `theirs`, as this store's file `ours`. */
bool fetch_refill(struct round *round, struct client *client, struct wal_name theirs,
                  struct wal_name ours, uint64_t limit, struct refill **refill, struct error *err);
/* Says in the status what is being fetched, or with empty text that nothing is. */
void fetch_show(struct round *round, const char *text, uint64_t bytes);
/* Tells the daemon's other parts of a file that was installed. */
void fetch_count(struct round *round, const struct refill *refill);
/* Fails unless the archive's file system has this much to spare. */
bool fetch_has_room(const struct round *round, uint64_t reserve, struct error *err);

/* WAL to fetch, which the caller has shown to be of this history. */
struct fetch_order {
    const char *purpose; /* such as "older WAL" */
    const struct wal_history *history;
    lsn_t from; /* a segment's start */
    lsn_t to;
    enum {
        RUN_FORWARD,
        RUN_FORWARD_BUT_LAST, /* the last segment only checks the end of the one before */
        RUN_BACKWARD,         /* from the stored segment that begins at `to` */
    } order;
    uint64_t reserve; /* free space that it leaves */
    /* May end the run before a segment, which with those that wait would add so many bytes. That is
     * no failure. May be NULL. */
    bool (*wants)(struct round *round, const struct catalog_entry *entry, uint64_t bytes);
};

bool fetch_run(struct round *round, struct peer *peer, const struct fetch_order *run,
               struct error *err);

/* ---- The work, most urgent first. Each notes its own obstacle. ---- */

void follow_failover(struct round *round);
void repair_files(struct round *round);
void fill_primary_gap(struct round *round);
void fill_lost_ranges(struct round *round, const struct inventory *inventory);
void fill_archive_gaps(struct round *round, const struct inventory *inventory);
void dismiss_abandoned(struct round *round, const struct inventory *inventory);
