/* Finds the command that the first words name. */
#include <fcntl.h>
#include <signal.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include "base/text.h"
#include "cli/commands.h"
#include "walreceiver/connection.h"

/* How many of the words spell the command's name: all of its own, or none. */
static int words_matched(const struct command *command, char **words)
{
    size_t first = strcspn(command->name, " ");
    if (strlen(words[0]) != first || strncmp(words[0], command->name, first) != 0)
        return 0;
    if (!command->name[first])
        return 1;
    return words[1] && strcmp(words[1], command->name + first + 1) == 0 ? 2 : 0;
}

static bool is_in_group(const struct command *command, const char *word)
{
    size_t length = strlen(word);
    return strncmp(command->name, word, length) == 0 && command->name[length] == ' ';
}

static bool asks_for_help(const char *word)
{
    return word && (!strcmp(word, "help") || !strcmp(word, "--help") || !strcmp(word, "-?") ||
                    !strcmp(word, "-h"));
}

static bool print_group_help(const char *word)
{
    bool found = false;
    for (const struct command *const *row = command_table; *row; row++)
        if (is_in_group(*row, word)) {
            fputs(found ? "\n\n" : "", stdout);
            print_command_help(stdout, *row);
            found = true;
        }
    return found;
}

static int refuse(char **words)
{
    struct error err;
    struct suggestion suggestion = {.wrong = words[0]};
    bool group = false;
    for (const struct command *const *row = command_table; *row; row++) {
        suggestion_offer(&suggestion, (*row)->name);
        group |= is_in_group(*row, words[0]);
    }
    error_set(&err, ERROR_OTHER, "unknown command \"%s\"", words[0]);
    if (words[0][0] == '-') {
        error_set(&err, ERROR_OTHER, "a command must come before the options");
        error_set_hint(&err, "As in \"pmwal run -D DIR\". \"pmwal --help\" lists the commands.");
    } else if (group) {
        error_set(&err, ERROR_OTHER, "\"%s\" needs one of its subcommands", words[0]);
        error_set_hint(&err, "\"pmwal %s --help\" lists them.", words[0]);
    } else if (suggestion.best) {
        error_set_hint(&err, "Did you mean \"%s\"?", suggestion.best);
    } else {
        error_set_hint(&err, "\"pmwal --help\" lists the commands.");
    }
    command_fail(NULL, &err);
    /* This may be a mistyped restore_command, which must not pass for the end of WAL. */
    for (; *words; words++)
        if (strstr(*words, "archive-get") || strstr(*words, "pg_wal/RECOVERY"))
            return EXIT_STOP_RESTORE;
    return EXIT_USAGE;
}

/* Else the first file opened would take the place of a closed stream, and get its messages. */
static void occupy_standard_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            abort();
}

/* exit() would tear down Kerberos and OpenSSL under a thread that is still inside them. */
static int finish(int code)
{
    if (!connection_has_abandoned_thread())
        return code;
    fflush(NULL);
#ifdef __SANITIZE_ADDRESS__
    __lsan_do_leak_check();
#endif
    _exit(code);
}

int main(int argc, char **argv)
{
    occupy_standard_streams();
    signal(SIGXFSZ, SIG_IGN); /* a write then fails with a reason */
    bool help = argc > 1 && asks_for_help(argv[1]);
    char **words = argv + 1 + help;
    if (!words[0]) {
        print_overview(help ? stdout : stderr);
        return help ? EXIT_OK : EXIT_USAGE;
    }
    if (strcmp(words[0], "--version") == 0 || strcmp(words[0], "-V") == 0) {
        puts("pmwal " PMWAL_VERSION);
        return EXIT_OK;
    }
    for (const struct command *const *row = command_table; *row; row++) {
        int matched = words_matched(*row, words);
        if (matched && !help)
            return finish(command_invoke(*row, argc - matched, argv + matched));
        if (matched) {
            print_command_help(stdout, *row);
            return EXIT_OK;
        }
    }
    if ((help || asks_for_help(words[1])) && print_group_help(words[0]))
        return EXIT_OK;
    return refuse(words);
}
