/* Which path commits take under direct commit, and whether the primary could start after a crash.
 */
#include "base/text.h"
#include "cli/check/check.h"
#include "config/load.h"

#define CHECK "direct_commit"

void check_direct_commit(struct checkup *checkup)
{
    const Pmwal__DirectCommit *path = checkup->status->direct_commit;
    if (!path)
        return;
    found(&checkup->findings, CHECK, *path->reason ? SEVERITY_NOTE : SEVERITY_OK, "the mode is %s",
          direct_commit_summary(path).text);
    if (*path->reason)
        fix_by(&checkup->findings, "Commits are as safe, only slower. See direct-commit.md.");
}

/* The columns of QUESTION_COMPLETION, which describe wal_complete_command. */
enum fact {
    FACT_ROLE,
    FACT_ON_ASKERS_HOST,
    FACT_IS_SET,
    FACT_VALID_PLACEHOLDERS,
    FACT_HAS_PATH,
    FACT_RUNS_PMWAL,
    FACT_EXPANDS,
    FACT_SERVERS,
    FACT_HAS_STORE,
    FACT_FILE,
};

static bool holds(const PGresult *command, enum fact fact)
{
    return *PQgetvalue(command, 0, fact) == 't';
}

/* 0 if that cannot be told from here. */
static size_t count_daemons_in(const char *file)
{
    AUTO_FREE struct settings *settings = malloc(sizeof(*settings));
    struct peers peers;
    struct error ignored;
    return settings && *file == '/' &&
                   settings_load(&(struct settings_source){.file = file}, settings, &ignored) &&
                   peers_parse(settings->peers, &peers, &ignored)
               ? 1 + peers.count
               : 0;
}

/* How many daemons a complete-wal command asks; 0 if that cannot be told from here. */
static size_t count_named(const struct checkup *checkup, const PGresult *command)
{
    size_t servers = strtoul(PQgetvalue(command, 0, FACT_SERVERS), NULL, 10);
    const char *file = PQgetvalue(command, 0, FACT_FILE);
    /* The server's shell would expand it, in another environment. */
    if (holds(command, FACT_EXPANDS))
        return 0;
    if (servers > 0)
        return servers;
    if (holds(command, FACT_HAS_STORE) && !*file)
        return 1;
    bool on_this_host = holds(command, FACT_ON_ASKERS_HOST) && checkup->answers.from_this_host;
    return on_this_host ? count_daemons_in(*file ? file : default_settings_file()) : 0;
}

/* One that does not answer may be in the rule. */
static size_t count_in_rule(const struct overview *overview)
{
    size_t count = 0;
    FOR_EACH_MEMBER (member, &overview->group)
        count += !member->answered || quorum_covers(&overview->rule, member_name(member));
    return count;
}

static void check_reach(struct checkup *checkup, const PGresult *command)
{
    struct findings *findings = &checkup->findings;
    const struct overview *overview = checkup->overview;
    size_t all = count_in_rule(overview);
    size_t needed = all + 1 - min_u64(all, overview->rule.needed);
    size_t named = count_named(checkup, command);
    if (named == 0) {
        found(findings, CHECK, SEVERITY_NOTE,
              "which daemons wal_complete_command asks cannot be seen from here");
        fix_by(findings, "See that it names each, by --server or in peers.");
    } else if (named >= all) {
        found(findings, CHECK, SEVERITY_OK, "wal_complete_command asks %zu daemon%s", named,
              plural(named));
    } else {
        found(findings, CHECK, SEVERITY_WARNING,
              "wal_complete_command asks %zu of the %zu daemons, so after a crash the primary %s",
              named, all,
              named < needed ? "may wait for ever" : "may wait for one that it could do without");
        fix_by(findings, "Give it --server for each daemon, or -c with a file that sets peers.");
    }
}

static void check_command(struct checkup *checkup, const PGresult *command)
{
    struct findings *findings = &checkup->findings;
    if (!holds(command, FACT_VALID_PLACEHOLDERS)) {
        found(findings, CHECK, SEVERITY_WARNING,
              "wal_complete_command has a placeholder other than %%p, so after a crash the "
              "primary would not start");
        fix_by(findings, "Write %%p for the path of pg_wal, and %%%% for a percent sign.");
    } else if (!holds(command, FACT_RUNS_PMWAL)) {
        found(findings, CHECK, SEVERITY_NOTE, "wal_complete_command may not run pmwal");
        fix_by(findings, "See that it runs \"pmwal complete-wal\", for every daemon.");
    } else if (!holds(command, FACT_HAS_PATH)) {
        found(findings, CHECK, SEVERITY_WARNING,
              "wal_complete_command has no %%p, so after a crash the primary may wait for ever");
        fix_by(findings, "Give complete-wal %%p, the path of pg_wal, as its last argument.");
    } else {
        check_reach(checkup, command);
    }
    found(findings, CHECK, SEVERITY_NOTE, "this check has not run wal_complete_command");
    fix_by(findings, "Run it once on the primary's host, as the server's user, with the path of "
                     "pg_wal for %%p. That is harmless while the server runs.");
}

/* A stock server has neither setting, and most roles may not see the command. */
void check_wal_completion(struct checkup *checkup)
{
    struct findings *findings = &checkup->findings;
    const PGresult *row = check_query(checkup, CHECK, QUESTION_COMPLETION);
    if (!row || PQntuples(row) == 0)
        return;
    if (PQgetisnull(row, 0, FACT_IS_SET)) {
        found(findings, CHECK, SEVERITY_NOTE, "this role may not see wal_complete_command");
        fix_by(findings, "On the primary: GRANT pg_read_all_settings TO %s;",
               PQgetvalue(row, 0, FACT_ROLE));
    } else if (!holds(row, FACT_IS_SET)) {
        found(findings, CHECK, SEVERITY_WARNING,
              "wal_direct_commit is remote, but wal_complete_command is not set");
        fix_by(findings, "On the primary: ALTER SYSTEM SET wal_complete_command = 'pmwal "
                         "complete-wal %%p'; SELECT pg_reload_conf();");
    } else {
        check_command(checkup, row);
    }
}
