#include "cli/calling_server.h"

#include "cli/pgdata.h"
#include "cli/programs.h"

#define OPTIONS_MAX 256
#define FIRST_PREFETCHING_MAJOR 15

/* Runs the server's own command line with -C, since that may name the configuration file or
 * override it. postmaster.opts has the program, and then each argument in double quotes. NULL if
 * that fails.
 */
static char *setting(const char *name)
{
    AUTO_FREE char *line = pgdata_read(".", "postmaster.opts");
    const char *words[OPTIONS_MAX] = {line, "-C", name};
    char *value = NULL;
    struct error ignored;
    if (!line)
        return NULL;
    size_t length = strlen(line);
    length -= length > 0 && line[length - 1] == '\n';
    length -= length > 0 && line[length - 1] == '"';
    line[length] = '\0';
    const char *separator = " \"";
    size_t count = 3;
    for (char *next = line; count < OPTIONS_MAX - 1 && (next = strstr(next, separator)); count++) {
        *next = '\0';
        next += strlen(separator);
        separator = "\" \"";
        /* The server has changed its working directory since. */
        words[count] = strcmp(words[count - 1], "-D") == 0 && next[0] != '/' ? "." : next;
    }
    return program_run(words, &value, &ignored) ? value : NULL;
}

/* pmwal knows a padded segment, and stores it as a partial one. */
static bool only_runs_pmwal(const char *command)
{
    return !strpbrk(command, ";&|\n") &&
           (strstr(command, "pmwal archive-push ") || strstr(command, "pmwal' archive-push ") ||
            strstr(command, "pmwal\" archive-push "));
}

bool server_archives_elsewhere(void)
{
    AUTO_FREE char *mode = setting("archive_mode");
    if (!mode || strcmp(mode, "always") != 0)
        return false;
    AUTO_FREE char *command = setting("archive_command");
    return !command || !only_runs_pmwal(command);
}

bool server_may_prefetch(void)
{
    AUTO_FREE char *version = pgdata_read(".", "PG_VERSION");
    return version && strtol(version, NULL, 10) >= FIRST_PREFETCHING_MAJOR &&
           access("recovery.signal", F_OK) == 0;
}
