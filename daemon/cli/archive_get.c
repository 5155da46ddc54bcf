/* pmwal archive-get. */
#include <poll.h>

#include "base/log.h"
#include "cli/ask.h"
#include "cli/calling_server.h"
#include "cli/fetch.h"
#include "cli/fetch_ahead.h"
#include "client/status.h"
#include "quorum/agreement.h"

#define DEFAULT_RETRY_S 10
#define RETRY_PAUSE_MS 250

static bool serves_standby(void)
{
    return access("standby.signal", F_OK) == 0;
}

/* A standby asks again by itself, and would shut down on any code above 125. */
static bool misses_on_error(const struct invocation *call)
{
    const char *choice = option_value(call, "on-error");
    return choice ? strcmp(choice, "miss") == 0 : serves_standby();
}

static int failure_code(const struct invocation *call)
{
    return misses_on_error(call) ? EXIT_ABSENT : EXIT_STOP_RESTORE;
}

/* One daemon of a quorum may lack the newest commits. After a fence of the quorum, it knows. */
static void check_lone_daemon(struct client *client, struct error *err)
{
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    struct error why;
    if (!client_status(client, &reply, &why))
        return;
    const Pmwal__Status *status = reply->status;
    /* A tail that the fence did not release may be stale. */
    lsn_t flushed = status_flushed(status);
    for (size_t i = 0; i < status->n_quorum_ends; i++) {
        const Pmwal__QuorumEnd *end = status->quorum_ends[i];
        if (end->timeline < status->timeline || end->lsn <= flushed ||
            end->lsn == status->durable_lsn)
            continue;
        fail_as(err, ERROR_GAP,
                "this daemon's WAL ends at " LSN_FORMAT ", and its quorum's at " LSN_FORMAT,
                LSN_ARGS(status->durable_lsn), LSN_ARGS(end->lsn));
        error_set_hint(err, "Give --server for each daemon, or -c with a file that sets peers. To "
                            "go on without those commits, give --quorum with this daemon's name.");
        return;
    }
    if (!status_rules_out_commits(status, status->timeline, flushed) &&
        !daemon_suffices(status, &why))
        log_message(LEVEL_WARNING, "%s. Give --server for each daemon.", why.message);
}

static bool fetch(const struct invocation *call, int ahead, struct error *err)
{
    AUTO_CLIENT struct client client = client_for(call->server, &call->settings);
    const char *name = call->operands[0];
    struct wanted_file wanted = {name, call->operands[1], !option_given(call, "no-partial"),
                                 .flushed_only = serves_standby(), .ahead = ahead};
    if (call->daemons.count > 1)
        return fetch_from_quorum(&call->daemons, &call->settings, option_value(call, "quorum"),
                                 wanted, err);
    if (fetch_file(&client, wanted, err))
        return true;
    /* Recovery looks for a later timeline as it begins, and before it promotes. */
    if (err->kind == ERROR_ABSENT && strstr(name, ".history") && !misses_on_error(call) &&
        !option_given(call, "quorum"))
        check_lone_daemon(&client, err);
    return false;
}

static bool fetch_with_retries(const struct invocation *call, int seconds, int ahead,
                               struct error *err)
{
    int64_t deadline = monotonic_ns() + seconds * NS_PER_S;
    while (!fetch(call, ahead, err)) {
        if (err->kind != ERROR_UNREACHABLE || monotonic_ns() >= deadline)
            return false;
        poll(NULL, 0, RETRY_PAUSE_MS);
    }
    return true;
}

/* PostgreSQL removes its signal file, and only then asks for the old timeline's history. */
static bool ends_recovery(const char *name)
{
    return strstr(name, ".history") && access("PG_VERSION", F_OK) == 0 &&
           path_is_missing("standby.signal") && path_is_missing("recovery.signal");
}

static void explain_stopped_promotion(struct error *err)
{
    error_add_context(err,
                      "stopping the promotion, since this server may lack acknowledged commits");
    error_set_hint(err, "Create standby.signal again before the server starts, or it will be a "
                        "primary on its old timeline. Bring pmwal back, and use \"pmwal promote\". "
                        "If pmwal is gone for good, clear restore_command and promote again.");
}

/* Only a server's recovery gives this path, and only that will ask for the next segment. */
static bool serves_recovery(const char *path)
{
    return strcmp(basename(path), "RECOVERYXLOG") == 0;
}

static void mention_prefetch(const char *name, struct error *err)
{
    struct error cause = *err;
    if ((err->kind == ERROR_GAP || err->kind == ERROR_DAMAGE) && !strchr(name, '.') &&
        server_may_prefetch())
        error_set_hint(err,
                       "%s%sIf the recovery target lies before this segment, PostgreSQL has only "
                       "read ahead: set recovery_prefetch = off.",
                       cause.hint, *cause.hint ? " " : "");
}

static int run_get(const struct invocation *call)
{
    const char *choice = option_value(call, "on-error");
    int seconds = misses_on_error(call) ? 0 : DEFAULT_RETRY_S;
    int ahead = FETCH_AHEAD_DEFAULT;
    struct error err;
    if (choice && strcmp(choice, "stop") != 0 && strcmp(choice, "miss") != 0)
        return command_usage_error(call, "--on-error takes stop or miss, not \"%s\"", choice);
    if (!option_number(call, "retry", &seconds, &err) ||
        !option_number(call, "fetch-ahead", &ahead, &err))
        return command_usage_error(call, "%s", err.message);
    if (ahead > FETCH_AHEAD_MAX)
        return command_usage_error(call, "--fetch-ahead takes at most %d", FETCH_AHEAD_MAX);
    /* An off-site copy's downloads end with this process. */
    if (!serves_recovery(call->operands[1]) || call->offsite)
        ahead = 0;
    if (fetch_with_retries(call, seconds, ahead, &err))
        return EXIT_OK;
    if (err.kind != ERROR_ABSENT && !misses_on_error(call) && ends_recovery(call->operands[0]))
        explain_stopped_promotion(&err);
    mention_prefetch(call->operands[0], &err);
    if (err.kind != ERROR_ABSENT)
        return command_fail(call, &err);
    /* Recovery probes for absent files all the time, so the server's log is spared. */
    if (isatty(STDERR_FILENO))
        command_fail(call, &err);
    return EXIT_ABSENT;
}

const struct command archive_get_command = {
    .name = "archive-get",
    .operands = "NAME PATH",
    .summary = "Fetch a WAL file, as PostgreSQL's restore_command",
    .description =
        "Checks the file and writes it to PATH, whole or not at all. The unfinished segment, "
        "which has the newest commits, is given under its plain name and padded to full size. "
        "With `-D` or `-c` it also works while the daemon is down, and changes nothing in the "
        "store. If the working directory has `standby.signal`, it leaves out WAL that the primary "
        "has not flushed, and under direct commit it never replaces other WAL that the server "
        "has.\n"
        "While a server replays the file, the next segments are fetched in the background. They "
        "have no name in `pg_wal` until the server asks for them.\n"
        "With several daemons, it goes by the one that has every acknowledged commit, and takes "
        "from the others what that one lacks. If they disagree, or too few answer, that is an "
        "error.\n"
        "It exits 0 with the file, and 1 if the file is known not to exist or the server's own "
        "copy, NAME beside PATH, has more. Anything else, such as damage, a gap, a lost daemon or "
        "a mistake in this command, exits 200. That stops recovery, where 1 would end it early "
        "and promote the server.",
    .example = "pmwal archive-get 000000010000000000000003 /tmp/segment\n"
               "pmwal archive-get --server 'host=wal1 user=db2' 00000002.history /tmp/history",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_OFFSITE | TAKES_SEVERAL | TAKES_PEERS,
    .options =
        (const struct command_option[]){
            {"fetch-ahead", 0, "SEGMENTS",
             "How many segments to fetch ahead of a server: by default 3, and at most 16.", NULL},
            {"no-partial", 0, NULL, "Treat an unfinished segment as absent.", NULL},
            {"on-error", 0, "stop|miss",
             "Exit 200 or 1 after an error. The default is `miss` if the working directory has "
             "`standby.signal`, and else `stop`.",
             NULL},
            QUORUM_OPTION,
            {"retry", 0, "SECONDS",
             "How long to keep trying a daemon that cannot be reached: by default 10, or 0 under "
             "`miss`.",
             NULL},
            {0},
        },
    .run = run_get,
    .failure_code = failure_code,
};
