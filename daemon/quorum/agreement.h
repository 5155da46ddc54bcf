/* Finds, among several daemons, one that has every acknowledged commit. lib/quorum decides; this
 * asks the daemons for the facts, and says why if they do not suffice.
 *
 *     AUTO_AGREEMENT struct agreement agreement = {.rule = option_value(call, "quorum")};
 *     agreement_init(&agreement, &call->daemons, &call->settings, timeout);
 *     if (agreement_reach(&agreement, NULL, err))
 *         ... agreement.source ...
 */
#pragma once

#include "client/group.h"
#include "quorum/sample.h"
#include "quorum/source.h"

struct holder {
    struct member *member;
    struct holding *holding;
    char label[96];
    Pmwal__Reply *reply;         /* holds the status */
    const Pmwal__Status *status; /* NULL if the daemon did not answer */
    struct error reason;         /* why it does not count */
    struct remote_wal wal;       /* open for each that counts, after agreement_compare */
    struct wal_sample *last;     /* its last WAL, if there are several daemons */
};

struct agreement {
    /* The caller's. Each may be NULL. */
    const char *rule;      /* synchronous_standby_names, in place of all that is known of it */
    const char *also_rule; /* one more that must hold, beside those that the daemons have seen */
    const char *candidate; /* the name of a standby whose own WAL is accounted for */
    lsn_t candidate_end;   /* up to here its WAL stands in for stale tails; 0 if there are none */

    struct group group;
    struct holder holders[DAEMONS_MAX];
    struct holding holdings[DAEMONS_MAX];

    bool patient; /* the first to answer did not suffice, so rounds wait for all */
    struct holder *source;
    uint32_t backers; /* the daemons that it contains, itself included */
    /* Enough backers were there before the source's timeline began, and left no WAL behind. */
    bool nothing_abandoned;
};

#define AUTO_AGREEMENT CLEANUP(agreement_close)
#define FOR_EACH_HOLDER(holder, agreement)                                                         \
    for (__typeof__ (&(agreement)->holders[0])(holder) = (agreement)->holders;                     \
         (holder) < (agreement)->holders + (agreement)->group.count; (holder)++)

/* The timeout is for each request. */
void agreement_init(struct agreement *agreement, const struct daemon_list *daemons,
                    const struct settings *settings, int64_t timeout);
void agreement_close(struct agreement *agreement);

/* Sees the daemons' statuses, and may leave some out. */
typedef bool agreement_screen(struct agreement *agreement, struct error *err);
/* Asks for each status, screens, and takes the two steps below. A daemon that hangs delays it only
 * if the rest are too few. The screen may be NULL. */
bool agreement_reach(struct agreement *agreement, agreement_screen *screen, struct error *err);
/* If a daemon was not waited for, has later rounds wait for all, and returns true. */
bool agreement_be_patient(struct agreement *agreement);
/* Compares the WAL of those that count, up to their holdings' ends. */
void agreement_compare(struct agreement *agreement);
/* Chooses the source, and fails unless it is sure to have every acknowledged commit. The failure is
 * ERROR_UNREACHABLE if a daemon did not answer, and else ERROR_CONFLICT. */
bool agreement_choose(struct agreement *agreement, struct error *err);

/* Whether a daemon's end covers all that its store has acknowledged. */
bool daemon_knows_end(const Pmwal__Status *status, struct error *why);
/* Whether a daemon alone has every acknowledged commit, as far as it knows the primary's rule. */
bool daemon_suffices(const Pmwal__Status *status, struct error *why);
/* Whether these daemons, as bits, would be enough if their WAL agreed. */
bool agreement_would_do(const struct agreement *agreement, uint32_t daemons);
/* A group_enough, for a round whose context is the agreement or begins with it. */
bool agreement_has_enough(const struct group *group, void *agreement);
/* The daemon no longer counts, and rounds pass it over. */
void holder_leave_out(struct holder *holder, const struct error *reason);
bool holder_backs_source(const struct agreement *agreement, const struct holder *holder);
/* Whether it backs the source only with the WAL before its tail. */
bool holder_has_stale_tail(const struct agreement *agreement, const struct holder *holder);
void holder_say_stale(const struct holder *holder);
/* How much of a backer's WAL is known to be the source's. */
lsn_t holder_agreed_end(const struct agreement *agreement, const struct holder *holder);
struct holder *holder_of(struct agreement *agreement, const struct member *member);
/* The newest timeline that the daemon has met. */
uint32_t holder_newest_timeline(const struct holder *holder);
/* Moves its holding to the final position. agreement_compare must follow if that has changed. */
void holder_take_fence(struct holder *holder, const Pmwal__Fence *fence);
/* Whether its WAL is known not to be in the source's history. */
bool holder_has_other_history(const struct agreement *agreement, const struct holder *holder);
/* Why it does not back the source; empty if it does. */
const char *holder_standing(const struct agreement *agreement, const struct holder *holder);
/* Appends each daemon's timeline and position to the message, and why it does not count. False. */
bool with_holders(const struct agreement *agreement, struct error *err);
