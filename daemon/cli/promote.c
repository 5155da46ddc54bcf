/* pmwal promote. */
#include "cli/ask.h"
#include "cli/failover/failover.h"
#include "config/conninfo.h"

#define DEFAULT_TIMEOUT_S 60

static bool read_options(const struct invocation *call, struct failover *failover,
                         struct error *err)
{
    size_t sources = 0;
    int timeout = DEFAULT_TIMEOUT_S;
    for (size_t i = 0; i < call->option_count; i++) {
        const struct given_option *given = &call->options[i];
        bool server = strcmp(given->option->name, "server") == 0;
        if (!server && strcmp(given->option->name, "source") != 0)
            continue;
        size_t index = server ? failover->count++ : sources++;
        if (index == FAILOVER_DAEMONS_MAX)
            return fail(err, "at most %d daemons can be named", FAILOVER_DAEMONS_MAX);
        *(server ? &failover->daemons[index].conninfo : &failover->daemons[index].source) =
            given->value;
    }
    failover->count = max_u64(failover->count, 1);
    if (sources != 0 && sources != failover->count)
        return fail(err, "give --source once for each daemon, in the order of --server");
    if (!failover->standby_conninfo || !*failover->standby_conninfo)
        return fail(err, "--standby is required");
    if (failover->follow && !conninfo_check(failover->follow, err))
        return with_context(err, "invalid --follow");
    if (!option_number(call, "timeout", &timeout, err))
        return false;
    failover->timeout = timeout * NS_PER_S;
    return timeout > 0 || fail(err, "--timeout must be at least 1");
}

static int run_promote(const struct invocation *call)
{
    struct failover failover = {.settings = &call->settings,
                                .standby_conninfo = option_value(call, "standby"),
                                .quorum = option_value(call, "quorum"),
                                .follow = option_value(call, "follow")};
    struct error err;
    if (!read_options(call, &failover, &err))
        return command_usage_error(call, "%s", err.message);
    return failover_run(&failover, &err) ? EXIT_OK : command_fail(call, &err);
}

const struct command promote_command = {
    .name = "promote",
    .summary = "Fail over to a standby, losing no acknowledged commit",
    .description =
        "Fences the old primary, waits until the standby has replayed all that pmwal holds, "
        "promotes it, and has pmwal acknowledge for it from then on. A standby that is receiving "
        "nothing is pointed at pmwal meanwhile. It refuses, with the reason, if a commit could be "
        "lost. After an interruption or a failure, run it again.\n"
        "With several daemons, give `--server` for each. Some may be down, as long as the rest "
        "are enough to deny the old primary its quorum.",
    .example = "pmwal promote --standby 'host=db2 user=postgres'\n"
               "pmwal promote --standby 'host=db2 user=postgres' --server wal1 --server wal2 "
               "--server wal3",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL,
    .options =
        (const struct command_option[]){
            {"standby", 0, "CONNINFO", "The standby, as a superuser. Required.", NULL},
            {"quorum", 0, "NAMES",
             "The old primary's `synchronous_standby_names`, if the standby's differs.", NULL},
            {"source", 0, "CONNINFO",
             "How the standby reaches a daemon, if not as this command does. Give one for each "
             "daemon.",
             NULL},
            {"follow", 0, "CONNINFO",
             "The host and port at which the daemons reach the standby, if not those of "
             "`--standby`.",
             NULL},
            {"timeout", 0, "SECONDS", "How long a step may make no progress. The default is 60.",
             NULL},
            {0},
        },
    .run = run_promote,
};
