/* One round brings the remote up to the store, or a batch nearer:
 *
 * 1. gather   stage what the ledger lacks, oldest first, and enter it
 * 2. expire   take out of the ledger what retention no longer keeps
 * 3. publish  send the objects, and then the head. Until then the remote is as it was. */
#pragma once

#include "offsite/ledger.h"
#include "offsite/stage.h"

struct round {
    struct store *store;
    const struct settings *settings;
    const struct remote *remote;
    struct ledger *ledger;
    uint64_t batch_bytes;

    struct stage stage;
    time_t began;
    struct store_wal_end end;
    struct store_contents contents;

    /* Set by gathering. */
    bool more;            /* the batch was full */
    int64_t reached_time; /* with that, when its last file was archived */
    lsn_t unsent;         /* the first segment that the store must keep, or UINT64_MAX */
    struct error skipped; /* why something was left out; else its message is empty */
};

#define AUTO_ROUND CLEANUP(round_free)

static inline const struct cluster_identity *round_cluster(const struct round *round)
{
    return &round->contents.control.owner.cluster;
}

/* Takes a snapshot of the store. The caller has set the fields up to batch_bytes. */
bool round_begin(struct round *round, struct error *err);
void round_free(struct round *round);
/* Has the ledger follow a store that has changed its history. ERROR_CONFLICT for an old copy of the
 * store. Gathering begins with this. */
bool round_follow_store(struct round *round, struct error *err);
/* ERROR_CONFLICT if the copy goes further on the store's timeline than the store does. */
bool check_store_reaches_copy(const struct round *round, struct error *err);
bool round_gather(struct round *round, struct error *err);
/* Writes one copy of the head, if anything has changed. Adds the bytes that it sends. */
bool round_publish(struct round *round, uint64_t *sent, struct error *err);
/* Writes another copy, if one is due. */
bool round_repeat_head(struct round *round, uint64_t *sent, struct error *err);

/* ---- room.c ---- */

/* For a round that has found the remote full. It reloads the ledger, which the caller must free. */
bool round_make_room(struct round *round, const Pmwal__OffsiteHead *remembered, struct error *err);

/* ---- pieces.c ---- */

/* Adds a piece to an unfinished segment, up to this length. With the entry of its finished file,
 * the piece completes it. A failure leaves the ledger as it was. */
bool round_add_piece(struct round *round, struct wal_name segment, uint64_t length,
                     const struct catalog_entry *finished, struct error *err);
/* Whether a finished segment is better completed than sent anew. */
bool is_worth_completing(const Pmwal__OffsiteFile *partial, const struct catalog_entry *finished);
struct path wal_object_name(struct wal_name name, uint64_t offset, uint64_t digest,
                            enum codec codec);

/* ---- expiry.c ---- */

struct expiry {
    struct short_text next;   /* the backup to send next; empty if none can be */
    uint32_t waiting;         /* how many the remote should have, and lacks */
    lsn_t new_from;           /* backups that start from here on have not been seen */
    lsn_t unsent_from;        /* backups that start from here on must not expire in the store */
    struct short_text oldest; /* of all that are kept, once retention has begun; else empty */
    int64_t oldest_time;      /* of this store's own, if they meet the rules; else 0 */
};

bool round_expire(struct round *round, struct expiry *expiry, struct error *err);
