/* What the receiver asks its shell to do. "->" names the facts that the shell then sets. Every
 * action on the store, and every wait, also sets facts.ring. */
#pragma once

#include "wal/position.h"

enum action_type {
    ACTION_NONE, /* a state has just been entered; never asked of the shell */

    /* On the store. They end in EVENT_DONE or EVENT_STORE_FAILED, unless noted. */
    ACTION_READ_STATUS,      /* -> store */
    ACTION_READ_END,         /* -> end */
    ACTION_READ_HISTORY,     /* of timeline -> history */
    ACTION_READ_LAST_RECORD, /* of timeline, before the segment at lsn -> last_record */
    ACTION_READ_WAL,         /* size bytes from lsn, along facts.history -> stored */
    ACTION_FIND_HISTORY,     /* of timeline; EVENT_NOTHING if the store lacks it */
    ACTION_PUT_HISTORY,      /* of timeline, from data */
    ACTION_FILL_HISTORY,     /* the same for a stand-in, unless the store has a file */
    ACTION_REPAIR_HISTORY,   /* the same for a damaged file -> history */
    ACTION_LEND_HISTORY,     /* of timeline, in place of the server's -> server */
    ACTION_RECORD_DIVERGED,  /* data is the evidence */
    ACTION_CLEAR_DIVERGED,
    ACTION_RECORD_ABANDONED,  /* timeline, from lsn to end */
    ACTION_SET_ASIDE_FOREIGN, /* the timelines after timeline -> set_aside */
    ACTION_FIND_PADDING,      /* of a switch, in the segment at lsn -> lsn, or the segment's end */
    ACTION_TAKE_BACK,         /* the tail from lsn on, with a lost range up to end */
    ACTION_RELEASE_TAIL,      /* up to lsn */
    ACTION_RECOVER_RING,
    ACTION_ATTACH,         /* to facts.server */
    ACTION_PLACE_RING,     /* at timeline and lsn, with a lost range up to end */
    ACTION_BEGIN_RUN,      /* the server's, which has flushed up to lsn */
    ACTION_APPEND,         /* data, to the ring */
    ACTION_COMMIT,         /* the barrier; the server has flushed up to lsn */
    ACTION_RECORD_END,     /* and that the server has flushed up to lsn */
    ACTION_BEGIN_BACKLOG,  /* this and the next four -> backlog */
    ACTION_ADD_TO_BACKLOG, /* data */
    ACTION_MOVE_RING,      /* past what the backlog has archived */
    ACTION_HAND_OVER,      /* end the backlog; the ring goes on after its last segment */
    ACTION_END_BACKLOG,    /* end it; the ring goes on after what is archived */
    ACTION_SKIP_ARCHIVED,  /* move the ring past pushed segments; EVENT_NOTHING if none */
    ACTION_SKIP_GAP,       /* to timeline and lsn; with timeline 0, only the lost range */
    ACTION_FENCE,          /* -> fence */
    ACTION_RELEASE_FENCED, /* the tail that facts.fence names */
    ACTION_RETIRE,

    /* On the server. They end in EVENT_DONE, EVENT_WAL_REMOVED or EVENT_SERVER_FAILED. A
     * receive may also end in EVENT_NOTHING, EVENT_COPY_ENDED or EVENT_BAD_MESSAGE. */
    ACTION_CONNECT,           /* in place of any connection; with latest, to the newest timeline */
    ACTION_IDENTIFY,          /* -> server */
    ACTION_FETCH_HISTORY,     /* of timeline -> fetched */
    ACTION_FETCH_WAL,         /* size bytes of timeline from lsn -> fetched */
    ACTION_FETCH_NEXT_HEADER, /* the same, for the bytes after the store's end */
    ACTION_FETCH_SEGMENT,     /* of timeline at lsn, and push it; may be EVENT_STORE_FAILED */
    ACTION_PREPARE_SLOT,      /* -> lsn, from which the slot keeps WAL */
    ACTION_FIND_OLDEST,       /* -> lsn, of the server's oldest segment */
    ACTION_FIND_HOLE,         /* -> lsn, the end of the first missing segments from lsn on, or 0 */
    ACTION_START_COPY,        /* of timeline from lsn, through the slot; direct if there is a run */
    ACTION_RECEIVE,        /* without waiting -> message, valid until the next one is asked for */
    ACTION_REPLY,          /* report lsn as flushed, and keep_from; with ping, ask for an answer */
    ACTION_REPORT_WRITTEN, /* up to lsn, with no flush position */
    ACTION_WAIT,           /* until a time or, with for_input, a message; may be EVENT_WAKE */
    ACTION_FINISH_COPY,    /* that the server has ended */
    ACTION_CANCEL_COPY,
    ACTION_DISCONNECT, /* if connected; also end a backlog, and record the ring's end */

    /* On the rest of the daemon. */
    ACTION_PUBLISH,  /* WAL from lsn to end is stored */
    ACTION_ANNOUNCE, /* that it streams */
    ACTION_REPORT,   /* fsm.err, as why it is blocked */
    ACTION_ANSWER,   /* the admin command, with success or fsm.err */
    ACTION_SLEEP,    /* until a time, or EVENT_WAKE */
    ACTION_EXIT,     /* with success, drain the ring first */
};

static inline bool action_is_on_store(enum action_type type)
{
    return type < ACTION_CONNECT;
}

struct action {
    enum action_type type;
    uint32_t timeline;
    lsn_t lsn;
    union {
        lsn_t end;
        lsn_t keep_from;
        int64_t until; /* on the clock of facts.now */
    };
    const char *data;
    size_t size;
    union {
        bool latest;
        bool ping;
        bool for_input;
        bool success;
    };
};
