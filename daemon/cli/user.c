/* pmwal user add, remove and list. */
#include <libpq-fe.h>

#include "base/text.h"
#include "cli/each.h"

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

static int run_add(const struct invocation *call)
{
    AUTO_FREE char *password = NULL;
    AUTO_FREE char *verifier = NULL;
    Pmwal__UserChange change = PMWAL__USER_CHANGE__INIT;
    char names[32] = "";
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
    char *end = names;
    for (unsigned i = 0; i < ROLE_COUNT; i++)
        if (roles & 1U << i)
            end = stpcpy(stpcpy(end, *names ? "," : ""), role_names[i]);
    change.name = call->operands[0];
    change.roles = names;
    change.replace = option_given(call, "replace");
    if (!read_password(&password, &err) || !make_verifier(password, change.name, &verifier, &err))
        return command_fail(call, &err);
    change.verifier = verifier;
    return each_confirm(call, REQUEST(USER_ADD, user_add, &change),
                        "User \"%s\" may connect, with the roles: %s.", change.name, names);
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

static void show_users(const struct errand *errand, const json_t *report)
{
    (void)errand;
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
