/* What the shell tells the receiver: an event, and the facts as they then stand. */
#pragma once

#include "pgproto/replication.h"
#include "receiver/plan.h"
#include "receiver/status.h"

enum event {
    /* How the last action ended. */
    EVENT_DONE,
    EVENT_NOTHING,    /* there is no message, or no such file */
    EVENT_COPY_ENDED, /* in place of a message */
    EVENT_WAKE,       /* an unfence, a push or a reload has cut a wait short */

    /* How it failed. facts.err says why. */
    EVENT_BAD_MESSAGE,
    EVENT_WAL_REMOVED, /* the server lacks a file */
    EVENT_SERVER_FAILED,
    EVENT_STORE_FAILED,

    /* Admin commands. One may replace the outcome of any action, but not before the last command
     * has been answered. */
    EVENT_FENCE,
    EVENT_RELEASE_TAIL,
    EVENT_FOLLOW,
    EVENT_RETIRE,
    EVENT_SKIP_GAP,
    EVENT_FIND_GAP, /* skip-gap's dry run */
};

static inline bool event_is_failure(enum event event)
{
    return event >= EVENT_BAD_MESSAGE && event <= EVENT_STORE_FAILED;
}

struct ring_facts {
    enum ring_phase phase;
    struct last_record last; /* durable and checked */
    lsn_t position;          /* where the next byte goes */
    uint64_t room;
    uint64_t capacity;
    struct flush_point flushed; /* as recorded */
};

struct store_facts {
    struct store_id_text id;
    struct cluster_identity cluster;
    bool retired;
    uint32_t fenced_timeline;
    char diverged[sizeof(((struct control *)NULL)->diverged)];
    lsn_t lost_from; /* the ring's lost range */
    lsn_t lost_end;  /* 0 for none */
};

struct bytes {
    char *data;
    size_t size;
};

/* The shell owns these. action.h says which action sets which, and the others keep their values. */
struct facts {
    int64_t now; /* in nanoseconds; need not advance while messages are being taken */
    struct ring_facts ring;
    struct sent_message message;
    struct {
        int64_t status_interval;
        int64_t stall_timeout;
        int64_t primary_timeout;
        lsn_t end_position; /* finish there; UINT64_MAX for never */
        bool no_loop;       /* finish instead of trying again */
    } settings;

    struct server_facts server;
    struct store_facts store;
    struct store_end end;
    struct wal_history history; /* of end.timeline */
    struct last_record last_record;
    struct bytes stored;
    struct bytes fetched;
    struct {
        lsn_t position; /* where the next byte goes */
        lsn_t archived; /* 0 until a segment is installed */
    } backlog;
    struct fence fence;
    size_t set_aside; /* files */
    lsn_t lsn;
    struct error err;
};
