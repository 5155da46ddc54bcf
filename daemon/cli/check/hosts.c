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

static bool miss(void *context, const struct error *why)
{
    struct round *round = context;
    if (!is_new(round, why->message))
        return true;
    found(&round->checkup->findings, "hosts", SEVERITY_NOTE,
          "a host of primary_conninfo was not examined: %s", why->message);
    fix_by(&round->checkup->findings, "Check again once it is back, or take it out of the list.");
    return true;
}

static bool is_daemons_slot(const struct overview *overview, const char *slot)
{
    FOR_EACH_MEMBER (member, &overview->group)
        if (member->answered && strcmp(member_status(member)->slot, slot) == 0)
            return true;
    return false;
}

/* Patroni keeps a copy of each declared slot on its replicas, and advances it. It is the one to
 * give these two settings on the command line. */
static bool check_left_slots(struct round *round, const struct host *host)
{
    struct findings *findings = &round->checkup->findings;
    AUTO_RESULT PGresult *rows = NULL;
    struct error err;
    if (!connection_run(
            host->conn, &rows, &err,
            "SELECT slot_name, coalesce(CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()"
            "  ELSE pg_current_wal_lsn() END - restart_lsn, 0)"
            " FROM pg_replication_slots WHERE slot_type = 'physical' AND NOT active"
            " AND (SELECT count(*) < 2 FROM pg_settings WHERE source = 'command line'"
            "  AND name IN ('cluster_name', 'track_commit_timestamp')) ORDER BY 1"))
        return miss(round, &err);
    for (int i = 0; i < PQntuples(rows); i++) {
        const char *slot = PQgetvalue(rows, i, 0);
        int64_t kept = strtoll(PQgetvalue(rows, i, 1), NULL, 10);
        if (!is_daemons_slot(round->checkup->overview, slot))
            continue;
        found(findings, "left_slot", SEVERITY_WARNING,
              "the %s %s has pmwal's slot \"%s\", which nothing uses: it keeps all WAL, %s so far",
              host->conn->standby ? "standby" : "former primary", host->conn->server, slot,
              format_size(kept > 0 ? kept : 0).text);
        fix_by(findings,
               "Unless it is being promoted, on that server: "
               "SELECT pg_drop_replication_slot('%s');",
               slot);
    }
    return true;
}

static bool has_finding(const struct findings *findings, const char *check)
{
    for (size_t i = 0; i < findings->count; i++)
        if (strcmp(findings->list[i].check, check) == 0)
            return true;
    return false;
}

static bool visit(void *context, const struct host *host)
{
    struct round *round = context;
    struct findings *findings = &round->checkup->findings;
    const Pmwal__Status *reference = round->reference;
    uint32_t newest = overview_newest_timeline(round->checkup->overview);
    const char *topic = topic_names[TOPIC_SUPERSEDED];
    struct error problem;
    if (!is_new(round, host->conn->server))
        return true;
    /* The daemon finds this too, but only at its next look. */
    if (*reference->primary && strcmp(reference->primary, host->conn->server) != 0 &&
        !has_finding(findings, topic) &&
        host_supersedes(host, reference->primary, newest, &problem)) {
        found(findings, topic, SEVERITY_CRITICAL, "%s", problem.message);
        fix_by(findings, "%s", problem.hint);
    }
    return (!host->conn->standby && host->timeline >= newest) || check_left_slots(round, host);
}

void check_hosts(struct checkup *checkup, const struct settings *configured)
{
    struct round round = {checkup, member_status(checkup->overview->reference)};
    struct host_tour tour = {.settings = &checkup->settings,
                             .database = PQdb(checkup->primary.pg),
                             .application_name = checkup->primary.application_name,
                             .system_id = strtoull(round.reference->system_id, NULL, 10),
                             .interrupt_fd = -1,
                             .context = &round,
                             .visit = visit,
                             .miss = miss};
    if (!*round.reference->system_id)
        return;
    hosts_visit(&tour);
    /* The daemon may have been redirected, or started with another list. */
    tour.settings = configured;
    if (*configured->primary_conninfo &&
        strcmp(configured->primary_conninfo, checkup->settings.primary_conninfo) != 0)
        hosts_visit(&tour);
}
