/* How a command is declared, and what it gets.
 *
 * A command is a `const struct command` in a file of its own, and a row in cli/commands.c. That
 * declaration is all there is: parsing, --help, the man page, docs/commands.md and completion come
 * from it. Its texts are plain sentences, with `code` in backquotes and "\n" between paragraphs. */
#pragma once

#include <stdio.h>

#include "base/json.h"
#include "client/client.h"
#include "config/clusters.h"
#include "config/load.h"
#include "store/store.h"

enum exit_code {
    EXIT_OK = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
    EXIT_ABSENT = 1,         /* archive-get: the file is known not to exist */
    EXIT_STOP_RESTORE = 200, /* archive-get: anything else; PostgreSQL reads 1 to 125 as the end */
};

struct command_option {
    const char *name;     /* without the dashes */
    char letter;          /* 0 for none */
    const char *argument; /* its placeholder, such as "FILE"; NULL for a flag */
    const char *help;
    const char *setting; /* the setting that its value overrides, or NULL */
    const char *implies; /* the value that a flag gives to that setting */
};

/* The options that commands share. */
enum command_takes {
    TAKES_STORE = 1,     /* -D and -c, and else the default settings file */
    TAKES_SERVER = 2,    /* --server, in place of those */
    TAKES_JSON = 4,      /* --json */
    TAKES_SETTINGS = 8,  /* --set; the command decides whether it needs an archive_dir */
    TAKES_MISTAKES = 16, /* it goes on after a mistake in the file, if it can find the daemon */
    TAKES_SEVERAL = 32,  /* --server more than once; a command without this refuses that */
    TAKES_PEERS = 64,    /* without --server, the local daemon's peers too, unless --no-peers */
    TAKES_ALL = 128,     /* --all, with which the command loads each cluster's settings itself */
    TAKES_OFFSITE = 256, /* --offsite and its kin, in place of a store or a daemon */
};

#define QUORUM_OPTION                                                                              \
    {                                                                                              \
        "quorum", 0, "NAMES",                                                                      \
            "The old primary's `synchronous_standby_names`, in place of what is known of it.",     \
            NULL                                                                                   \
    }

struct invocation;

struct command {
    const char *name;     /* one word or two: "status", "slot drop" */
    const char *operands; /* "NAME PATH" or "[NAME]"; their number is checked. NULL for none. */
    const char *summary;  /* one line, without a full stop */
    const char *description;
    const char *example;                  /* one command a line */
    unsigned takes;                       /* enum command_takes */
    const struct command_option *options; /* its own, ended by {0}; may be NULL */
    /* Returns the exit code. */
    int (*run)(const struct invocation *call);
    /* If set, gives the exit code of every failure: of usage, of the settings, and command_fail.
     * It sees all the options that could be parsed. EXIT_OK leaves the usual code. */
    int (*failure_code)(const struct invocation *call);
};

struct given_option {
    const struct command_option *option;
    const char *value; /* empty for a flag */
};

struct invocation {
    const struct command *command;
    char **operands; /* ended by NULL */
    size_t operand_count;
    struct given_option *options; /* in the order given */
    size_t option_count;
    bool json;
    /* Every --server, or else the local daemon and, with TAKES_PEERS, its peers. Never empty. */
    struct daemon_list daemons;
    const char *server;  /* the first of them: NULL if that is the local daemon */
    const char *offsite; /* the remote that answers in place of the local daemon, or NULL */
    struct peers peers;  /* holds the peers' strings */
    struct settings_source source;
    /* With TAKES_STORE and neither --server nor --offsite, archive_dir and socket_dir are set, and
     * absolute. Otherwise these are the defaults. */
    struct settings settings;
};

/* The last value given to the option of this long name: empty for a flag, NULL if not given. */
const char *option_value(const struct invocation *call, const char *name);
/* Leaves the number alone if the option was not given. */
bool option_number(const struct invocation *call, const char *name, int *number, struct error *err);
bool option_given(const struct invocation *call, const char *name);

/* Prints the error and its hint on standard error. Returns the exit code. */
int command_fail(const struct invocation *call, const struct error *err);
/* The same for a mistake on the command line, with a pointer to --help. */
int command_usage_error(const struct invocation *call, const char *format, ...) PRINTF_LIKE(2);

/* Passes on what a list says of an off-site copy that it could not read. */
void warn_of_finding(const Pmwal__Reply *reply);

/* Fails, with the ways to name one, unless the settings name a store. */
bool command_needs_store(const struct invocation *call, struct error *err);
