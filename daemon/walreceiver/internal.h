/* What the files of daemon/receive share. */
#pragma once

#include <stdatomic.h>

#include "walreceiver/copy_reader.h"
#include "walreceiver/identify.h"
#include "walreceiver/receiver.h"

struct receiver {
    struct receiver_env env;
    struct receiver_options options;
    pthread_t thread;
    int interrupt_fd;      /* readable while a pause or a stop is waiting */
    int wake_fd;           /* readable when there is news */
    atomic_bool attention; /* either of those, for a loop that does not sleep */

    /* The thread's own. */
    struct settings settings;
    struct connection conn;
    struct feedback relayed;
    bool backlog_failed; /* the last try came to nothing, so the ring has the next */
    bool met_gap;        /* since it last streamed */

    /* Only the thread writes the numbers in it, with COUNT and PUBLISH; the rest is under mutex. */
    struct receiver_status status;

    pthread_mutex_t turn; /* held from a pause to its resume */
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool pausing;
    bool paused;
    bool stopping;
    struct feedback feedback;
};

#define PUBLISH(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELAXED)
#define COUNT(field, amount) PUBLISH(field, (field) + (amount))

/* Where -E ends the stream. */
static inline lsn_t receiver_goal(const struct receiver *receiver)
{
    return receiver->options.end_position ? receiver->options.end_position : UINT64_MAX;
}

#define UNLINKED_HINT "Its WAL does not link to the last stored record, so it may have diverged."

/* Why the receiver is not streaming. */
struct setback {
    enum receiver_state state;
    struct error err;
};

static inline bool set_back(struct setback *setback, enum receiver_state state)
{
    setback->state = state;
    return false;
}

/* What joining has found out about a server. */
struct stream_start {
    struct server_facts server;
    uint32_t timeline;
    lsn_t timeline_end; /* where the server's history leaves it, or UINT64_MAX */
    bool matched;       /* the server repeated the store's last bytes */
    bool unchecked;     /* the store has such bytes, but they could not be compared */
    bool announced;     /* the state is already "streaming" */
    lsn_t lost_end;
    struct feed feed; /* of a COPY that the stream takes over, if it has a link */
};

/* receiver.c */
void receiver_enter_streaming(struct receiver *receiver, const struct stream_start *start);
/* Fails, saying so. */
bool receiver_ring_is_full(struct setback *setback);
/* Takes in news. False if the stream must end for a pause or a stop. */
bool receiver_attend(struct receiver *receiver, struct feedback *feedback);

/* join.c: checks the server against the store, and readies the ring. */
bool join_server(struct receiver *receiver, struct stream_start *start, struct setback *setback);
/* Starts a COPY through the slot, which it creates if that is missing or invalidated. */
bool join_start_copy(struct receiver *receiver, uint32_t timeline, lsn_t lsn, struct error *err);
/* Makes the plan, and refuses a server that the store must not follow. */
bool join_plan(struct store *store, struct connection *conn, const struct server_facts *server,
               struct store_end *end, struct plan *plan, struct setback *setback);
/* Fails, saying that the server is refused for the setback's error. */
bool join_refuse(const struct connection *conn, struct setback *setback);

/* histories.c */
bool join_histories(struct store *store, struct connection *conn, const struct server_facts *server,
                    struct setback *setback);

/* detour.c: after the server has missed a file, stores what it has before the timeline's fork. */
bool detour_to_fork(struct receiver *receiver, const struct stream_start *start, struct error *err);

/* backlog.c: fetches the bulk of a backlog that is larger than the ring, if there is one. */
bool take_backlog(struct receiver *receiver, struct stream_start *start, struct setback *setback);

/* stream.c: true if the timeline ended, or the position of -E was reached. */
bool stream_run(struct receiver *receiver, struct stream_start *start, struct setback *setback);
