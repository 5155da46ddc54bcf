/* The simulator's shell round the real receiver. Actions on the store run the daemon's own code,
 * the simulated primary answers the others, and each reply is entered in the ledger. */
#pragma once

#include "receiver/step.h"
#include "store/backlog.h"

struct shell {
    struct receiver_fsm fsm;
    struct facts facts;
    struct backlog backlog;
    lsn_t sent;
    uint64_t offered;                /* the size of the next message, or 0 */
    bool keepalive;                  /* comes next, if no WAL is offered */
    const struct timeline *impostor; /* answers in place of the primary, unless NULL */
    bool small_ring; /* understate its capacity, so that a short backlog bypasses it */
};

extern struct shell shell;

/* For a process that starts, or has ended. */
void shell_reset(void);
/* Lets the receiver work until it waits for WAL. False, with story.err set, if it blocks. */
bool shell_run(void);
/* The receiver is left disconnected. */
bool shell_command(enum event command);
/* Ends a wait after this long, perhaps with WAL. The message says that more is on its way. */
bool shell_wake(int64_t elapsed, uint64_t size);
/* What is left of the timeline that is being streamed. */
uint64_t shell_unsent(void);
