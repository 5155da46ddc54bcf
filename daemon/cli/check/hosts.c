/* The other hosts of primary_conninfo: a second primary, and slots that a failover left behind. */
#include "walreceiver/hosts.h"

#include "base/text.h"
#include "cli/check/check.h"

#define SEEN_MAX 64

struct round {
    struct checkup *checkup;
    const Pmwal__Status *reference;
    /* The two lists may share hosts. */
    struct daemon_label seen[SEEN_MAX];
    size_t seen_count;
};

static bool is_new(struct round *round, const char *text)
{
    for (size_t i = 0; i < round->seen_count; i++)
        if (strncmp(round->seen[i].text, text, sizeof(round->seen[i].text) - 1) == 0)
            return false;
    if (round->seen_count < SEEN_MAX)
        snprintf(round->seen[round->seen_count++].text, sizeof(round->seen->text), "%s", text);
    return true;
}

static void report_miss(struct round *round, const struct error *why)
{
    if (!is_new(round, why->message))
        return;
    found(&round->checkup->findings, "hosts", SEVERITY_NOTE,
          "a host of primary_conninfo was not examined: %s", why->message);
    fix_by(&round->checkup->findings, "Check again once it is back, or take it out of the list.");
}

static bool is_daemons_slot(const struct overview *overview, const char *slot)
{
    FOR_EACH_MEMBER (member, &overview->group)
        if (member->answered && strcmp(member_status(member)->slot, slot) == 0)
            return true;
    return false;
}

static void check_left_slots(struct round *round, const struct answer *host)
{
    struct findings *findings = &round->checkup->findings;
    const PGresult *rows = host->rows;
    for (int i = 0; i < PQntuples(rows); i++) {
        const char *slot = PQgetvalue(rows, i, 0);
        int64_t kept = strtoll(PQgetvalue(rows, i, 1), NULL, 10);
        if (!is_daemons_slot(round->checkup->overview, slot))
            continue;
        found(findings, "left_slot", SEVERITY_WARNING,
              "the %s %s has pmwal's slot \"%s\", which nothing uses: it keeps all WAL, %s so far",
              host->standby ? "standby" : "former primary", host->server, slot,
              format_size(kept > 0 ? kept : 0).text);
        fix_by(findings,
               "Unless it is being promoted, on that server: "
               "SELECT pg_drop_replication_slot('%s');",
               slot);
    }
}

static bool has_finding(const struct findings *findings, const char *check)
{
    for (size_t i = 0; i < findings->count; i++)
        if (strcmp(findings->list[i].check, check) == 0)
            return true;
    return false;
}

static void check_host(struct round *round, const struct answer *host)
{
    struct findings *findings = &round->checkup->findings;
    const Pmwal__Status *reference = round->reference;
    uint32_t newest = overview_newest_timeline(round->checkup->overview);
    const char *topic = topic_names[TOPIC_SUPERSEDED];
    struct error problem;
    if (!is_new(round, host->server))
        return;
    /* The daemon finds this too, but only at its next look. */
    if (*reference->primary && strcmp(reference->primary, host->server) != 0 && !host->standby &&
        !has_finding(findings, topic) &&
        host_supersedes(host->server, host->timeline, reference->primary, newest, &problem)) {
        found(findings, topic, SEVERITY_CRITICAL, "%s", problem.message);
        fix_by(findings, "%s", problem.hint);
    }
    if (host->standby || host->timeline < newest)
        check_left_slots(round, host);
}

void check_hosts(struct checkup *checkup, const struct settings *configured)
{
    struct round round = {checkup, member_status(checkup->overview->reference)};
    uint64_t system_id = strtoull(round.reference->system_id, NULL, 10);
    struct error err;
    /* The daemon may have been redirected, or started with another list. */
    if (*configured->primary_conninfo &&
        strcmp(configured->primary_conninfo, checkup->settings.primary_conninfo) != 0 &&
        !answers_from_hosts(&checkup->answers, configured, system_id, &err))
        report_miss(&round, &err);
    FOR_EACH (answer, &checkup->answers) {
        if (answer->question == QUESTION_IDLE_SLOTS && answer->rows)
            check_host(&round, answer);
        else if (answer->question == QUESTION_IDLE_SLOTS)
            report_miss(&round, &answer->failure);
    }
}
