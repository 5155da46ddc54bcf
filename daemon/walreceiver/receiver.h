/* The receiver: the thread that follows the primary, and the only writer of the ring.
 * Any other thread may call these. It reports its troubles under TOPIC_STREAM. */
#pragma once

#include "base/problems.h"
#include "config/live.h"
#include "pgproto/replication.h"
#include "receiver/status.h"
#include "walreceiver/connection.h"

/* Bucket i counts times of at most 2^i microseconds that fit no earlier one; the last, the rest. */
#define LATENCY_BUCKETS 24
struct latencies {
    uint64_t buckets[LATENCY_BUCKETS];
    uint64_t total_ns;
};

/* The last commit path that a primary has sent on this connection. */
struct direct_commit {
    const char *mode; /* NULL if there is none */
    const char *sender;
    char reason[PATH_REASON_SIZE];
};

struct receiver_status {
    enum receiver_state state;
    char server[320];       /* host and port, while connected */
    bool from_standby;      /* the server that it streams from, or last did, is in recovery */
    uint32_t live_timeline; /* that of the primary, while it streams; else 0 */
    uint32_t met_timeline;  /* the same, but set before foreign timelines are set aside */
    lsn_t primary_lsn;      /* the end of the server's WAL, as it last said */
    lsn_t received_lsn;
    lsn_t acked_lsn;
    uint64_t received_bytes;
    uint64_t acks;
    uint64_t connections;
    uint64_t errors;
    uint64_t tails_taken_back;
    struct direct_commit direct;
    struct latencies persist; /* the barrier */
    struct latencies ack;     /* from reading a batch to sending its reply */
};

/* The server that the receiver streams from. All is zero while there is none. */
struct receiver_source {
    char server[320];
    size_t host;                 /* its place in primary_conninfo's list */
    uint32_t timeline;           /* 0 if it is a standby */
    char name[SETTING_NAME_MAX]; /* the application_name by which it knows this stream */
};

struct receiver_options {
    struct conninfo_overrides overrides; /* the strings must outlive the receiver */
    lsn_t end_position;                  /* -E: exit 0 there; 0 for none */
    bool no_loop;                        /* -n: exit 1 instead of reconnecting */
};

/* What it works on, and whom it tells. The callbacks run on the ack thread and must never wait. */
struct receiver_env {
    struct store *store;
    struct problems *problems;
    struct live_settings *settings;

    void *context;
    void (*wal_arrived)(void *context);   /* when standbys may have more; never before the reply */
    void (*file_archived)(void *context); /* by the receiver itself, not by the drainer */
    void (*set_source)(void *context, const struct receiver_source *source);
    void (*wake_drainer)(void *context);
    bool (*drainer_is_busy)(void *context);
    void (*exit)(void *context, int code); /* asks for the daemon to stop */
};

struct receiver;

bool receiver_start(const struct receiver_env *env, const struct receiver_options *options,
                    struct receiver **receiver, struct error *err);
/* Disconnects, records the ring's end, and frees the receiver. */
void receiver_stop(struct receiver **receiver);
void receiver_status(struct receiver *receiver, struct receiver_status *status);
/* A number that changes whenever the thread makes progress, or 0 while it waits for the server or
 * for its next try. */
uint64_t receiver_heartbeat(struct receiver *receiver);
/* Has it read the settings again and, if it is waiting to reconnect, try now. A change of
 * primary_conninfo, slot or application_name takes effect with the next connection. */
void receiver_wake(struct receiver *receiver);
/* Relays this to the primary, now and on every later connection. */
void receiver_set_feedback(struct receiver *receiver, struct feedback feedback);

/* The admin commands. Each ends the connection first, so that no further acknowledgement leaves,
 * and returns once the thread has carried it out. Callers take turns. */

bool receiver_fence(struct receiver *receiver, struct fence *fence, struct error *err);
/* Lets standbys have a fenced timeline's unflushed tail, up to here. */
bool receiver_release_tail(struct receiver *receiver, uint32_t timeline, lsn_t lsn,
                           struct error *err);
/* Has it connect again at once, with the settings as they are now, and from then on prefer the host
 * at this index. That may still be a standby. */
bool receiver_follow(struct receiver *receiver, size_t host, struct error *err);
/* Says which missing WAL blocks the receiver and, unless dry_run is set, gives it up.
 * ERROR_ABSENT if there is none. */
bool receiver_skip_gap(struct receiver *receiver, bool dry_run, struct receiver_gap *gap,
                       struct error *err);
/* Closes the store, and drops the slot if the primary of this cluster can be reached. If it cannot,
 * that is no failure: dropped is false, and err says why. */
bool receiver_retire(struct receiver *receiver, bool *dropped, struct error *err);
