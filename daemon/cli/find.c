/* pmwal find. */
#include "cli/command.h"
#include "cli/find/report.h"
#include "client/status.h"

struct search {
    struct remote_wal wal;
    struct programs programs;
    struct waldump dump;
    lsn_t oldest; /* where the history's stored WAL begins */
    struct moment since;
    struct moment until;
    struct report report;

    size_t timelines; /* in the store */
    bool has_timeline;
};

static void close_search(struct search *search)
{
    remote_wal_close(&search->wal);
}

static bool note_extent(void *context, const Pmwal__Reply *reply, struct error *err)
{
    struct search *search = context;
    (void)err;
    if (reply->kind_case == PMWAL__REPLY__KIND_TIMELINE) {
        search->timelines++;
        search->has_timeline |= reply->timeline->timeline == search->report.timeline;
    }
    if (reply->kind_case != PMWAL__REPLY__KIND_RANGE)
        return true;
    const Pmwal__Range *range = reply->range;
    const struct wal_branch *branch = wal_history_find(&search->wal.history, range->timeline);
    if (branch && range->from_lsn < branch->end) {
        search->oldest = min_u64(search->oldest, range->from_lsn);
        search->dump.end = max_u64(search->dump.end, min_u64(range->to_lsn, branch->end));
    }
    return true;
}

/* With timeline 0, that of the store's newest WAL. */
static bool open_history(struct client *client, uint32_t timeline, struct search *search,
                         struct error *err)
{
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    if (!client_status(client, &reply, err))
        return false;
    if (reply->status->timeline == 0 || reply->status->segment_size == 0)
        return fail(err, "the store has no WAL") ||
               with_hint(err, "Check the store's path, and that its file system is mounted.");
    timeline = search->report.timeline = timeline ? timeline : reply->status->timeline;
    search->oldest = UINT64_MAX;
    if (!remote_wal_open(client, reply->status->segment_size, timeline, &search->wal, err) ||
        !client_call(client, EMPTY_REQUEST(LIST, list),
                     &(struct exchange){.on_reply = note_extent, .context = search}, err))
        return false;
    search->report.names_timeline = search->timelines > 1;
    return (search->has_timeline && search->oldest < search->dump.end) ||
           fail(err, "the store has no WAL of timeline %u", timeline) ||
           with_hint(err, "\"pmwal list\" shows the timelines.");
}

static bool read_limit(const struct invocation *call, const char *option,
                       const struct programs *programs, struct moment *moment,
                       const struct moment **given, struct error *err)
{
    const char *text = option_value(call, option);
    *given = text ? moment : NULL;
    return !text || moment_parse(text, programs, moment, err) ||
           with_context(err, "invalid --%s", option);
}

static bool read_limits(const struct invocation *call, struct search *search, struct error *err)
{
    struct report *report = &search->report;
    search->until.time = INT64_MAX - COMMIT_DISORDER;
    return read_limit(call, "since", &search->programs, &search->since, &report->since, err) &&
           read_limit(call, "until", &search->programs, &search->until, &report->until, err) &&
           (search->since.time <= search->until.time ||
            fail(err, "--since %s is after --until %s", moment_describe(&search->since).text,
                 moment_describe(&search->until).text));
}

static enum visit show_commit(void *context, const struct commit *commit, struct error *err)
{
    struct search *search = context;
    struct drops drops;
    if (commit->time > search->until.time + COMMIT_DISORDER || ferror(stdout))
        return VISIT_DONE;
    if (commit->time < search->since.time || commit->time > search->until.time)
        return VISIT_NEXT;
    if (!drops_of(&search->dump, search->oldest, commit, &drops, err))
        return VISIT_FAILED;
    if (!search->report.only_drops || drops.files_length > 0 || drops.database != 0)
        report_commit(&search->report, commit, &drops);
    return VISIT_NEXT;
}

static void show_hole(void *context, lsn_t start, const struct error *why)
{
    struct search *search = context;
    report_hole(&search->report, start, start + search->wal.cluster.segment_size, why);
}

/* After a failure the output has no end, so that it does not pass for all there is. */
static bool show_commits(struct search *search, struct error *err)
{
    lsn_t from = search->oldest;
    if (search->report.since && !commits_skip_to(&search->dump, search->since.time, &from, err))
        return false;
    report_begin(&search->report);
    if (commits_each(&search->dump, from, search->dump.end, show_commit, search, err))
        return report_end(&search->report, err);
    json_decref(search->report.holes);
    return false;
}

static int find(const struct invocation *call)
{
    AUTO_CLIENT struct client client = client_for(call->server, &call->settings);
    CLEANUP(close_search)
    struct search search = {
        .dump = {.wal = &search.wal,
                 .programs = &search.programs,
                 .on_hole = show_hole,
                 .context = &search},
        .report = {.json = call->json, .only_drops = option_given(call, "drops")}};
    int timeline = 0;
    struct error err;
    if (!option_number(call, "timeline", &timeline, &err))
        return command_usage_error(call, "%s", err.message);
    if (!open_history(&client, (uint32_t)timeline, &search, &err) ||
        !waldump_find_programs(&search.dump, search.oldest, option_value(call, "bindir"),
                               &search.programs, &err) ||
        !read_limits(call, &search, &err) || !show_commits(&search, &err))
        return command_fail(call, &err);
    return EXIT_OK;
}

const struct command find_command = {
    .name = "find",
    .summary = "List commits, and how to restore to just before each",
    .description =
        "Shows the commits in the ring and the archive, oldest first, each with its time, its "
        "transaction ID, its position, and the options that make `pmwal restore` stop just before "
        "it. It decodes with the `pg_waldump` of the cluster's major version, which must be "
        "installed where this runs. It works while the daemon is down, and changes nothing.\n"
        "A time is anything that PostgreSQL takes for a `timestamptz`, a time of today, or an "
        "interval with `ago`. Without a zone it is in this host's, which the output names.\n"
        "It goes on after WAL that is missing or damaged, and then exits 1.",
    .example = "pmwal find --drops --since 'yesterday 18:00'\n"
               "pmwal find --since '10 minutes ago' --server 'host=wal1 user=db2' --json",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_OFFSITE | TAKES_JSON,
    .options =
        (const struct command_option[]){
            {"since", 0, "TIME", "Leave out commits before this time.", NULL},
            {"until", 0, "TIME", "Leave out commits after this time.", NULL},
            {"drops", 0, NULL,
             "Show only commits that dropped a database, or dropped, truncated or rewrote a table "
             "or an index.",
             NULL},
            {"timeline", 0, "N",
             "Search this timeline and its ancestors. The default is the store's current one.",
             NULL},
            {"bindir", 0, "DIR", "Where PostgreSQL's programs are, if they are not found.", NULL},
            {0},
        },
    .run = find,
};
