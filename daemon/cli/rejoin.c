/* pmwal rejoin. */
#include "cli/rejoin/rejoin.h"

#include "cli/command.h"

#define DAEMON_TIMEOUT (10 * NS_PER_S)

/* One word for the shell, in a setting where % is special. */
static void print_word(FILE *out, const char *word)
{
    bool plain = *word && !word[strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                             "0123456789_-./")];
    fputs(plain ? "" : "'", out);
    for (; *word; word++) {
        if (*word == '\'')
            fputs("'\\''", out);
        else if (*word == '%')
            fputs("%%", out);
        else
            fputc(*word, out);
    }
    fputs(plain ? " " : "' ", out);
}

static bool print_daemon_option(FILE *out, const struct given_option *given, struct error *err)
{
    const char *name = given->option->name;
    struct path path;
    if (strcmp(name, "server") == 0) {
        /* The server's log and ps show a restore_command. */
        AUTO_FREE char *full = conninfo_of_daemon(given->value);
        AUTO_FREE char *open = full ? conninfo_without_secrets(full, NULL) : NULL;
        if (!open)
            return fail_memory(err);
        fputs("--server ", out);
        print_word(out, open);
    } else if (strcmp(name, "config") == 0 || strcmp(name, "directory") == 0) {
        if (!path_absolute(given->value, &path, err))
            return false;
        fprintf(out, "-%c ", given->option->letter);
        print_word(out, path.text);
    }
    return true;
}

/* archive-get, from the daemons that this command was given. The caller frees it. */
static bool make_restore_command(const struct invocation *call, char **command, struct error *err)
{
    AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
    size_t size;
    if (!program)
        return fail_errno(err, "could not find this program");
    FILE *out = open_memstream(command, &size);
    if (!out)
        return fail_memory(err);
    print_word(out, program);
    fputs("archive-get ", out);
    bool printed = true;
    for (size_t i = 0; i < call->option_count && printed; i++)
        printed = print_daemon_option(out, &call->options[i], err);
    fputs("%f %p", out);
    return (fclose(out) == 0 || fail_memory(err)) && printed;
}

/* The working directory is about to change. The result is NULL if the option was not given. */
static bool path_option(const struct invocation *call, const char *name, struct path *space,
                        const char **path, struct error *err)
{
    const char *value = option_value(call, name);
    *path = value ? space->text : NULL;
    return !value || path_absolute(value, space, err);
}

static bool checked_conninfo(const struct invocation *call, const char *name, const char **conninfo,
                             struct error *err)
{
    *conninfo = option_value(call, name);
    return !*conninfo || conninfo_check(*conninfo, err) || with_context(err, "invalid --%s", name);
}

static void rejoin_close(struct rejoin *rejoin)
{
    group_close(&rejoin->daemons);
    cleanup_close(&rejoin->data.lock_fd);
    wal_history_free(&rejoin->own_history);
    wal_history_free(&rejoin->primary_history);
    connection_close(&rejoin->primary);
    free(rejoin->primary_conninfo);
}

static int run_rejoin(const struct invocation *call)
{
    CLEANUP(rejoin_close)
    struct rejoin rejoin = {.settings = &call->settings,
                            .discard_commits = option_given(call, "discard-commits"),
                            .data.lock_fd = -1,
                            .primary = CONNECTION_INIT};
    AUTO_FREE char *restore_command = NULL;
    const char *data = option_value(call, "data");
    struct path paths[3];
    struct error err;
    if (!data || !*data)
        return command_usage_error(call, "--data is required");
    if (!checked_conninfo(call, "primary", &rejoin.primary_option, &err) ||
        !checked_conninfo(call, "source", &rejoin.source_option, &err) ||
        !path_option(call, "bindir", &paths[0], &rejoin.data.given_bindir, &err) ||
        !path_option(call, "config-file", &paths[1], &rejoin.data.given_config_file, &err) ||
        !path_option(call, "work-dir", &paths[2], &rejoin.work_parent, &err))
        return command_usage_error(call, "%s", err.message);
    group_init(&rejoin.daemons, &call->daemons, &call->settings, DAEMON_TIMEOUT);
    if (!make_restore_command(call, &restore_command, &err))
        return command_fail(call, &err);
    rejoin.restore_command = restore_command;
    return rejoin_ask_daemons(&rejoin, &err) && data_directory_open(data, &rejoin.data, &err) &&
                   rejoin_run(&rejoin, &err)
               ? EXIT_OK
               : command_fail(call, &err);
}

const struct command rejoin_command = {
    .name = "rejoin",
    .summary = "Make a former primary a standby of the new one",
    .description =
        "Rewinds a stopped or crashed server's data directory with `pg_rewind`, which gets from "
        "pmwal the WAL that the server has recycled. It keeps the server's own configuration, adds "
        "a standby's, and drops pmwal's leftover slot. It does not start the server. A "
        "directory that has nothing that the new primary lacks is not rewound.\n"
        "It refuses, with the reason, if that would undo an acknowledged commit. After an "
        "interruption or a failure, run it again: until then the server does not start.\n"
        "Run it on the server's host, as the directory's owner or as root.",
    .example = "pmwal rejoin --data /var/lib/postgresql/15/main\n"
               "pmwal rejoin --data /srv/pg --server wal1 --primary 'host=db2 user=postgres'",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL | TAKES_PEERS,
    .options =
        (const struct command_option[]){
            {"data", 0, "DIR", "The former primary's data directory. Required.", NULL},
            {"primary", 0, "CONNINFO",
             "The current primary, as a superuser. The default is pmwal's own connection.", NULL},
            {"source", 0, "CONNINFO",
             "The standby's `primary_conninfo`, if not the same as `--primary`.", NULL},
            {"bindir", 0, "DIR", "Where PostgreSQL's programs are, if they are not found.", NULL},
            {"config-file", 0, "FILE", "The server's `postgresql.conf`, if it is not found.", NULL},
            {"work-dir", 0, "DIR",
             "Where the server's own files wait meanwhile, if not beside the data directory.",
             NULL},
            {"discard-commits", 0, NULL, "Go on although acknowledged commits are undone.", NULL},
            {0},
        },
    .run = run_rejoin,
};
