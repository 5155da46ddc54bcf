/* What the steps of a failover share. */
#pragma once

#include "cli/failover/failover.h"
#include "cli/failover/standby.h"
#include "quorum/agreement.h"
#include "quorum/promise.h"

#define PROMISED_HINT                                                                              \
    "Finish that failover, by running promote for its standby. If none is under way, and no "      \
    "server or daemon has its new timeline, call it off with \"pmwal unfence\"."

struct failover {
    struct agreement agreement; /* first, so that a pointer to either serves for both */
    const struct failover_options *options;
    struct standby standby;
    char *standby_rule;
    char *standby_name;
    char *host; /* at which the daemons reach the standby */
    char *port;

    uint32_t timeline; /* the one that is fenced */
    uint64_t attempt;
    bool asked[DAEMONS_MAX]; /* for a promise, so it may have made one */
    bool promised[DAEMONS_MAX];

    struct holding stale[DAEMONS_MAX]; /* as it was when the standby showed its tail to be stale */
    bool compared;                     /* the standby's WAL, with the source's */
    const struct holder *supplier;     /* the daemon that the standby is pointed at, or NULL */
    size_t slot_count;
    char slots[2 * DAEMONS_MAX][QUORUM_NAME_SIZE]; /* those that this run has created */
};

static inline const struct holding *final_position(const struct failover *failover)
{
    return failover->agreement.source->holding;
}

/* Sleeps between two looks, the longer the more time has passed. Fails after SIGINT or SIGTERM. */
bool failover_pause(int64_t began, struct error *err);

/* check.c */
bool failover_check(struct failover *failover, struct error *err);
/* The same again, once the fence has given the final positions. */
bool failover_recheck(struct failover *failover, bool moved, struct error *err);
/* Fails if the standby would not leave the timeline that was fenced. */
bool failover_check_timeline(const struct failover *failover, struct error *err);
/* The likeliest synchronous_standby_names of the old primary. Empty if none is known. */
const char *failover_rule(const struct failover *failover);
/* The timeline that the standby is leaving, or has left. */
uint32_t failover_timeline(const struct failover *failover);

/* fence.c */
bool failover_fence(struct failover *failover, struct error *err);
/* May run in a member's thread. */
bool failover_ask_promise(struct failover *failover, struct member *member, struct error *err);
void failover_withdraw(struct failover *failover);

/* slots.c */
bool failover_create_slots(struct failover *failover, struct error *err);
void failover_drop_slots(struct failover *failover);
bool failover_warn_of_logical_slots(struct failover *failover, struct error *err);

/* catch_up.c: waits until the standby has replayed all that the source holds, or of an unflushed
 * tail as much as it has itself. It may leave the standby pointed at a daemon, until
 * standby_restore_source. */
bool failover_catch_up(struct failover *failover, struct error *err);
/* Cuts the standby off from every server but the daemons. If it has another source, it gets a
 * moment to receive the tail from there, and is then pointed at the agreement's source. That has
 * taken effect when failover_catch_up next returns. */
bool failover_detach(struct failover *failover, bool *was_detached, struct error *err);
/* Whether it has replayed all, the tail included. */
bool failover_has_replayed(const struct failover *failover);

/* compare.c: fails if the server has other WAL than the source, as far as both have got. */
bool failover_compare(struct failover *failover, bool final, struct error *err);
/* If the server shows the daemon's tail to be stale, cuts that off its holding and returns true. */
bool failover_drop_stale_tail(struct failover *failover, struct holder *holder);

/* follow.c */
bool failover_follow(struct failover *failover, struct error *err);
