/* pmwal user add, import, remove and list. */
#include <libpq-fe.h>

#include "base/text.h"
#include "cli/each.h"
#include "server/accounts.h"

/* libpq normalises the password as its clients will. It wants a connection object for that, but no
 * connection: one made from an invalid string never connects. */
static bool make_verifier(const char *password, const char *user, char **verifier,
                          struct error *err)
{
    PGconn *unconnected = PQconnectStart("none=");
    *verifier = PQencryptPasswordConn(unconnected, password, user, "scram-sha-256");
    PQfinish(unconnected);
    return *verifier || fail(err, "could not make a verifier of the password");
}

static bool read_line(const char *prompt, char **line, struct error *err)
{
    size_t size = 0;
    if (isatty(STDIN_FILENO)) {
        const char *typed = getpass(prompt);
        *line = typed ? strdup(typed) : NULL;
    } else if (getline(line, &size, stdin) > 0) {
        (*line)[strcspn(*line, "\r\n")] = '\0';
    } else {
        free(TAKE(*line));
    }
    return (*line && **line) || fail(err, "no password was given");
}

static bool read_password(char **password, struct error *err)
{
    AUTO_FREE char *again = NULL;
    return read_line("Password: ", password, err) &&
           (!isatty(STDIN_FILENO) ||
            (read_line("The same again: ", &again, err) &&
             (strcmp(*password, again) == 0 || fail(err, "the passwords differ"))));
}

static struct short_text format_roles(unsigned roles)
{
    struct short_text names = {""};
    char *end = names.text;
    for (unsigned i = 0; i < ROLE_COUNT; i++)
        if (roles & 1U << i)
            end = stpcpy(stpcpy(end, *names.text ? "," : ""), role_names[i]);
    return names;
}

static int run_add(const struct invocation *call)
{
    AUTO_FREE char *password = NULL;
    AUTO_FREE char *verifier = NULL;
    Pmwal__UserChange change = PMWAL__USER_CHANGE__INIT;
    unsigned roles = 0;
    struct error err;
    for (size_t i = 0; i < call->option_count; i++) {
        unsigned more = 0;
        if (strcmp(call->options[i].option->name, "roles") == 0 &&
            !roles_parse(call->options[i].value, &more, &err))
            return command_usage_error(call, "%s: the roles are read, push and admin", err.message);
        roles |= more;
    }
    if (!option_given(call, "roles"))
        roles = ROLE_READ;
    struct short_text names = format_roles(roles);
    change.name = call->operands[0];
    change.roles = names.text;
    change.replace = option_given(call, "replace");
    if (!read_password(&password, &err) || !make_verifier(password, change.name, &verifier, &err))
        return command_fail(call, &err);
    change.verifier = verifier;
    return each_confirm(call, REQUEST(USER_ADD, user_add, &change),
                        "User \"%s\" may connect, with the roles: %s.", change.name, names.text);
}

const struct command user_add_command = {
    .name = "user add",
    .operands = "NAME",
    .summary = "Add a network account",
    .description =
        "Asks for the password on the terminal, or else reads a line from standard input. Only a "
        "SCRAM verifier leaves this command. Accounts are for TCP; the Unix socket needs none.\n"
        "The role `read` may stream, fetch and list WAL, and hold slots. `push` may archive. "
        "`admin` may do everything, which includes pruning, fencing and managing "
        "accounts." EACH_DESCRIPTION,
    .example = "pmwal user add standby1\n"
               "pmwal user add db1 --roles read,push < password.txt",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL,
    .options =
        (const struct command_option[]){
            {"roles", 0, "LIST", "Any of `read`, `push` and `admin`. The default is `read`.", NULL},
            {"replace", 0, NULL, "Replace an account of this name, and end its sessions.", NULL},
            {0},
        },
    .run = run_add,
};

struct import {
    struct account *accounts;
    size_t count;
};

static bool has_user(const Pmwal__Users *users, const char *name)
{
    for (size_t i = 0; i < users->n_users; i++)
        if (strcmp(users->users[i]->name, name) == 0)
            return true;
    return false;
}

static bool import_accounts(const struct task *task, struct client *client, json_t *report,
                            struct error *err)
{
    const struct import *import = task->context;
    AUTO_REPLY Pmwal__Reply *present = NULL;
    json_int_t imported = 0;
    if (!client_ask(client, EMPTY_REQUEST(USER_LIST, user_list), PMWAL__REPLY__KIND_USERS, &present,
                    err))
        return false;
    for (size_t i = 0; i < import->count; i++) {
        struct account *account = &import->accounts[i];
        struct short_text roles = format_roles(account->roles);
        char verifier[SCRAM_VERIFIER_MAX];
        Pmwal__UserChange change = PMWAL__USER_CHANGE__INIT;
        if (has_user(present->users, account->name))
            continue;
        scram_format_verifier(&account->secret, verifier);
        change.name = account->name;
        change.roles = roles.text;
        change.verifier = verifier;
        if (!client_call(client, REQUEST(USER_ADD, user_add, &change), NULL, err))
            return false;
        imported++;
    }
    return json_object_set_new(report, "imported", json_integer(imported)) == 0 || fail_memory(err);
}

static void show_import(const struct task *task, const json_t *report)
{
    const struct import *import = task->context;
    size_t imported = (size_t)json_integer_at(report, "imported");
    say("Imported %zu account%s, and kept %zu of the same name.", imported, plural(imported),
        import->count - imported);
}

static int run_import(const struct invocation *call)
{
    const char *directory = call->operands[0];
    AUTO_FREE struct account *accounts = NULL;
    size_t count;
    struct error err;
    /* Else a mistyped path would pass for a store without accounts. */
    if (path_is_missing(control_path(directory).text)) {
        error_set(&err, ERROR_OTHER, "there is no pmwal store in \"%s\"", directory);
        error_set_hint(&err, "Name the archive_dir of the old store.");
        return command_fail(call, &err);
    }
    if (!accounts_read(directory, &accounts, &count, &err))
        return command_fail(call, &err);
    return each_daemon(&(struct task){.run = import_accounts,
                                      .show = show_import,
                                      .call = call,
                                      .context = &(struct import){accounts, count}});
}

const struct command user_import_command = {
    .name = "user import",
    .operands = "DIR",
    .summary = "Copy the network accounts of another store",
    .description =
        "Adds the accounts of the store in `DIR`, with their passwords and roles, as after a major "
        "upgrade. An account of the same name is kept. Only root and that store's owner can read "
        "them." EACH_DESCRIPTION,
    .example = "pmwal user import /var/lib/pmwal/main",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL,
    .run = run_import,
};

static int run_remove(const struct invocation *call)
{
    Pmwal__UserChange change = PMWAL__USER_CHANGE__INIT;
    change.name = call->operands[0];
    return each_confirm(call, REQUEST(USER_REMOVE, user_remove, &change), "Removed user \"%s\".",
                        change.name);
}

const struct command user_remove_command = {
    .name = "user remove",
    .operands = "NAME",
    .summary = "Remove a network account",
    .description = "Its sessions end at once. Its slots stay." EACH_DESCRIPTION,
    .example = "pmwal user remove standby1",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL,
    .run = run_remove,
};

static void show_users(const struct task *task, const json_t *report)
{
    (void)task;
    const json_t *user, *role;
    size_t index, nth;
    int width = (int)strlen("NAME");
    json_array_foreach (json_object_get(report, "users"), index, user)
        width = (int)max_u64(width, strlen(json_text_at(user, "name")));
    printf("%-*s  ROLES\n", width, "NAME");
    json_array_foreach (json_object_get(report, "users"), index, user) {
        print_escaped(stdout, json_text_at(user, "name"));
        printf("%*s", width + 2 - (int)strlen(json_text_at(user, "name")), "");
        json_array_foreach (json_object_get(user, "roles"), nth, role)
            printf("%s%s", nth ? "," : "", json_string_value(role));
        putchar('\n');
    }
}

static int run_list(const struct invocation *call)
{
    return each_ask(call, EMPTY_REQUEST(USER_LIST, user_list), PMWAL__REPLY__KIND_USERS,
                    show_users);
}

const struct command user_list_command = {
    .name = "user list",
    .summary = "List the network accounts",
    .description = "Shows each account's name and roles." EACH_DESCRIPTION,
    .example = "pmwal user list --json",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL | TAKES_JSON,
    .run = run_list,
};
