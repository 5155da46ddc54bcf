/* Which path commits take under direct commit, and whether the primary could start after a crash.
 */
#include <wordexp.h>

#include "base/text.h"
#include "cli/check/check.h"
#include "config/load.h"

#define CHECK "direct_commit"

void check_direct_commit(struct checkup *checkup)
{
    const Pmwal__DirectCommit *path = checkup->status->direct_commit;
    if (!path)
        return;
    found(&checkup->findings, CHECK, *path->reason ? SEVERITY_NOTE : SEVERITY_OK, "the mode is %s",
          direct_commit_summary(path).text);
    if (*path->reason)
        fix_by(&checkup->findings, "Commits are as safe, only slower. See direct-commit.md.");
}

/* Whether a word is this option, which has its value in the next word unless it is attached. */
static bool is_option(char *const *word, const char *letter, const char *name, const char **value)
{
    const char *option = letter && strncmp(*word, letter, strlen(letter)) == 0 ? letter : name;
    size_t length = strlen(option);
    if (strncmp(*word, option, length) != 0)
        return false;
    *value = (*word)[length] ? *word + length + ((*word)[length] == '=') : word[1];
    return true;
}

/* 0 if that cannot be told from here. */
static size_t count_daemons_in(const char *file)
{
    AUTO_FREE struct settings *settings = malloc(sizeof(*settings));
    struct peers peers;
    struct error ignored;
    return settings && file && *file == '/' &&
                   settings_load(&(struct settings_source){.file = file}, settings, &ignored) &&
                   peers_parse(settings->peers, &peers, &ignored)
               ? 1 + peers.count
               : 0;
}

/* How many daemons a complete-wal command asks; 0 if that cannot be told from here. */
static size_t count_named(const char *command, bool on_this_host)
{
    const char *file = PMWAL_SETTINGS_FILE;
    const char *value;
    bool has_file = false;
    bool has_store = false;
    size_t servers = 0;
    wordexp_t words;
    /* The server's shell would expand these, in another environment. */
    if (strpbrk(command, "$`*?[~") || wordexp(command, &words, WRDE_NOCMD) != 0)
        return 0;
    for (char **word = words.we_wordv; *word; word++) {
        servers += is_option(word, NULL, "--server", &value);
        has_store |= is_option(word, "-D", "--directory", &value);
        has_file |= is_option(word, "-c", "--config", &file);
    }
    size_t count = servers                  ? servers
                   : has_store && !has_file ? 1
                   : on_this_host           ? count_daemons_in(file)
                                            : 0;
    wordfree(&words);
    return count;
}

/* One that does not answer may be in the rule. */
static size_t count_in_rule(const struct overview *overview)
{
    size_t count = 0;
    FOR_EACH_MEMBER (member, &overview->group)
        count += !member->answered || quorum_covers(&overview->rule, member_name(member));
    return count;
}

/* The command may hold a password, so no finding shows it. */
static void check_reach(struct checkup *checkup, const char *command, bool on_this_host)
{
    struct findings *findings = &checkup->findings;
    const struct overview *overview = checkup->overview;
    size_t all = count_in_rule(overview);
    size_t needed = all + 1 - min_u64(all, overview->rule.needed);
    size_t named = count_named(command, on_this_host);
    if (named == 0) {
        found(findings, CHECK, SEVERITY_NOTE,
              "which daemons wal_complete_command asks cannot be seen from here");
        fix_by(findings, "See that it names each, by --server or in peers.");
    } else if (named >= all) {
        found(findings, CHECK, SEVERITY_OK, "wal_complete_command asks %zu daemon%s", named,
              plural(named));
    } else {
        found(findings, CHECK, SEVERITY_WARNING,
              "wal_complete_command asks %zu of the %zu daemons, so after a crash the primary %s",
              named, all,
              named < needed ? "may wait for ever" : "may wait for one that it could do without");
        fix_by(findings, "Give it --server for each daemon, or -c with a file that sets peers.");
    }
}

/* The server replaces %p and %%, and stops at any other. */
static bool has_valid_placeholders(const char *command, bool *has_path)
{
    *has_path = false;
    for (const char *c = strchr(command, '%'); c; c = strchr(c + 2, '%')) {
        if (c[1] != 'p' && c[1] != '%')
            return false;
        *has_path |= c[1] == 'p';
    }
    return true;
}

static bool runs_pmwal(const char *command)
{
    const char *word = strstr(command, "complete-wal");
    return word && (strstr(word, "complete-wal ") || strcmp(word, "complete-wal") == 0);
}

static void check_command(struct checkup *checkup, const char *command, bool on_this_host)
{
    struct findings *findings = &checkup->findings;
    bool has_path;
    if (!has_valid_placeholders(command, &has_path)) {
        found(findings, CHECK, SEVERITY_WARNING,
              "wal_complete_command has a placeholder other than %%p, so after a crash the "
              "primary would not start");
        fix_by(findings, "Write %%p for the path of pg_wal, and %%%% for a percent sign.");
    } else if (!runs_pmwal(command)) {
        found(findings, CHECK, SEVERITY_NOTE, "wal_complete_command may not run pmwal");
        fix_by(findings, "See that it runs \"pmwal complete-wal\", for every daemon.");
    } else if (!has_path) {
        found(findings, CHECK, SEVERITY_WARNING,
              "wal_complete_command has no %%p, so after a crash the primary may wait for ever");
        fix_by(findings, "Give complete-wal %%p, the path of pg_wal, as its last argument.");
    } else {
        check_reach(checkup, command, on_this_host);
    }
    found(findings, CHECK, SEVERITY_NOTE, "this check has not run wal_complete_command");
    fix_by(findings, "Run it once on the primary's host, as the server's user, with the path of "
                     "pg_wal for %%p. That is harmless while the server runs.");
}

/* A stock server has neither setting, and most roles may not see the command. */
void check_wal_completion(struct checkup *checkup)
{
    struct findings *findings = &checkup->findings;
    AUTO_RESULT PGresult *row =
        check_query(checkup, CHECK,
                    "SELECT (SELECT setting FROM pg_settings WHERE name = 'wal_complete_command'),"
                    " inet_server_addr() IS NULL OR inet_server_addr() = inet_client_addr(),"
                    " quote_ident(current_user)"
                    " WHERE current_setting('wal_direct_commit', true) = 'remote'");
    if (!row || PQntuples(row) == 0)
        return;
    const char *command = PQgetvalue(row, 0, 0);
    if (PQgetisnull(row, 0, 0)) {
        found(findings, CHECK, SEVERITY_NOTE, "this role may not see wal_complete_command");
        fix_by(findings, "On the primary: GRANT pg_read_all_settings TO %s;",
               PQgetvalue(row, 0, 2));
    } else if (!*command) {
        found(findings, CHECK, SEVERITY_WARNING,
              "wal_direct_commit is remote, but wal_complete_command is not set");
        fix_by(findings, "On the primary: ALTER SYSTEM SET wal_complete_command = 'pmwal "
                         "complete-wal %%p'; SELECT pg_reload_conf();");
    } else {
        check_command(checkup, command, *PQgetvalue(row, 0, 1) == 't');
    }
}
