/* The problems and warnings of a status, so that `check` misses nothing that `status` shows. */
#include "cli/check/check.h"

/* Any other topic's are warnings. */
static const struct {
    const char *topic;
    enum severity severity;
} severities[] = {
    /* These can cost a commit, or a restore. */
    {"drain", SEVERITY_CRITICAL},
    {"sweep", SEVERITY_CRITICAL},
    {"device", SEVERITY_CRITICAL},
    {"superseded", SEVERITY_CRITICAL},
    /* These tell of a past event, and put no commit at risk. */
    {"clone", SEVERITY_NOTE},
    {"redirect", SEVERITY_NOTE},
};

/* check_store has more to say of these. */
static const char *const examined_topics[] = {"daemon", "medium", "losses"};

static void report_note(struct findings *findings, const Pmwal__Problem *note,
                        enum severity severity)
{
    for (size_t i = 0; i < COUNT_OF(examined_topics); i++)
        if (strcmp(note->topic, examined_topics[i]) == 0)
            return;
    for (size_t i = 0; i < COUNT_OF(severities); i++)
        if (strcmp(note->topic, severities[i].topic) == 0)
            severity = severities[i].severity;
    found(findings, note->topic, severity, "%s", note->message);
    fix_by(findings, "%s", *note->hint ? note->hint : "Read pmwal's log.");
}

void check_problems(struct findings *findings, const Pmwal__Status *status, enum severity outage)
{
    bool older = status->n_problem_notes == 0;
    for (size_t i = 0; i < (older ? status->n_problem_details : status->n_problem_notes); i++) {
        const Pmwal__Problem *note = (older ? status->problem_details : status->problem_notes)[i];
        bool stops = strcmp(note->topic, topic_names[TOPIC_STREAM]) == 0;
        report_note(findings, note, stops ? outage : SEVERITY_WARNING);
    }
}

/* What a daemon saw at its last look gives way to what the primary has just said. */
static bool is_outdated(const struct checkup *checkup, const struct member *member,
                        const char *topic)
{
    return (strcmp(topic, "protection") == 0 && checkup->has_sql) ||
           (strcmp(topic, "connection") == 0 && member == checkup->examiner);
}

static void check_member(struct checkup *checkup, const struct member *member)
{
    struct findings *findings = &checkup->findings;
    const Pmwal__Status *status = member_status(member);
    for (size_t i = 0; i < status->n_warning_notes; i++)
        if (!is_outdated(checkup, member, status->warning_notes[i]->topic))
            report_note(findings, status->warning_notes[i], SEVERITY_WARNING);
    /* An older daemon gives no topics, so these may repeat a finding. */
    for (size_t i = status->n_warning_notes; i < status->n_warnings; i++) {
        found(findings, "status", SEVERITY_NOTE, "%s", status->warnings[i]);
        fix_by(findings, "Restart pmwal after an upgrade, so that this can be weighed.");
    }
    for (size_t i = 0; status->healing && i < status->healing->n_peer_faults; i++) {
        found(findings, "peers", SEVERITY_NOTE, "%s", status->healing->peer_faults[i]);
        fix_by(findings, "Start that peer, or correct its entry in peers or its password.");
    }
}

void check_warnings(struct checkup *checkup)
{
    FOR_EACH_MEMBER (member, &checkup->overview->group) {
        checkup->findings.daemon = checkup_is_of_several(checkup) ? member_name(member) : NULL;
        if (member->answered)
            check_member(checkup, member);
    }
    checkup->findings.daemon = NULL;
}
