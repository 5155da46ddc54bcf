/* Whether the daemons hold one history, as promote, fence and archive-get would find it. */
#include "cli/check/check.h"
#include "quorum/agreement.h"

static bool has_one_cluster(struct checkup *checkup)
{
    const struct member *reference = checkup->overview->reference;
    const char *cluster = member_status(reference)->system_id;
    size_t before = checkup->findings.count;
    FOR_EACH_MEMBER (member, &checkup->overview->group) {
        const Pmwal__Status *status = member_status(member);
        if (!status || !*status->system_id || strcmp(status->system_id, cluster) == 0)
            continue;
        found(&checkup->findings, "history", SEVERITY_CRITICAL,
              "the daemon at %s is of cluster %s, and the one at %s of cluster %s",
              member->label.text, status->system_id, reference->label.text, cluster);
        fix_by(&checkup->findings, "Name only the daemons of one cluster in peers and --server.");
    }
    return checkup->findings.count == before;
}

static void report_outsider(struct findings *findings, const struct agreement *agreement,
                            const struct holder *holder)
{
    const struct holder *source = agreement->source;
    if (!holder_has_other_history(agreement, holder)) {
        found(findings, "history", SEVERITY_WARNING, "a failover could not count on it: %s",
              holder_standing(agreement, holder));
        fix_by(findings, "%s", *holder->reason.hint ? holder->reason.hint : "Let it catch up.");
        return;
    }
    found(findings, "history", SEVERITY_CRITICAL,
          "the daemons disagree: its WAL, up to " LSN_FORMAT " on timeline %u, is not in the "
          "history of %s, which ends at " LSN_FORMAT " on timeline %u",
          LSN_ARGS(holder->holding->end), holder->holding->timeline, source->label,
          LSN_ARGS(source->holding->end), source->holding->timeline);
    fix_by(findings,
           "If it missed a failover, point it at the new primary. Otherwise a primary was "
           "rolled back or promoted twice, and either side may have acknowledged commits: "
           "restore from each alone before you retire a store.");
}

static void report_stale_tail(struct findings *findings, const struct holding *holding)
{
    found(findings, "history", SEVERITY_NOTE,
          "its unflushed tail, after " LSN_FORMAT ", is stale: the primary has written other WAL "
          "there since a crash",
          LSN_ARGS(holding->flushed));
    fix_by(findings, "Let it connect to the primary, which replaces the tail. Until then, do not "
                     "restore from this daemon alone.");
}

void check_histories(struct checkup *checkup, const struct settings *configured)
{
    struct findings *findings = &checkup->findings;
    struct daemon_list daemons = {0};
    const struct member *members[DAEMONS_MAX];
    struct error verdict; /* check_quorum says whether they are enough */
    FOR_EACH_MEMBER (member, &checkup->overview->group) {
        if (!member->answered)
            continue;
        members[daemons.count] = member;
        daemons.conninfos[daemons.count++] = member->client.conninfo;
    }
    if (daemons.count < 2 || !has_one_cluster(checkup))
        return;
    AUTO_AGREEMENT struct agreement agreement = {.patient = true};
    agreement_init(&agreement, &daemons, configured, OVERVIEW_TIMEOUT);
    agreement_reach(&agreement, NULL, &verdict);
    size_t before = findings->count;
    for (size_t i = 0; i < daemons.count; i++) {
        findings->daemon = member_name(members[i]);
        if (!holder_backs_source(&agreement, &agreement.holders[i]))
            report_outsider(findings, &agreement, &agreement.holders[i]);
    }
    findings->daemon = NULL;
    if (findings->count == before)
        found(findings, "history", SEVERITY_OK, "%zu daemons have the same history", daemons.count);
    for (size_t i = 0; i < daemons.count; i++) {
        findings->daemon = member_name(members[i]);
        if (holder_has_stale_tail(&agreement, &agreement.holders[i]))
            report_stale_tail(findings, agreement.holders[i].holding);
    }
    findings->daemon = NULL;
}
