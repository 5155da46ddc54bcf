/* Whether the primary's commits wait for pmwal. */
#include "cli/check/check.h"
#include "quorum/rule.h"

#define RELOAD "SELECT pg_reload_conf();"

/* How a value of synchronous_standby_names covers an application_name. */
struct standby_list {
    bool by_name;
    bool by_star;
    bool certain; /* named, and no other standby can take its place */
};

static struct standby_list standby_listing(const char *names, const char *name)
{
    struct standby_list listing = {0};
    struct quorum quorum;
    struct error too_long; /* The server has accepted it, so the names that fit are right. */
    quorum_parse(names, &quorum, &too_long);
    for (size_t i = 0; i < quorum.count && !listing.by_name; i++) {
        listing.by_star |= strcmp(quorum.names[i], "*") == 0;
        listing.by_name = strcasecmp(quorum.names[i], name) == 0;
        listing.certain =
            listing.by_name && (quorum.any || (i < quorum.needed && !listing.by_star));
    }
    return listing;
}

static void fix_by_naming(struct checkup *checkup, const char *preface)
{
    struct standby_spelling name = quorum_spell(checkup->settings.application_name);
    char escaped[2 * sizeof(name.text)];
    char *to = escaped;
    for (const char *c = name.text; *c; *to++ = *c++)
        if (*c == '\'')
            *to++ = *c;
    *to = '\0';
    fix_by(&checkup->findings, "%s ALTER SYSTEM SET synchronous_standby_names = '%s'; " RELOAD,
           preface, escaped);
}

void check_synchronous_names(struct checkup *checkup, enum question rule)
{
    const PGresult *row = check_row(checkup, "synchronous", rule);
    if (!row)
        return;
    struct findings *findings = &checkup->findings;
    const char *names = PQgetvalue(row, 0, 0);
    const char *name = checkup->settings.application_name;
    struct standby_list listing = standby_listing(names, name);
    if (!listing.by_name && !listing.by_star) {
        found(findings, "synchronous", SEVERITY_CRITICAL,
              "commits do not wait for \"%s\": synchronous_standby_names is '%s'", name, names);
        fix_by_naming(checkup, names[0]
                                   ? "Add it to that list. To replace the list, on the primary:"
                                   : "On the primary:");
    } else if (!listing.by_name) {
        found(findings, "synchronous", SEVERITY_WARNING,
              "synchronous_standby_names covers \"%s\" only through *, so any other replication "
              "client can acknowledge commits in its place",
              name);
        fix_by_naming(checkup, "On the primary:");
    }
}

static void report_sync_state(struct checkup *checkup, const PGresult *rows, int row)
{
    const char *state = PQgetvalue(rows, row, 1);
    const char *sync_state = PQgetvalue(rows, row, 2);
    const char *names = PQgetvalue(rows, row, 3);
    struct findings *findings = &checkup->findings;
    const char *name = PQgetvalue(rows, row, 5);
    struct standby_list listing = standby_listing(names, name);
    bool listed = listing.by_name || listing.by_star;
    if (!listed && strcmp(name, checkup->settings.application_name) != 0) {
        found(findings, "synchronous", SEVERITY_CRITICAL,
              "the slot is held by \"%s\", which commits do not wait for", name);
        fix_by(findings, "If that is pmwal's old name, restart pmwal. Else stop that client.");
    } else if (!listed) {
        return; /* check_synchronous_names has said so */
    } else if (!state[0] && listing.certain) {
        /* Most roles see only the name of a connection, and here that is enough. */
        found(findings, "synchronous", SEVERITY_OK, "commits wait for \"%s\", under '%s'", name,
              names);
    } else if (!state[0]) {
        found(findings, "synchronous", SEVERITY_UNKNOWN,
              "this role may not see whether \"%s\" is synchronous or a spare under '%s'", name,
              names);
        fix_by(findings, "On the primary: GRANT pg_read_all_stats TO %s;",
               PQgetvalue(rows, row, 6));
    } else if (strcmp(state, "streaming") != 0) {
        found(findings, "synchronous", SEVERITY_WARNING,
              "\"%s\" is in state %s, and releases no commit until it has caught up", name, state);
        fix_by(findings, "Wait, and follow it with: pmwal status --watch");
    } else if (strcmp(sync_state, "sync") == 0) {
        found(findings, "synchronous", SEVERITY_OK, "commits wait for \"%s\"", name);
    } else if (strcmp(sync_state, "quorum") == 0) {
        found(findings, "synchronous", SEVERITY_OK, "\"%s\" is a member of the quorum '%s'", name,
              names);
    } else {
        bool spare = strcmp(sync_state, "potential") == 0;
        found(findings, "synchronous", spare ? SEVERITY_WARNING : SEVERITY_CRITICAL,
              "commits do not wait for \"%s\" now: it is %s under '%s'", name, sync_state, names);
        fix_by_naming(checkup, "Put it first in that list, or on the primary:");
    }
}

void check_synchronous_state(struct checkup *checkup)
{
    const PGresult *rows = check_query(checkup, "synchronous", QUESTION_SLOT_HOLDERS);
    if (!rows)
        return;
    int row = row_named(rows, checkup->settings.slot);
    if (row < 0) {
        found(&checkup->findings, "synchronous", SEVERITY_CRITICAL,
              "nothing streams from slot \"%s\", so pmwal acknowledges no commit",
              checkup->settings.slot);
        fix_by(&checkup->findings, "Start pmwal, or fix what \"pmwal status\" reports.");
        return;
    }
    report_sync_state(checkup, rows, row);
    if (!PQgetisnull(rows, row, 4)) {
        found(&checkup->findings, "synchronous", SEVERITY_WARNING,
              "process %s of the primary also serves a client named \"%s\", which can acknowledge "
              "in pmwal's place",
              PQgetvalue(rows, row, 4), checkup->settings.application_name);
        fix_by(&checkup->findings, "Give each standby an application_name of its own.");
    }
}

/* False if the value needs no finding. PostgreSQL keeps a role's value as it was typed. */
static bool report_commit_setting(struct checkup *checkup, const char *value, const char *scope,
                                  const char *remedy, enum severity unprotected)
{
    static const char *const without_wait[] = {"off", "false", "no", "0", "local"};
    struct findings *findings = &checkup->findings;
    for (size_t i = 0; i < COUNT_OF(without_wait); i++)
        if (strcasecmp(value, without_wait[i]) == 0) {
            found(findings, "synchronous_commit", unprotected,
                  "synchronous_commit is %s for %s, so those commits do not wait for pmwal", value,
                  scope);
            fix_by(findings, "On the primary: %s", remedy);
            return true;
        }
    if (strcasecmp(value, "remote_apply") != 0)
        return false;
    if (checkup->settings.report_apply) {
        found(findings, "synchronous_commit", SEVERITY_NOTE,
              "synchronous_commit is remote_apply for %s: pmwal applies nothing, and releases "
              "those commits once they are durable",
              scope);
        fix_by(findings, "To have only real standbys release them, set report_apply = off.");
    } else {
        found(findings, "synchronous_commit", SEVERITY_CRITICAL,
              "synchronous_commit is remote_apply for %s, and with report_apply = off pmwal never "
              "releases those commits",
              scope);
        fix_by(findings, "Set report_apply = on, or on the primary: %s", remedy);
    }
    return true;
}

void check_synchronous_commit(struct checkup *checkup)
{
    const PGresult *server = check_query(checkup, "synchronous_commit", QUESTION_SERVER_COMMIT);
    const PGresult *scoped = check_query(checkup, "synchronous_commit", QUESTION_SCOPED_COMMIT);
    if (!server || !scoped)
        return;
    if (PQntuples(server) == 0) {
        found(&checkup->findings, "synchronous_commit", SEVERITY_NOTE,
              "this connection has a synchronous_commit of its own, which hides the server's");
        fix_by(&checkup->findings, "Check again with -d and another role or database.");
    } else if (!report_commit_setting(checkup, PQgetvalue(server, 0, 0), "the whole server",
                                      "ALTER SYSTEM SET synchronous_commit = on; " RELOAD,
                                      SEVERITY_CRITICAL)) {
        found(&checkup->findings, "synchronous_commit", SEVERITY_OK, "synchronous_commit is %s",
              PQgetvalue(server, 0, 0));
    }
    for (int i = 0; i < PQntuples(scoped); i++)
        report_commit_setting(checkup, PQgetvalue(scoped, i, 0), PQgetvalue(scoped, i, 1),
                              PQgetvalue(scoped, i, 2), SEVERITY_WARNING);
}
