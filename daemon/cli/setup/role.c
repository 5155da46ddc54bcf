/* The daemon's role on the primary, its password, and its lines in pg_hba.conf. */
#include <ctype.h>
#include <openssl/rand.h>
#include <sys/stat.h>

#include "base/text.h"
#include "cli/setup/setup.h"

#define PASSWORD_BYTES 24

enum login {
    LOGIN_WORKS,
    LOGIN_PASSWORD, /* it is missing or wrong */
    LOGIN_BARRED,   /* by pg_hba.conf */
    LOGIN_FAILS,
};

/* The server's messages may be translated, but these words are kept. libpq's own are in English. */
static enum login try_login(const struct setup *setup, const char *database, struct error *err)
{
    AUTO_CONNECTION struct connection conn = CONNECTION_INIT;
    if (setup_connect(&conn, setup->settings.primary_conninfo, setup->role.text, NULL, database,
                      err))
        return LOGIN_WORKS;
    if (conn.needs_password || strstr(err->message, "password"))
        return LOGIN_PASSWORD;
    return strstr(err->message, "pg_hba.conf") || strstr(err->message, "Ident ") ||
                   strstr(err->message, "Peer ")
               ? LOGIN_BARRED
               : LOGIN_FAILS;
}

static struct path hba_token(const char *name)
{
    static const char *const keywords[] = {"all", "sameuser", "samerole", "replication"};
    bool plain = !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_")];
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        plain &= strcmp(name, keywords[i]) != 0;
    return path_format(plain ? "%s" : "\"%s\"", name);
}

/* The lines go to standard output, from where they can be copied. */
static bool name_hba_lines(struct setup *setup, bool replication, const char *database,
                           struct error *err)
{
    AUTO_RESULT PGresult *row = NULL;
    AUTO_FREE char *host = conninfo_value(setup->settings.primary_conninfo, "host");
    AUTO_FREE char *numeric = conninfo_value(setup->settings.primary_conninfo, "hostaddr");
    struct error cause = *err;
    if (!setup_sql(setup, "SELECT current_setting('hba_file'), inet_client_addr()::text", NULL,
                   &row, err))
        return false;
    bool local = !numeric && (!host || strchr("/@", *host));
    const char *address = !PQgetisnull(row, 0, 1)            ? PQgetvalue(row, 0, 1)
                          : host && strcmp(host, "::1") == 0 ? "::1/128"
                                                             : "127.0.0.1/32";
    struct path databases[] = {{"replication"}, hba_token(database ? database : "")};
    for (size_t i = !replication; i < (database ? 2 : 1); i++)
        say("%s  %s  %s  %s%sscram-sha-256", local ? "local" : "host", databases[i].text,
            hba_token(setup->role.text).text, local ? "" : address, local ? "" : "  ");
    fail(err, "pg_hba.conf does not let role \"%s\" in: %s", setup->role.text, cause.message);
    return with_hint(
        err,
        "Put the line%s above in \"%s\" on the primary, before any other that matches. "
        "Then run SELECT pg_reload_conf() there, and setup again.",
        replication && database ? "s" : "", PQgetvalue(row, 0, 0));
}

/* The daemon streams over one connection, and looks at the primary over an ordinary one. A server
 * consults pg_hba.conf before it looks for the role, so this works before that exists. */
static bool try_logins(struct setup *setup, enum login *outcome, struct error *err)
{
    struct path database = conninfo_database(setup->settings.primary_conninfo);
    struct error second;
    enum login stream = try_login(setup, NULL, err);
    enum login sql = try_login(setup, database.text, &second);
    if (stream != LOGIN_BARRED && (stream == LOGIN_WORKS || sql == LOGIN_BARRED))
        *err = second;
    *outcome = stream == LOGIN_WORKS ? sql : stream;
    if (*outcome == LOGIN_FAILS && stream == LOGIN_WORKS)
        error_set_hint(err, "Let the role connect to that database, or name another in -d.");
    return (stream != LOGIN_BARRED && sql != LOGIN_BARRED) ||
           name_hba_lines(setup, stream == LOGIN_BARRED, sql == LOGIN_BARRED ? database.text : NULL,
                          err);
}

/* What the daemon would present, as after a run that ended before it had made the role. */
static char *known_password(const struct setup *setup)
{
    AUTO_FREE char *keywords = conninfo_moved(setup->settings.primary_conninfo, NULL, NULL);
    AUTO_FREE char *conninfo = keywords ? text_format("%s dbname=replication", keywords) : NULL;
    if (!conninfo)
        return NULL;
    PGconn *probe = conninfo_resolve(conninfo);
    char *password = PQpass(probe) && *PQpass(probe) ? strdup(PQpass(probe)) : NULL;
    PQfinish(probe);
    return password;
}

static bool choose_password(struct setup *setup, struct error *err)
{
    unsigned char random[PASSWORD_BYTES];
    setup->sets_password = true;
    if ((setup->password = known_password(setup)))
        return true;
    if (RAND_bytes(random, sizeof(random)) != 1)
        return fail(err, "could not make a password: there are no random numbers");
    if (!(setup->password = malloc(2 * sizeof(random) + 1)))
        return fail_memory(err);
    for (size_t i = 0; i < sizeof(random); i++)
        sprintf(setup->password + 2 * i, "%02x", random[i]);
    setup->saves_password = true;
    return true;
}

static bool check_role_name(const char *name, struct error *err)
{
    bool plain = strlen(name) < SETTING_NAME_MAX && !strpbrk(name, "\"*");
    for (const char *c = name; *c; c++)
        plain &= !iscntrl((unsigned char)*c);
    return plain || fail(err, "a role's name has up to %d bytes, and no \", * or control character",
                         SETTING_NAME_MAX - 1);
}

/* libpq would ignore it, and others could read the new password. */
static bool check_passfile_is_private(const char *path, struct error *err)
{
    struct stat status;
    if (stat(path, &status) != 0 || !(status.st_mode & (S_IRWXG | S_IRWXO)))
        return true;
    fail(err, "password file \"%s\" is open to other users", path);
    return with_hint(err, "Give it mode 0600.");
}

static bool plan_role(struct setup *setup, FILE *plan, struct error *err)
{
    const char *role = setup->role.text;
    AUTO_RESULT PGresult *row = NULL;
    enum login login;
    if (!check_role_name(role, err) || !check_passfile_is_private(setup->passfile.text, err) ||
        !setup_sql(setup,
                   "SELECT rolcanlogin AND (rolreplication OR rolsuper), rolpassword IS NULL,"
                   " pg_has_role(oid, 'pg_monitor', 'USAGE'), quote_ident(rolname)"
                   " FROM pg_authid WHERE rolname = %s",
                   role, &row, err))
        return false;
    setup->creates_role = PQntuples(row) == 0;
    setup->grants_monitor = !column_is_true(row, 2);
    if (!setup->creates_role && !column_is_true(row, 0)) {
        fail(err, "role \"%s\" exists, and may not log in for replication", role);
        return with_hint(err, "Run ALTER ROLE %s LOGIN REPLICATION, or name a new one with --role.",
                         PQgetvalue(row, 0, 3));
    }
    if (!try_logins(setup, &login, err))
        return false;
    if (setup->creates_role || (login == LOGIN_PASSWORD && column_is_true(row, 1))) {
        if (!choose_password(setup, err))
            return false;
    } else if (login == LOGIN_PASSWORD) {
        /* Another daemon may log in with it, and commits would hang once that reconnects. */
        error_add_context(err, "role \"%s\" exists, and setup does not change its password", role);
        return with_hint(
            err,
            "Put its password in \"%s\", with mode 0600, as *:*:*:%s:PASSWORD. Or name "
            "a new role with --role.",
            setup->passfile.text, role);
    } else if (login == LOGIN_FAILS) {
        return false;
    }
    if (setup->saves_password)
        say_to(plan, "Save a random password in \"%s\".", setup->passfile.text);
    if (setup->creates_role)
        say_to(plan, "Create role \"%s\" with REPLICATION and pg_monitor.", role);
    else if (setup->sets_password)
        say_to(plan, "Give role \"%s\", which has no password, that of \"%s\".", role,
               setup->passfile.text);
    if (!setup->creates_role && setup->grants_monitor)
        say_to(plan, "Grant pg_monitor to role \"%s\".", role);
    return true;
}

/* For any host, so that it still holds after a failover. */
static bool save_password(const struct setup *setup, struct error *err)
{
    AUTO_FREE char *old = NULL;
    AUTO_FREE char *text = NULL;
    size_t size;
    if (!setup_read_file(setup->passfile.text, &old, err))
        return false;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return fail_memory(err);
    fprintf(out, "%s%s*:*:*:", old, *old && old[strlen(old) - 1] != '\n' ? "\n" : "");
    print_backslashed(out, setup->role.text, ":");
    fprintf(out, ":%s\n", setup->password);
    return (fclose(out) == 0 || fail_memory(err)) &&
           setup_write_file(setup->passfile.text, 0600, text, err);
}

/* Only a verifier is sent, so the password reaches no log. */
static bool change_role(struct setup *setup, struct error *err)
{
    PGconn *pg = setup->primary.pg;
    AUTO_FREE char *role = PQescapeIdentifier(pg, setup->role.text, strlen(setup->role.text));
    AUTO_FREE char *verifier =
        setup->sets_password
            ? PQencryptPasswordConn(pg, setup->password, setup->role.text, "scram-sha-256")
            : NULL;
    if (!role || (setup->sets_password && !verifier))
        return fail_libpq(err, "could not prepare the role", PQerrorMessage(pg));
    return (!verifier ||
            connection_run(&setup->primary, NULL, err,
                           setup->creates_role ? "CREATE ROLE %s LOGIN REPLICATION PASSWORD '%s'"
                                               : "ALTER ROLE %s PASSWORD '%s'",
                           role, verifier)) &&
           (!setup->grants_monitor ||
            connection_run(&setup->primary, NULL, err, "GRANT pg_monitor TO %s", role));
}

/* The file comes first: a role whose password was never saved would stop the next run. */
static bool apply_role(struct setup *setup, struct error *err)
{
    enum login login;
    if ((setup->saves_password && !save_password(setup, err)) || !change_role(setup, err) ||
        !try_logins(setup, &login, err))
        return false;
    return login == LOGIN_WORKS;
}

const struct setup_step role_step = {"Preparing the role", plan_role, apply_role};
