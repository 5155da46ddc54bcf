/* pmwal promote. */
#include "cli/ask.h"
#include "cli/failover/failover.h"
#include "config/conninfo.h"

#define DEFAULT_TIMEOUT_S 60

static bool read_options(const struct invocation *call, struct failover_options *failover,
                         struct error *err)
{
    size_t sources = 0;
    int timeout = DEFAULT_TIMEOUT_S;
    for (size_t i = 0; i < call->option_count; i++)
        if (strcmp(call->options[i].option->name, "source") == 0 && sources++ < DAEMONS_MAX)
            failover->sources[sources - 1] = call->options[i].value;
    if (sources != 0 && sources != call->daemons.count)
        return fail(err, "give --source once for each daemon, in the order of --server, or for the "
                         "local daemon and then its peers");
    if (!failover->standby || !*failover->standby)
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
    struct failover_options failover = {.settings = &call->settings,
                                        .daemons = &call->daemons,
                                        .standby = option_value(call, "standby"),
                                        .quorum = option_value(call, "quorum"),
                                        .follow = option_value(call, "follow"),
                                        .no_promote = option_given(call, "no-promote")};
    struct error err;
    if (!read_options(call, &failover, &err))
        return command_usage_error(call, "%s", err.message);
    return failover_run(&failover, &err) ? EXIT_OK : command_fail(call, &err);
}

const struct command promote_command = {
    .name = "promote",
    .summary = "Fail over to a standby, losing no acknowledged commit",
    .description =
        "Has the standby catch up, fences the old primary, waits until the standby has replayed "
        "all that pmwal holds, promotes it, and has pmwal acknowledge for it from then on. A "
        "standby that is receiving nothing is pointed at pmwal meanwhile. It refuses, with the "
        "reason, unless it can show that the standby has every commit that the primary's "
        "synchronous standbys acknowledged. A failure before the promotion undoes what it did. "
        "After an interruption or a failure, run it again.\n"
        "In a quorum, give `--server` for each daemon, or set `peers`. Some may be down, as long "
        "as the rest agree, and are enough to deny the old primary its quorum.",
    .example = "pmwal promote --standby 'host=db2 user=postgres'\n"
               "pmwal promote --standby 'host=db2 user=postgres' --server wal1 --server wal2 "
               "--server wal3",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL | TAKES_PEERS,
    .options =
        (const struct command_option[]){
            {"standby", 0, "CONNINFO", "The standby, as a superuser. Required.", NULL},
            {"no-promote", 0, NULL, "Do all but the promotion, as a cluster manager's hook.", NULL},
            QUORUM_OPTION,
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
