/* The receiver's decisions, as a function of its state and an event. It does no I/O, reads no clock
 * and allocates nothing. A shell carries out one action at a time, and says how it ended:
 *
 *     for (enum event event = EVENT_DONE;;)
 *         event = perform(receiver_step(&fsm, event, &facts), &facts);
 *
 * The daemon has one shell, and the power-cut simulator another. docs/receiver.md draws the states.
 */
#pragma once

#include "receiver/action.h"
#include "receiver/event.h"

enum fsm_state {
    STATE_CONNECT,   /* make sure that the store can take WAL, and connect */
    STATE_IDENTIFY,  /* compare cluster and timeline history, and plan where to resume */
    STATE_TAKE_BACK, /* compare the unflushed tail with a later run's WAL, and cut it back */
    STATE_VERIFY,    /* compare the last stored WAL with the server's */
    STATE_PREPARE,   /* the slot, the history files and the ring */
    STATE_CATCH_UP,  /* receive a large backlog into the archive */
    STATE_STREAM,    /* receive into the ring */
    STATE_FILL_GAP,  /* look elsewhere for WAL that the server has removed */
    STATE_BLOCKED,   /* disconnect, say why, and wait to try again */
    STATE_PAUSED,    /* carry out an admin command */
    STATE_FINISHED,  /* the daemon is about to exit */
    STATE_COUNT,
};

/* What a handshake has established. Each timeline has a handshake of its own. */
struct handshake {
    struct plan plan;
    lsn_t timeline_end; /* where the server's history leaves the plan's timeline, or UINT64_MAX */
    lsn_t first_end;    /* the ring's end when the handshake was over */
    bool matched;       /* the server repeated the store's last bytes */
    bool unchecked;     /* the store has such bytes, but they could not be compared */
    bool announced;
    bool fetched_to_switchpoint;
    lsn_t compared; /* how far the tail has been compared */
    lsn_t padding;  /* where the WAL of that segment ends */
};

/* One COPY. While it goes to the ring, acknowledged <= durable <= committed <= received. */
struct copy {
    lsn_t received;  /* given to the ring or the backlog */
    lsn_t committed; /* received, at the last barrier or the backlog's last whole segment */
    lsn_t published; /* committed, when the daemon was last told */
    lsn_t durable;   /* the ring's end, at the last barrier */
    lsn_t flushed;   /* by the server, as it last said; UINT64_MAX if it sends nothing else */
    lsn_t kept_from; /* in the last reply */
    struct sent_message held; /* what is left of the last message */
    bool ended;
    bool readable;    /* there may be another message */
    bool more_coming; /* the server has said so */
    bool ack_due;
    bool only_flushed; /* the last message brought no WAL */
    bool reply_wanted;
    bool pinged;

    int64_t batch_began;
    int64_t polled_at;
    int64_t heard_at;
    int64_t grew_at;
    int64_t replied_at;
    int64_t recorded_at;
    int64_t repeat_after;
};

/* Zeros are its first state. A shell may read it, but only receiver_step changes it. */
struct receiver_fsm {
    enum fsm_state state;
    struct action action; /* the last one asked for */
    const struct facts *facts;
    struct copy copy;
    struct handshake handshake;

    enum receiver_state shown;
    enum receiver_state reason; /* for being blocked */
    int64_t retry_delay;
    int64_t followed_at;    /* when it was last told of a new primary; 0 for never */
    bool met_gap;           /* since it last streamed */
    bool first_wal_missing; /* since then, an empty store has asked in vain for its first WAL */
    bool backlog_failed;    /* the last one archived nothing, so the next goes through the ring */
    bool exiting;

    enum event command; /* the one to answer, or EVENT_DONE */
    struct receiver_gap gap;
    struct error err;
};

/* The action lives in the fsm, until the next step. */
const struct action *receiver_step(struct receiver_fsm *fsm, enum event event,
                                   const struct facts *facts);
/* Whether it is giving the connection up because of what the server is, not for a passing fault. */
bool fsm_turns_server_down(const struct receiver_fsm *fsm);
/* Where the backlog ends: how far this timeline's WAL is known to go, or is wanted. */
lsn_t backlog_target(const struct receiver_fsm *fsm);
