/* Several daemons, asked at the same time, so that one that hangs delays no other.
 *
 *     AUTO_GROUP struct group group;
 *     group_init(&group, &call->daemons, &call->settings, timeout);
 *     group_ask(&group, EMPTY_REQUEST(STATUS, status), PMWAL__REPLY__KIND_STATUS, NULL, NULL);
 *     FOR_EACH_MEMBER (member, &group)
 *         ... member->answered ? member->reply : member->error ...
 */
#pragma once

#include "client/client.h"
#include "config/conninfo.h"

struct member {
    struct client client; /* it stays connected between rounds, and may be used alone */
    struct daemon_label label;
    bool left_out; /* the caller's: rounds pass it over, and keep its outcome */

    /* The outcome of the last round. */
    bool pending; /* only `enough` sees this set, and must then read nothing else of the member */
    bool answered;
    bool cut_short; /* it failed after enough had finished, perhaps only for that reason */
    Pmwal__Reply *reply;
    struct error error; /* unless it answered */
};

struct group {
    size_t count;
    int64_t grace; /* the caller's: how long the rest get, once enough have finished */
    struct member members[DAEMONS_MAX];
};

#define AUTO_GROUP CLEANUP(group_close)
#define FOR_EACH_MEMBER(member, group)                                                             \
    for (__typeof__ (&(group)->members[0])(member) = (group)->members;                             \
         (member) < (group)->members + (group)->count; (member)++)

/* The timeout is each client's. The list's strings and the settings must outlive the group. */
void group_init(struct group *group, const struct daemon_list *daemons,
                const struct settings *settings, int64_t timeout);
void group_close(struct group *group);

/* Called in the caller's thread whenever a member has finished. Once it is true and the grace is
 * over, the requests that are still under way fail as ERROR_UNREACHABLE. They may or may not have
 * been carried out. */
typedef bool group_enough(const struct group *group, void *context);
/* Runs in a thread of its own, and may change only that member. */
typedef bool group_task(struct member *member, void *context, struct error *err);

/* One round: the task for every member. `enough` may be NULL, to wait for all. */
void group_run(struct group *group, group_task *task, group_enough *enough, void *context);
/* A round of one request, whose reply must be of this kind: KIND__NOT_SET if it has none. */
void group_ask(struct group *group, const Pmwal__Request *request, Pmwal__Reply__KindCase kind,
               group_enough *enough, void *context);

/* After a round that asked for the status. NULL if the daemon did not answer. */
const Pmwal__Status *member_status(const struct member *member);
