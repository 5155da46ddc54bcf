/* What a store has promised so far, and the check that it keeps its word. */
#pragma once

#include "crash/primary.h"
#include "store/store.h"

/* The timeline of a promoted clone that pushes its history file. */
#define FOREIGN_TIMELINE 50

#define BACKUP_LABEL "START WAL LOCATION: 0/28\n"

enum presence {
    MAYBE,
    PRESENT,
    ABSENT,
};

/* A timeline as it was before the primary crashed. The store may hold its end as a tail. */
struct stale {
    struct timeline timeline;
    lsn_t kept;     /* by the primary; 0 if the store cannot have any other WAL */
    bool abandoned; /* it has become final, on a timeline that the store is leaving */
    lsn_t cut_from; /* acknowledged WAL that was taken back, and must not be gone */
    lsn_t cut_to;
};

struct ledger {
    const struct primary *primary;
    uint32_t length[TIMELINES_MAX + 1]
                   [SEGMENTS_MAX]; /* of each segment, the bytes that are promised */
    bool history[TIMELINES_MAX + 1];
    enum presence foreign;
    struct wal_name label; /* the last backup history file, if any */
    struct path pruned;    /* the last file that retention said was gone */
    size_t set_aside;      /* files */
    bool created;          /* the store has been opened once */
    uint32_t control_word; /* a field of the control file that only rises */
    bool retired;

    uint32_t acked_timeline;
    lsn_t acked;
    lsn_t whole_from; /* the store may have gaps before this */
    lsn_t damaged;    /* the test has ruined WAL before this, and it was not yet sent again */

    struct stale stale[TIMELINES_MAX + 1];
    lsn_t final[TIMELINES_MAX + 1];   /* the store has let others have the WAL before this */
    bool released[TIMELINES_MAX + 1]; /* unflushed WAL may have become final */
};

/* The stream of this timeline has been acknowledged up to here. */
void ledger_acknowledge(struct ledger *ledger, uint32_t timeline, lsn_t end);
/* The part of this position's segment that comes before it is promised. */
void ledger_promise(struct ledger *ledger, uint32_t timeline, lsn_t end);
void ledger_promise_history(struct ledger *ledger, uint32_t timeline);
uint32_t ledger_length(const struct ledger *ledger, uint32_t timeline, lsn_t lsn);
void ledger_forget_before(struct ledger *ledger, lsn_t lsn);

/* Asks for every file. All that is promised must come back, and whatever comes back must be true.
 * A request may fail if a fault strikes it, but not by saying that there is no such WAL. */
void ledger_check(const struct ledger *ledger, struct store *store);
/* Checks a store through a read-only open, and then again after recovery. */
void ledger_check_reopened(const struct ledger *ledger, struct store_options options, bool recover);
/* A request may fail with this. */
bool ledger_excuses(const struct ledger *ledger, const struct error *err);

/* tails.c */
/* The primary is about to start again with the WAL before this position. */
void ledger_note_crash(struct ledger *ledger, lsn_t kept);
/* The receiver is about to ask for this. It is a violation if that would lose a commit. */
void ledger_allow_take_back(struct ledger *ledger, uint32_t timeline, lsn_t lsn, lsn_t lost_end);
/* No unflushed WAL is final, no final WAL is a tail again, and what was cut is set aside. */
void ledger_check_tail(const struct ledger *ledger, struct store *store,
                       const struct store_status *status);
void ledger_free(struct ledger *ledger);

/* Says what went wrong, and how to replay it, and ends the program. */
_Noreturn void violation(const char *format, ...) PRINTF_LIKE(1);
