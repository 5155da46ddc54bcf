#include "jobs/protection.h"

#include <strings.h>

#define FIX_HINT "Run \"pmwal check\" for the fix."

/* The server has accepted the rule, so the names that fit are right. */
static void parse_rule(const char *text, struct quorum *rule)
{
    struct error too_long;
    quorum_parse(text, rule, &too_long);
}

static bool commits_wait(const struct protection_facts *facts)
{
    return strcmp(facts->synchronous_commit, "off") != 0 &&
           strcmp(facts->synchronous_commit, "local") != 0;
}

bool protection_needs_standbys(const struct protection_facts *facts)
{
    struct quorum rule;
    parse_rule(facts->rule, &rule);
    return commits_wait(facts) && quorum_covers(&rule, facts->name) &&
           (rule.count > 1 || rule.needed > 1);
}

/* Its place in the rule; rule->count if it has none. */
static size_t priority_of(const struct quorum *rule, const char *name)
{
    size_t i = 0;
    while (i < rule->count && strcmp(rule->names[i], "*") != 0 &&
           strcasecmp(rule->names[i], name) != 0)
        i++;
    return i;
}

/* Most roles see only the names of connections, from which the rule gives the state. */
static void count_standbys(const struct protection_facts *facts, const struct quorum *rule,
                           struct protection *protection)
{
    size_t ahead = 0;
    bool chosen = false;
    for (int i = 0; i < PQntuples(facts->standbys); i++) {
        const char *name = PQgetvalue(facts->standbys, i, 0);
        protection->streaming += priority_of(rule, name) < rule->count;
        ahead += priority_of(rule, name) < priority_of(rule, facts->name);
        chosen |= strcasecmp(name, facts->name) == 0 &&
                  strcmp(PQgetvalue(facts->standbys, i, 1), "potential") != 0;
    }
    protection->needed = rule->needed;
    protection->listed = quorum_listed(rule);
    protection->state =
        chosen && (rule->any || ahead < rule->needed) ? SYNC_IN_EFFECT : SYNC_POTENTIAL;
}

static void weigh_quorum(const struct protection_facts *facts, struct protection *protection)
{
    struct error *warning = &protection->warning;
    if (protection->streaming < protection->needed) {
        error_set(warning, ERROR_OTHER,
                  "commits wait: '%.500s' needs %zu standbys, and those that stream are %zu",
                  facts->rule, protection->needed, protection->streaming);
        error_set_hint(warning, "Bring the others back.");
    } else if (protection->streaming == protection->needed &&
               protection->listed > protection->needed) {
        error_set(warning, ERROR_OTHER,
                  "the quorum has no spare: '%.500s' needs every standby that still streams",
                  facts->rule);
        error_set_hint(warning, "Bring the others back, or the next failure makes commits wait.");
    } else if (protection->state == SYNC_POTENTIAL && !facts->has_peers) {
        error_set(warning, ERROR_OTHER,
                  "commits do not wait for \"%s\" now: it is only potential under '%.500s'",
                  facts->name, facts->rule);
        error_set_hint(warning, FIX_HINT);
    }
}

struct protection protection_of(const struct protection_facts *facts)
{
    struct protection protection = {.state = SYNC_NONE};
    struct error *warning = &protection.warning;
    struct quorum rule;
    parse_rule(facts->rule, &rule);
    if (!quorum_covers(&rule, facts->name)) {
        error_set(warning, ERROR_OTHER,
                  "commits are not protected by \"%s\": synchronous_standby_names is '%.500s'",
                  facts->name, facts->rule);
        error_set_hint(warning, FIX_HINT);
    } else if (!commits_wait(facts)) {
        error_set(warning, ERROR_OTHER,
                  "commits are not protected: the primary's synchronous_commit is %s",
                  facts->synchronous_commit);
        error_set_hint(warning, FIX_HINT);
    } else if (!protection_needs_standbys(facts)) {
        protection = (struct protection){SYNC_IN_EFFECT, .needed = 1, .listed = 1, .streaming = 1};
    } else if (facts->standbys) {
        count_standbys(facts, &rule, &protection);
        weigh_quorum(facts, &protection);
    } else {
        bool certain = rule.any || priority_of(&rule, facts->name) < rule.needed;
        protection.state = certain ? SYNC_IN_EFFECT : SYNC_UNKNOWN;
        *warning = *facts->uncounted;
        error_add_context(warning, "could not count the standbys of '%.200s'", facts->rule);
        error_set_hint(warning, "This takes an ordinary connection: allow pmwal's role into "
                                "database \"postgres\" in pg_hba.conf.");
    }
    return protection;
}

struct protection protection_behind_standby(const char *server)
{
    struct protection protection = {.state = SYNC_NONE};
    error_set(&protection.warning, ERROR_OTHER,
              "commits are not protected: pmwal streams from %s, which is a standby", server);
    error_set_hint(&protection.warning, "Put the primary in primary_conninfo, and restart pmwal.");
    return protection;
}
