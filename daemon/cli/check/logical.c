/* Whether logical subscribers can get commits that were never acknowledged, and that a failover or
 * a restore would then lack. */
#include "cli/check/check.h"

static void check_failover_flags(struct checkup *checkup, const char *slots)
{
    if (!*slots)
        return;
    found(&checkup->findings, "logical", SEVERITY_WARNING,
          "these logical slots are not failover slots, so they send commits before those are "
          "acknowledged, and are lost in a failover: %s",
          slots);
    fix_by(&checkup->findings, "On each subscriber, disable the subscription, run ALTER "
                               "SUBSCRIPTION ... SET (failover = true), and enable it again.");
}

/* Such a slot advances only when its standby acknowledges. */
static bool is_synchronous_slot(const struct overview *overview, const struct quorum *rule,
                                const char *slot, const char *holder)
{
    FOR_EACH_MEMBER (member, &overview->group)
        if (member->answered && strcmp(member_status(member)->slot, slot) == 0)
            return quorum_covers(rule, member_status(member)->application_name);
    return quorum_names(rule, *holder ? holder : slot);
}

/* Subscribers wait for every listed slot, so as many as a commit needs are enough. */
static void check_waiting(struct checkup *checkup, const char *rule_text)
{
    struct findings *findings = &checkup->findings;
    struct quorum rule;
    struct error too_long; /* the names that fit are right */
    const PGresult *rows = check_query(checkup, "logical", QUESTION_AWAITED_SLOTS);
    if (!rows)
        return;
    quorum_parse(rule_text, &rule, &too_long);
    struct path wanted = {""};
    size_t listed = 0, added = 0;
    for (int i = 0; i < PQntuples(rows); i++) {
        const char *slot = PQgetvalue(rows, i, 0);
        bool is_listed = *PQgetvalue(rows, i, 2) == 't';
        bool counts = is_synchronous_slot(checkup->overview, &rule, slot, PQgetvalue(rows, i, 1));
        if (!is_listed && (!counts || listed + added >= rule.needed))
            continue;
        *(is_listed ? &listed : &added) += counts;
        wanted = path_format("%.400s%s%s", wanted.text, *wanted.text ? ", " : "", slot);
    }
    if (listed >= rule.needed) {
        found(findings, "logical", SEVERITY_OK, "failover slots send only acknowledged commits");
        return;
    }
    found(findings, "logical", SEVERITY_WARNING,
          "logical subscribers can get commits that are not acknowledged: "
          "synchronized_standby_slots has the slots of %zu synchronous standbys, and a commit "
          "needs %zu",
          listed, rule.needed);
    if (listed + added < rule.needed)
        fix_by(findings, "Let the synchronous standbys stream, and list their slots in it.");
    else
        fix_by(findings,
               "On the primary: ALTER SYSTEM SET synchronized_standby_slots = '%s'; "
               "SELECT pg_reload_conf();",
               wanted.text);
}

void check_logical(struct checkup *checkup)
{
    const PGresult *row = check_row(checkup, "logical", QUESTION_LOGICAL_SLOTS);
    if (!row || strcmp(PQgetvalue(row, 0, 0), "0") == 0)
        return;
    bool can_wait = *PQgetvalue(row, 0, 3) == 't';
    if (!can_wait) {
        found(&checkup->findings, "logical", SEVERITY_NOTE,
              "these logical slots send commits before those are acknowledged, and are lost in a "
              "failover: %s",
              PQgetvalue(row, 0, 1));
        fix_by(&checkup->findings, "Compare the subscribers with the new primary after one. "
                                   "From PostgreSQL 17, synchronized_standby_slots prevents it.");
        return;
    }
    check_failover_flags(checkup, PQgetvalue(row, 0, 1));
    if (*PQgetvalue(row, 0, 2))
        check_waiting(checkup, PQgetvalue(row, 0, 2));
}
