/* The daemons of a command as one quorum, for `status` and `check`: who streams, under which rule,
 * and how many more may fail. */
#pragma once

#include "cli/command.h"
#include "client/group.h"
#include "quorum/rule.h"

#define OVERVIEW_TIMEOUT (3 * NS_PER_S) /* for a request to one daemon among several */

struct overview {
    struct group group;
    /* The daemon that knows most of the primary. NULL if none answers. */
    const struct member *reference;

    char rule_text[SETTING_TEXT_MAX]; /* empty if it is unknown */
    struct quorum rule;
    size_t streaming; /* the rule's standbys that are known to stream from the primary */
};

#define AUTO_OVERVIEW CLEANUP(overview_close)

/* Asks every daemon for its status. */
void overview_take(struct overview *overview, const struct invocation *call);
void overview_close(struct overview *overview);
/* Counts the daemons again, under this synchronous_standby_names. */
void overview_set_rule(struct overview *overview, const char *text);

/* The daemon's application_name, or failing that its address. */
const char *member_name(const struct member *member);
/* The path that the primary's commits take to a daemon, in words. */
struct path direct_commit_summary(const Pmwal__DirectCommit *path);
/* The first that answers to this application_name, or NULL. */
const struct member *overview_find(const struct overview *overview, const char *name);
/* The newest timeline that any daemon of the reference's cluster has met. */
uint32_t overview_newest_timeline(const struct overview *overview);

/* Negative if too few are known to stream. The rule must be known. */
int overview_may_fail(const struct overview *overview);
/* The rule, how many stream and how many more may fail, in words. */
struct path overview_summary(const struct overview *overview);
json_t *overview_json(const struct overview *overview);
