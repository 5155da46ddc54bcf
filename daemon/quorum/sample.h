/* Reads from a daemon what is needed to compare its history with another's.
 *
 * A timeline's number and a position do not name one history: two promotions may choose the same
 * number, and a server may have been rolled back. So the last WAL before a position is compared
 * too. It has commit times, transaction IDs and checksums, and stands for all that came before. */
#pragma once

#include "client/client.h"
#include "wal/check.h"
#include "wal/history.h"
#include "wal/name.h"

#define WAL_SAMPLE_MAX (64 * KIB)

/* Bytes of one segment. */
struct wal_sample {
    lsn_t lsn;
    size_t size;
    char bytes[WAL_SAMPLE_MAX];
};

/* A daemon's WAL along one timeline. */
struct remote_wal {
    struct client *client;
    struct cluster_identity cluster; /* only the segment size is set */
    struct wal_history history;
};

/* Fails if the daemon would not give this client any WAL. It fetches none. */
bool remote_wal_may_read(struct client *client, struct error *err);
/* Fetches the timeline's history, which remote_wal_close frees. Without a sound history file, that
 * is the timeline alone. */
bool remote_wal_open(struct client *client, uint32_t segment_size, uint32_t timeline,
                     struct remote_wal *wal, struct error *err);
void remote_wal_close(struct remote_wal *wal);
/* The segment that holds this position. */
struct wal_name remote_wal_name(const struct remote_wal *wal, lsn_t lsn);
/* Fills in the bytes that the sample's lsn and size name. */
bool remote_wal_read(const struct remote_wal *wal, struct wal_sample *sample, struct error *err);
/* The same for any part of one segment, which goes to the callback in order. */
typedef bool wal_sink(void *context, const void *data, size_t size, struct error *err);
bool remote_wal_copy(const struct remote_wal *wal, lsn_t from, lsn_t to, wal_sink *sink,
                     void *context, struct error *err);
/* A checker for the WAL that follows the end of a record. */
bool remote_wal_checker(const struct remote_wal *wal, lsn_t after, struct wal_checker *checker,
                        struct error *err);
/* Whether a whole record lies between the end of another and a position. */
bool remote_wal_has_record(const struct remote_wal *wal, lsn_t after, lsn_t end, bool *has,
                           struct error *err);
/* The last WAL before a position, without the padding of a switch. */
bool remote_wal_last(const struct remote_wal *wal, lsn_t end, struct wal_sample *sample,
                     struct error *err);
/* Whether it has the bytes of another's sample. */
bool remote_wal_matches(const struct remote_wal *wal, const struct wal_sample *sample,
                        bool *matches, struct error *err);
