/* pmwal run, which takes pg_receivewal's command line. */
#include <fcntl.h>

#include "base/log.h"
#include "cli/command.h"
#include "cli/password.h"
#include "main/daemon.h"

static bool check_flags(const struct invocation *call, struct receiver_options *options,
                        struct error *err)
{
    const char *end = option_value(call, "endpos");
    const char *port = options->overrides.port;
    if (option_given(call, "create-slot") && option_given(call, "drop-slot"))
        return fail(err, "--create-slot cannot be given with --drop-slot");
    if (option_given(call, "drop-slot") && !option_given(call, "slot"))
        return fail(err, "--drop-slot needs the slot to be named with --slot");
    if (port && port[strspn(port, "0123456789,")])
        return fail(err, "invalid port \"%s\"", port);
    if (end && (!lsn_parse(end, &options->end_position, NULL) || options->end_position == 0))
        return fail(err, "invalid end position \"%s\": write it as in 0/16B3748", end);
    if (end && !call->settings.stream)
        return fail(err, "--endpos cannot be given with stream = off");
    return true;
}

static bool has_terminal(void)
{
    AUTO_CLOSE int terminal = open("/dev/tty", O_RDWR | O_CLOEXEC);
    return terminal >= 0 && tcgetpgrp(terminal) == getpgrp();
}

/* The last of -w and -W decides. With neither, the primary does, if there is someone to ask. */
static bool should_ask_password(const struct invocation *call,
                                const struct conninfo_overrides *overrides)
{
    for (size_t i = call->option_count; i-- > 0;) {
        char letter = call->options[i].option->letter;
        if (letter == 'w' || letter == 'W')
            return letter == 'W';
    }
    if (!call->settings.stream || !has_terminal())
        return false;
    AUTO_CONNECTION struct connection trial = CONNECTION_INIT;
    struct error ignored;
    return !connection_open(&trial, &call->settings, overrides, NULL, &ignored) &&
           trial.needs_password;
}

static bool change_slot(const struct invocation *call, const struct conninfo_overrides *overrides,
                        struct error *err)
{
    AUTO_CONNECTION struct connection conn = CONNECTION_INIT;
    const char *slot = call->settings.slot;
    if (!connection_open(&conn, &call->settings, overrides, NULL, err))
        return false;
    if (option_given(call, "drop-slot"))
        return connection_drop_slot(&conn, slot, false, err);
    return connection_create_slot(&conn, slot, option_given(call, "if-not-exists"), err);
}

static int run(const struct invocation *call)
{
    struct error err;
    AUTO_FREE char *password = NULL;
    struct receiver_options options = {
        .overrides.host = option_value(call, "host"),
        .overrides.port = option_value(call, "port"),
        .overrides.user = option_value(call, "username"),
        .no_loop = option_given(call, "no-loop"),
    };
    bool slot_only = option_given(call, "create-slot") || option_given(call, "drop-slot");
    if (option_given(call, "version")) {
        puts("pmwal " PMWAL_VERSION);
        return EXIT_OK;
    }
    if (!check_flags(call, &options, &err))
        return command_usage_error(call, "%s", err.message);
    if ((!slot_only && !command_needs_store(call, &err)) ||
        !password_file_adopt(call->source.file, &err) ||
        (should_ask_password(call, &options.overrides) && !password_ask(&password, &err)))
        return command_fail(call, &err);
    options.overrides.password = password;
    if (slot_only)
        return change_slot(call, &options.overrides, &err) ? EXIT_OK : command_fail(call, &err);
    if (option_given(call, "no-sync"))
        log_message(LEVEL_WARNING, "--no-sync changes nothing: pmwal syncs all that it stores");
    return daemon_run(&call->source, &call->settings, &options);
}

const struct command run_command = {
    .name = "run",
    .summary = "Receive WAL from the primary and acknowledge commits",
    .description =
        "Runs the daemon in the foreground, and logs to standard error. It creates the store and "
        "the replication slot if they are missing, and connects again whenever the primary is "
        "lost. `-D` and `-d` alone are enough. The options that pg_receivewal has mean the same "
        "here, and all options override the settings file.\n"
        "SIGHUP reloads the settings. SIGINT and SIGTERM stop the daemon cleanly, with exit code "
        "0.",
    .example = "pmwal run -D /var/lib/pmwal/main -d 'host=db1 user=pmwal'\n"
               "pmwal run -c /etc/pmwal/pmwal.conf --set compression=zstd",
    .takes = TAKES_STORE | TAKES_SETTINGS,
    .options =
        (const struct command_option[]){
            {"dbname", 'd', "CONNINFO", "The primary, as a connection string.", "primary_conninfo"},
            {"host", 'h', "HOST", "The primary's host or socket directory."},
            {"port", 'p', "PORT", "The primary's port."},
            {"username", 'U', "NAME", "The role to connect as."},
            {"no-password", 'w', NULL, "Never ask for a password."},
            {"password", 'W', NULL, "Ask for a password before connecting."},
            {"slot", 'S', "SLOT", "The replication slot.", "slot"},
            {"endpos", 'E', "LSN",
             "Exit once this position is durable and the finished segments "
             "are archived."},
            {"no-loop", 'n', NULL, "Exit 1 when the connection is lost."},
            {"status-interval", 's', "SECONDS", "The time between reports to an idle primary.",
             "status_interval"},
            {"compress", 'Z', "METHOD[:LEVEL]", "How to compress the archive.", "compression"},
            {"verbose", 'v', NULL, "Log in detail.", "log_level", "debug"},
            {"create-slot", 0, NULL, "Create the slot, and exit. It needs no store."},
            {"if-not-exists", 0, NULL, "With `--create-slot`, accept a slot that exists."},
            {"drop-slot", 0, NULL, "Drop the slot that `--slot` names, and exit."},
            {"synchronous", 0, NULL, "Changes nothing: pmwal is always synchronous."},
            {"no-sync", 0, NULL, "Changes nothing: pmwal syncs all that it stores, and logs that."},
            {"version", 'V', NULL, "Show the version."},
            {0},
        },
    .run = run,
};
