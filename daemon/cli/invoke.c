/* From a command line to an invocation. */
#include <assert.h>
#include <getopt.h>

#include "admin/offsite_answers.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/password.h"
#include "config/conninfo.h"
#include "config/remote.h"
#include "server/socket_link.h"

/* getopt's code for an option without a letter is this plus the option's index. */
#define LONG_ONLY 256

static const struct {
    unsigned takes;
    struct command_option option;
} shared_options[] = {
    {TAKES_STORE, {"directory", 'D', "DIR", "The store.", "archive_dir"}},
    {TAKES_STORE, {"config", 'c', "FILE", "The settings file."}},
    {TAKES_SERVER, {"server", 0, "CONNINFO", "A daemon to ask, as a connection string."}},
    {TAKES_OFFSITE,
     {"offsite", 0, "REMOTE:PATH", "An off-site copy to read, in place of a store or a daemon."}},
    {TAKES_OFFSITE,
     {"rclone-config", 0, "FILE", "The file that defines REMOTE, if not rclone's own."}},
    {TAKES_OFFSITE,
     {"offsite-store", 0, "ID", "The store to go by, if the copies of several disagree."}},
    {TAKES_ALL, {"all", 'a', NULL, "Every cluster of this host, in place of one."}},
    {TAKES_SETTINGS, {"set", 0, "KEY=VALUE", "A setting that overrides the file's."}},
    {TAKES_JSON, {"json", 0, NULL, "Print JSON."}},
};
static const struct command_option servers_option = {
    "server", 0, "CONNINFO", "A daemon to ask, as a connection string. Repeat it for each one."};
static const struct command_option help_option = {"help", 0, NULL, "Show this help."};

size_t command_options(const struct command *command,
                       const struct command_option *options[static COMMAND_OPTIONS_MAX])
{
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(shared_options); i++) {
        bool repeats = shared_options[i].takes == TAKES_SERVER && (command->takes & TAKES_SEVERAL);
        if (command->takes & shared_options[i].takes)
            options[count++] = repeats ? &servers_option : &shared_options[i].option;
    }
    for (const struct command_option *own = command->options; own && own->name; own++) {
        assert(count + 1 < COMMAND_OPTIONS_MAX);
        options[count++] = own;
    }
    options[count++] = &help_option;
    return count;
}

struct parser {
    const struct command_option *options[COMMAND_OPTIONS_MAX];
    size_t count;
    struct option longs[COMMAND_OPTIONS_MAX + 1];
    char shorts[2 * COMMAND_OPTIONS_MAX + 3];
};

static void parser_init(struct parser *parser, const struct command *command)
{
    /* "-" keeps operands in their order whatever POSIXLY_CORRECT says; ":" keeps getopt quiet. */
    *parser = (struct parser){.shorts = "-:"};
    parser->count = command_options(command, parser->options);
    char *shorts = parser->shorts + 2;
    for (size_t i = 0; i < parser->count; i++) {
        const struct command_option *option = parser->options[i];
        parser->longs[i] = (struct option){option->name, option->argument != NULL, NULL,
                                           option->letter ? option->letter : LONG_ONLY + (int)i};
        if (option->letter)
            shorts += sprintf(shorts, "%c%s", option->letter, option->argument ? ":" : "");
    }
}

static const struct command_option *option_of(const struct parser *parser, int code)
{
    for (size_t i = 0; i < parser->count; i++)
        if (parser->longs[i].val == code)
            return parser->options[i];
    return NULL;
}

/* Copies an option's value, and hides the original from ps if it may hold a password. */
static const char *keep_value(const struct command_option *option, char *value, char **space)
{
    char *copy = *space;
    *space = stpcpy(copy, value) + 1;
    bool connects = strcmp(option->argument, "CONNINFO") == 0 || strcasestr(value, "conninfo=") ||
                    strcasestr(value, "peers");
    bool names_remote = strcmp(option->name, "offsite") == 0;
    if ((connects && conninfo_may_be_secret(value)) || (names_remote && strchr(value, '=')))
        memset(value, 'x', strlen(value));
    return copy;
}

static void describe_mistake(const struct parser *parser, const char *word, struct error *err)
{
    const struct command_option *known = option_of(parser, optopt);
    if (known) {
        error_set(err, ERROR_OTHER, "option --%s %s value", known->name,
                  known->argument ? "needs a" : "takes no");
    } else if (optopt) {
        error_set(err, ERROR_OTHER, "unknown option -%c", optopt);
    } else {
        char name[64];
        snprintf(name, sizeof(name), "%.*s", (int)strcspn(word + 2, "="), word + 2);
        struct suggestion suggestion = {.wrong = name};
        for (size_t i = 0; i < parser->count; i++)
            suggestion_offer(&suggestion, parser->longs[i].name);
        error_set(err, ERROR_OTHER, "unknown option --%s%s%s%s", name,
                  suggestion.best ? "; did you mean --" : "",
                  suggestion.best ? suggestion.best : "", suggestion.best ? "?" : "");
    }
}

/* It reads on past a mistake, since a later option may decide the exit code. */
static bool parse_arguments(struct invocation *call, int argc, char **argv, char *space,
                            struct error *err)
{
    struct parser parser;
    bool valid = true;
    parser_init(&parser, call->command);
    optind = 0;
    for (int code; (code = getopt_long(argc, argv, parser.shorts, parser.longs, NULL)) != -1;) {
        const struct command_option *option =
            code == '?' && optopt == '?' ? &help_option : option_of(&parser, code);
        if (code == 1) {
            call->operands[call->operand_count++] = optarg;
        } else if (option) {
            const char *value = option->argument ? keep_value(option, optarg, &space) : "";
            call->options[call->option_count++] = (struct given_option){option, value};
        } else if (valid) {
            describe_mistake(&parser, argv[optind - 1], err);
            valid = false;
        }
    }
    while (optind < argc)
        call->operands[call->operand_count++] = argv[optind++];
    call->json = option_given(call, "json");
    return valid;
}

static bool list_servers(struct invocation *call, struct error *err)
{
    struct daemon_list *daemons = &call->daemons;
    for (size_t i = 0; i < call->option_count; i++) {
        if (strcmp(call->options[i].option->name, "server") != 0)
            continue;
        if (daemons->count == 1 && !(call->command->takes & TAKES_SEVERAL))
            return fail(err, "\"%s\" works on one daemon at a time; run it once for each --server",
                        call->command->name);
        if (daemons->count == DAEMONS_MAX)
            return fail(err, "at most %d daemons can be named", DAEMONS_MAX);
        daemons->conninfos[daemons->count++] = call->options[i].value;
    }
    daemons->count = max_u64(daemons->count, 1);
    call->server = daemons->conninfos[0];
    return true;
}

static bool add_peers(struct invocation *call, struct error *err)
{
    if (call->server || !(call->command->takes & TAKES_PEERS) || option_given(call, "no-peers"))
        return true;
    if (!peers_parse(call->settings.peers, &call->peers, err))
        return false;
    for (size_t i = 0; i < call->peers.count; i++)
        call->daemons.conninfos[call->daemons.count++] = peers_at(&call->peers, i);
    return call->peers.count == 0 || password_file_adopt(call->source.file, err);
}

static bool is_for_all(const struct invocation *call)
{
    return (call->command->takes & TAKES_ALL) && option_given(call, "all");
}

static bool check_arguments(const struct invocation *call, struct error *err)
{
    const char *form = call->command->operands ? call->command->operands : "";
    size_t least = 0;
    size_t most = 0;
    for (const char *word = form; *word; word += strspn(word, " ")) {
        least += *word != '[';
        most++;
        word += strcspn(word, " ");
    }
    if (call->operand_count < least)
        return fail(err, "too few arguments: \"%s\" takes %s", call->command->name, form);
    if (call->operand_count > most) {
        const char *extra = call->operands[most];
        return fail(err, "too many arguments (the first is \"%s\")",
                    conninfo_may_be_secret(extra) ? "..." : extra);
    }
    if (call->server && (option_given(call, "directory") || option_given(call, "config")))
        return fail(err, "--server cannot be given with -D or -c");
    if (is_for_all(call) &&
        (call->server || option_given(call, "directory") || option_given(call, "config")))
        return fail(err, "--all cannot be given with -D, -c or --server");
    return true;
}

static bool choose_offsite(struct invocation *call, struct error *err)
{
    struct remote remote = {option_value(call, "offsite"), option_value(call, "rclone-config"), -1};
    const char *store_id = option_value(call, "offsite-store");
    if (!(call->command->takes & TAKES_OFFSITE))
        return true;
    if (!remote.name)
        return (!remote.config && !store_id) ||
               fail(err, "--rclone-config and --offsite-store need --offsite");
    if (call->server || option_given(call, "directory") || option_given(call, "config") ||
        option_given(call, "quorum"))
        return fail(err, "--offsite cannot be given with -D, -c, --server or --quorum");
    if (strlen(remote.name) >= DIRECTORY_MAX ||
        (remote.config && strlen(remote.config) >= DIRECTORY_MAX))
        return fail(err, "--offsite and --rclone-config take at most %d bytes", DIRECTORY_MAX - 1);
    if (!remote_name_check(remote.name, err))
        return false;
    call->offsite = remote.name;
    offsite_answers_begin(&remote, store_id);
    return true;
}

static bool add_override(struct settings_source *source, const struct given_option *given,
                         struct error *err)
{
    char name[SETTING_NAME_MAX];
    struct setting_override override = {.value = given->value};
    if (given->option->setting) {
        snprintf(name, sizeof(name), "%s", given->option->setting);
        if (given->option->implies)
            override.value = given->option->implies;
    } else if (strcmp(given->option->name, "set") == 0) {
        const char *equals = strchr(given->value, '=');
        if (!equals)
            return fail(err, "--set takes KEY=VALUE");
        snprintf(name, sizeof(name), "%.*s", (int)strcspn(given->value, " ="), given->value);
        override.value = equals + 1 + strspn(equals + 1, " ");
    } else {
        return true;
    }
    if (!setting_find(name, &override.setting, err))
        return false;
    source->overrides[source->override_count++] = override;
    return true;
}

static bool load_settings(struct invocation *call, struct error *err)
{
    unsigned takes = call->command->takes;
    bool local = (takes & TAKES_STORE) && !call->server && !call->offsite && !is_for_all(call);
    call->source.file = option_value(call, "config");
    if (local && !call->source.file && !option_given(call, "directory") &&
        (access(default_settings_file(), F_OK) == 0 || errno != ENOENT))
        call->source.file = default_settings_file();
    for (size_t i = 0; i < call->option_count; i++)
        if (!add_override(&call->source, &call->options[i], err))
            return false;
    if (!settings_load(&call->source, &call->settings, err)) {
        if (!(takes & TAKES_MISTAKES) || !call->settings.archive_dir[0] ||
            option_given(call, "directory") || !socket_link_follow(&call->settings))
            return false;
        command_fail(call, err);
    }
    if (!local || (takes & TAKES_SETTINGS))
        return true;
    if (!command_needs_store(call, err))
        return false;
    socket_link_follow(&call->settings);
    return true;
}

static int run_invocation(struct invocation *call, int argc, char **argv, char *space)
{
    struct error err;
    bool parsed = parse_arguments(call, argc, argv, space, &err);
    if (option_given(call, "help")) {
        print_command_help(stdout, call->command);
        return EXIT_OK;
    }
    if (!parsed || !list_servers(call, &err) || !check_arguments(call, &err) ||
        !choose_offsite(call, &err))
        return command_usage_error(call, "%s", err.message);
    if (!load_settings(call, &err) || !add_peers(call, &err))
        return command_fail(call, &err);
    int code = call->command->run(call);
    offsite_answers_end();
    if ((fflush(stdout) != 0 || ferror(stdout)) && code == EXIT_OK) {
        error_set_errno(&err, "could not write to standard output");
        return command_fail(call, &err);
    }
    return code;
}

int command_invoke(const struct command *command, int argc, char **argv)
{
    /* No list can have more entries than the command line has bytes. */
    size_t size = 1;
    for (int i = 0; i < argc; i++)
        size += strlen(argv[i]) + 1;
    AUTO_FREE char *space = malloc(size);
    AUTO_FREE char **operands = calloc(size, sizeof(*operands));
    AUTO_FREE struct given_option *options = calloc(size, sizeof(*options));
    AUTO_FREE struct setting_override *overrides = calloc(size, sizeof(*overrides));
    struct invocation call = {.command = command,
                              .operands = operands,
                              .options = options,
                              .source.overrides = overrides};
    if (!space || !operands || !options || !overrides)
        return command_fail(&call, &(struct error){.message = "out of memory"});
    return run_invocation(&call, argc, argv, space);
}
