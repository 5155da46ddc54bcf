/* pmwal check. */
#include "cli/check/check.h"

#include "base/text.h"
#include "cli/command.h"
#include "cli/password.h"
#include "client/status.h"
#include "config/conninfo.h"

/* Listing a large archive takes this many times as long as a status may. */
#define LIST_PATIENCE 4

/* The exit codes are those of monitoring plugins. */
static const struct {
    const char *name;
    const char *label;
    const char *colour;
    int exit_code;
    const char *verdict;
} severities[] = {
    [SEVERITY_OK] = {"ok", "OK", COLOUR_GREEN, 0, "commits are protected"},
    [SEVERITY_NOTE] = {"note", "NOTE", "", 0, NULL},
    [SEVERITY_WARNING] = {"warning", "WARNING", COLOUR_YELLOW, 1, "the protection has weak points"},
    [SEVERITY_UNKNOWN] = {"unknown", "UNKNOWN", COLOUR_YELLOW, 3, "not all could be checked"},
    [SEVERITY_CRITICAL] = {"critical", "CRITICAL", COLOUR_RED, 2, "the stored WAL needs attention"},
};

static int failure_code(const struct invocation *call)
{
    (void)call;
    return severities[SEVERITY_UNKNOWN].exit_code;
}

/* The running daemon knows best, since its command line may have overridden the file. */
void checkup_select(struct checkup *checkup, struct member *member)
{
    const Pmwal__Status *status = checkup->status = member_status(member);
    struct settings *settings = &checkup->settings;
    struct error ignored;
    checkup->client = &member->client;
    checkup->local = !member->client.conninfo;
    checkup->findings.daemon = checkup_is_of_several(checkup) ? member_name(member) : NULL;
    const struct setting *slot; /* assigned through its check, because it goes into queries */
    if (setting_find("slot", &slot, &ignored))
        setting_assign(slot, status->slot, NULL, settings, &ignored);
    snprintf(settings->application_name, SETTING_NAME_MAX, "%s", status->application_name);
    settings->stream = status->application_name[0] != '\0';
    settings->report_apply = status->report_apply;
}

/* If the file and the daemon name the same connection, the file's string is used, because it may
 * have the password. */
static void choose_primary(const struct invocation *call, struct checkup *checkup)
{
    const Pmwal__Status *status = checkup->status;
    struct settings *settings = &checkup->settings;
    AUTO_FREE char *own = conninfo_without_secrets(settings->primary_conninfo, NULL);
    if (!status_is_stopped(status) && !option_given(call, "dbname") && own &&
        strcmp(own, status->primary_conninfo) != 0)
        snprintf(settings->primary_conninfo, SETTING_TEXT_MAX, "%s", status->primary_conninfo);
}

static void report_silence(struct checkup *checkup, const struct error *err)
{
    struct findings *findings = &checkup->findings;
    bool among_others = checkup_is_of_several(checkup) && checkup->overview->reference;
    found(findings, "daemon", among_others ? SEVERITY_WARNING : SEVERITY_CRITICAL, "%s",
          err->message);
    fix_by(findings, "%s",
           err->hint[0] ? err->hint
           : among_others
               ? "Start it. If it runs, correct its entry in peers or --server, and see that "
                 "it has an account for this user. A failover cannot count on it until then."
               : "Start pmwal, and read its log.");
}

static void examine_daemons(struct checkup *checkup)
{
    FOR_EACH_MEMBER (member, &checkup->overview->group) {
        checkup->findings.daemon = checkup_is_of_several(checkup) ? member_name(member) : NULL;
        if (!member->answered) {
            report_silence(checkup, &member->error);
            continue;
        }
        member->client.timeout *= LIST_PATIENCE;
        checkup_select(checkup, member);
        check_store(checkup);
        check_source(checkup);
        check_direct_commit(checkup);
        check_fence(checkup);
    }
    checkup->findings.daemon = NULL;
}

/* This host reaches the primary as its own daemon does, unless that has lost track of it. */
static struct member *choose_examiner(struct overview *overview)
{
    struct member *first = overview->group.members;
    struct member *reference = first + (overview->reference - first);
    bool knows = first->answered && *member_status(first)->application_name &&
                 !member_status(first)->from_standby &&
                 member_status(first)->timeline == member_status(reference)->timeline;
    return knows && !first->client.conninfo ? first : reference;
}

static void examine(const struct invocation *call, struct checkup *checkup)
{
    struct error err;
    if (!password_file_adopt(call->source.file, &err)) {
        report_silence(checkup, &err);
        return;
    }
    overview_take(checkup->overview, call);
    examine_daemons(checkup);
    if (!checkup->overview->reference)
        return;
    check_histories(checkup, &call->settings);
    struct member *examiner = choose_examiner(checkup->overview);
    checkup_select(checkup, examiner);
    checkup->findings.daemon = NULL;
    choose_primary(call, checkup);
    bool delegates = !option_given(call, "dbname") && !status_is_stopped(checkup->status);
    if (checkup->settings.stream)
        check_primary(checkup, delegates ? examiner : NULL);
    check_quorum(checkup);
    if (checkup->has_sql) {
        check_wal_completion(checkup);
        check_logical(checkup);
        check_hosts(checkup, &call->settings);
    }
    check_warnings(checkup);
    answers_free(&checkup->answers);
}

static void print_findings(const struct findings *findings, enum severity worst,
                           const char *verdict)
{
    printf("PMWAL %s: %s\n", severities[worst].label, verdict);
    bool coloured = wants_colour(stdout);
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->list[i];
        printf("%s%-9s%s %s: ", coloured ? severities[finding->severity].colour : "",
               severities[finding->severity].label, coloured ? COLOUR_OFF : "", finding->check);
        if (finding->daemon) {
            print_escaped(stdout, finding->daemon);
            fputs(": ", stdout);
        }
        print_escaped(stdout, finding->text.message);
        size_t length = strlen(finding->text.message);
        bool ended = length > 0 && strchr(".?", finding->text.message[length - 1]); /* by libpq */
        if (finding->text.hint[0])
            fputs(ended ? " FIX: " : ". FIX: ", stdout);
        print_escaped(stdout, finding->text.hint);
        putchar('\n');
    }
}

static json_t *findings_json(const struct findings *findings)
{
    json_t *list = json_array();
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->list[i];
        json_array_append_new(list, json_pack("{ss ss so so so}", "check", finding->check, "level",
                                              severities[finding->severity].name, "message",
                                              json_text(finding->text.message), "fix",
                                              json_text(finding->text.hint), "daemon",
                                              json_text(finding->daemon)));
    }
    return list;
}

/* These are critical for a restore, or will make commits wait. A new commit is as safe as ever. */
static bool is_of_stored_wal(const struct finding *finding)
{
    static const char *const checks[] = {"gaps", "losses", "sweep", "space", "drain"};
    for (size_t i = 0; i < COUNT_OF(checks); i++)
        if (strcmp(finding->check, checks[i]) == 0)
            return true;
    return false;
}

static const char *choose_verdict(const struct checkup *checkup, enum severity worst)
{
    const struct findings *findings = &checkup->findings;
    if (worst == SEVERITY_OK && !checkup->settings.stream)
        return "the archive works; with stream = off, it acknowledges no commit";
    for (size_t i = 0; i < findings->count; i++)
        if (findings->list[i].severity == SEVERITY_CRITICAL &&
            !is_of_stored_wal(&findings->list[i]))
            return "commits are not protected";
    return severities[worst].verdict;
}

static int check(const struct invocation *call)
{
    AUTO_OVERVIEW struct overview overview = {0};
    struct checkup checkup = {.overview = &overview, .settings = call->settings};
    examine(call, &checkup);
    CLEANUP(findings_free) struct findings findings = checkup.findings;
    enum severity worst = findings.worst == SEVERITY_NOTE ? SEVERITY_OK : findings.worst;
    const char *verdict = choose_verdict(&checkup, worst);
    if (call->json)
        print_json(json_pack("{ss ss so so*}", "level", severities[worst].name, "verdict", verdict,
                             "findings", findings_json(&findings), "quorum",
                             checkup_is_of_several(&checkup) ? overview_json(&overview) : NULL));
    else
        print_findings(&findings, worst, verdict);
    return severities[worst].exit_code;
}

const struct command check_command = {
    .name = "check",
    .summary = "Say whether commits are protected, and how to fix what is not",
    .description =
        "Examines the daemon, its medium, devices and archive, and the primary's slot and "
        "settings, those of each role and database too. It prints a verdict, and then one line for "
        "each finding with its fix, and for each problem and warning of `pmwal status`. It changes "
        "nothing.\n"
        "The daemon asks the primary, so the user needs no password for that. Its role needs an "
        "ordinary connection, to the database in `primary_conninfo` or else to `postgres`. With "
        "`-d`, or if the daemon cannot, the command connects by itself. It cannot see a session "
        "that sets `synchronous_commit` for itself.\n"
        "With `peers`, or with `--server` repeated, it examines each daemon, compares their "
        "histories and their names with the primary's rule, and says how many more may fail. A "
        "daemon that is down is then a warning, as long as enough others stream.\n"
        "The exit code is that of a monitoring plugin: 0 for ok, 1 for a warning, 2 for critical, "
        "and 3 if something could not be checked. A note is advice, and counts as ok. A critical "
        "verdict says \"commits are not protected\", unless all that is critical concerns the "
        "stored WAL: a gap, damage, abandoned WAL, or an archive that cannot take more.",
    .example = "pmwal check\n"
               "pmwal check --json -d 'host=db1 user=postgres'",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL | TAKES_PEERS | TAKES_JSON,
    .options =
        (const struct command_option[]){
            {"dbname", 'd', "CONNINFO", "Ask the primary this way, and not through the daemon.",
             "primary_conninfo"},
            {"no-peers", 0, NULL, "Examine only the local daemon."},
            {0},
        },
    .run = check,
    .failure_code = failure_code,
};
