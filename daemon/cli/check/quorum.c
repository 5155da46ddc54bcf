/* Whether the daemons and the primary's rule fit together, and how many more may fail. */
#include "cli/check/check.h"

/* The standbys of the rule that are not among the daemons that answer. */
struct others {
    bool known; /* the primary could be asked */
    struct quorum connected;
    struct quorum absent;
};

static struct path list_names(const struct quorum *names)
{
    struct path list = {""};
    for (size_t i = 0; i < names->count; i++)
        list = path_format("%.400s%s\"%s\"", list.text, i ? ", " : "", names->names[i]);
    return list;
}

static void add_name(struct quorum *names, const char *name)
{
    if (names->count < QUORUM_NAMES_MAX && !quorum_names(names, name))
        snprintf(names->names[names->count++], QUORUM_NAME_SIZE, "%s", name);
}

static size_t count_silent(const struct overview *overview)
{
    size_t silent = 0;
    FOR_EACH_MEMBER (member, &overview->group)
        silent += !member->answered;
    return silent;
}

static void ask_primary(struct checkup *checkup, struct others *others)
{
    struct overview *overview = checkup->overview;
    const PGresult *rule = check_row(checkup, "quorum", QUESTION_RULE);
    const PGresult *rows = check_query(checkup, "quorum", QUESTION_STANDBYS);
    if (!rule || !rows)
        return;
    others->known = true;
    overview_set_rule(overview, PQgetvalue(rule, 0, 0));
    for (int i = 0; i < PQntuples(rows); i++) {
        const char *name = PQgetvalue(rows, i, 0);
        if (!quorum_covers(&overview->rule, name))
            continue;
        if (!overview_find(overview, name))
            add_name(&others->connected, name);
        if (checkup_is_of_several(checkup) && strcmp(PQgetvalue(rows, i, 1), "1") != 0) {
            found(&checkup->findings, "names", SEVERITY_CRITICAL,
                  "the primary serves %s standbys named \"%s\", and a failover counts on one",
                  PQgetvalue(rows, i, 1), name);
            fix_by(&checkup->findings, "Give each standby an application_name of its own.");
        }
    }
    for (size_t i = 0; i < overview->rule.count; i++) {
        const char *name = overview->rule.names[i];
        if (strcmp(name, "*") != 0 && !overview_find(overview, name) &&
            !quorum_names(&others->connected, name))
            add_name(&others->absent, name);
    }
}

static void check_member(struct checkup *checkup, const struct member *member)
{
    const struct overview *overview = checkup->overview;
    struct findings *findings = &checkup->findings;
    const char *name = member_status(member)->application_name;
    const struct member *first = overview_find(overview, name);
    if (!*name) {
        found(findings, "names", SEVERITY_WARNING,
              "it has stream = off, so it is no part of the quorum");
        fix_by(findings, "Set stream = on, or leave it out of peers and --server.");
    } else if (first != member) {
        found(findings, "names", SEVERITY_CRITICAL,
              "the daemons at %s and %s are both named \"%s\", and a failover counts on one",
              first->label.text, member->label.text, name);
        fix_by(findings, "Give each its own application_name and slot in its settings file. If "
                         "they are one daemon, name it once: peers lists only the others.");
    } else if (*overview->rule_text && !quorum_names(&overview->rule, name)) {
        found(findings, "names", SEVERITY_WARNING,
              quorum_covers(&overview->rule, name)
                  ? "'%s' covers \"%s\" only through *, so any other replication client can "
                    "acknowledge commits in its place"
                  : "'%s' does not name \"%s\", so no commit waits for it",
              overview->rule_text, name);
        fix_by(findings, "Name it in the primary's synchronous_standby_names, or correct its "
                         "application_name.");
    }
}

/* A daemon that does not answer has no name, so it may be any of the others. */
static void check_others(struct checkup *checkup, const struct others *others, size_t silent)
{
    struct findings *findings = &checkup->findings;
    if (others->absent.count > silent) {
        found(findings, "names", checkup_is_of_several(checkup) ? SEVERITY_WARNING : SEVERITY_NOTE,
              "synchronous_standby_names lists %s, which no daemon here answers to and no standby "
              "streams as",
              list_names(&others->absent).text);
        fix_by(findings,
               "Start what is missing, and list each daemon in peers. Or take the name "
               "out of the rule, since a failover must allow for commits that only it has.");
    }
    if (others->connected.count > 0 && others->connected.count + others->absent.count > silent) {
        found(findings, "names", SEVERITY_NOTE,
              "%s can also acknowledge commits, and a failover must allow for that",
              list_names(&others->connected).text);
        fix_by(findings, "List each daemon in peers. For a real standby, see topologies.md.");
    }
}

static void check_spare(struct checkup *checkup, size_t unsure)
{
    const struct overview *overview = checkup->overview;
    struct findings *findings = &checkup->findings;
    struct path summary = overview_summary(overview);
    int spare = overview_may_fail(overview);
    if (spare > 0) {
        found(findings, "quorum", SEVERITY_OK, "%s", summary.text);
    } else if (spare == 0) {
        bool meant = quorum_listed(&overview->rule) <= overview->rule.needed;
        found(findings, "quorum", meant ? SEVERITY_NOTE : SEVERITY_WARNING, "%s", summary.text);
        fix_by(findings, meant ? "To keep committing while one is down, list more than are needed."
                               : "Bring the others back, or the next failure makes commits wait.");
    } else {
        enum severity severity = spare + (int)unsure >= 0 ? SEVERITY_UNKNOWN : SEVERITY_CRITICAL;
        found(findings, "quorum", severity, "%s", summary.text);
        fix_by(findings, "Bring the others back. Commits wait until enough of them stream.");
    }
}

void check_quorum(struct checkup *checkup)
{
    struct overview *overview = checkup->overview;
    struct findings *findings = &checkup->findings;
    struct others others = {0};
    if (checkup->has_sql)
        ask_primary(checkup, &others);
    /* check_primary has said all there is to say of a lone daemon's own place in the rule. */
    bool has_others = overview->rule.count > 1 || overview->rule.needed > 1;
    if (!checkup_is_of_several(checkup) && (!others.known || !has_others))
        return;
    FOR_EACH_MEMBER (member, &overview->group) {
        findings->daemon = member_name(member);
        if (member->answered && checkup_is_of_several(checkup))
            check_member(checkup, member);
    }
    findings->daemon = NULL;
    if (!*overview->rule_text) {
        found(findings, "quorum", SEVERITY_CRITICAL, "%s", overview_summary(overview).text);
        fix_by(findings, "On the primary, name the daemons in it, as in 'ANY 2 (a, b, c)'.");
        return;
    }

    /* A daemon that hangs stays connected for a while, so none that may be one is counted. */
    size_t silent = count_silent(overview);
    size_t unsure = silent - min_u64(silent, others.absent.count);
    unsure = others.known ? min_u64(unsure, others.connected.count) : silent;
    overview->streaming += others.known ? others.connected.count - unsure : 0;
    check_others(checkup, &others, silent);
    check_spare(checkup, unsure);
}

void check_fence(struct checkup *checkup)
{
    const Pmwal__Status *status = checkup->status;
    struct findings *findings = &checkup->findings;
    if (status->fenced_timeline == 0 ||
        status->fenced_timeline < overview_newest_timeline(checkup->overview))
        return;
    const char *standby = status->promise ? status->promise->address : NULL;
    found(findings, "fence", SEVERITY_WARNING,
          "timeline %u is fenced%s%s, and no later one has been met: a failover is under way, or "
          "was called off",
          status->fenced_timeline, standby ? " and promised to the standby at " : "",
          standby ? standby : "");
    fix_by(findings, "Finish it with pmwal promote. Run pmwal unfence only if no standby was "
                     "promoted, or the one that was is gone for good.");
}
