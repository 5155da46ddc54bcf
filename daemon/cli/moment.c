#include "cli/moment.h"

#include <ctype.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/scratch.h"

#define TEXT_MAX 200
#define OFFSET_HOURS_MAX 15
#define ANSWER "<moment>"

/* The text arrives in hexadecimal, so none of it is SQL. It has needed the local zone if it means
 * something else in another. Single-user mode takes a line as a command. */
static const char script[] =
    "CREATE FUNCTION parse(t text) RETURNS timestamptz LANGUAGE plpgsql AS $$ BEGIN"
    "  IF t ~* '\\sago\\s*$' THEN RETURN now() + t::interval; END IF;"
    "  BEGIN RETURN t::timestamptz; EXCEPTION WHEN data_exception THEN"
    "    IF t !~* '^\\s*\\d+:' THEN RAISE; END IF; END;"
    "  RETURN ('today ' || t)::timestamptz;"
    " END $$\n"
    "CREATE FUNCTION answer(t text) RETURNS text LANGUAGE plpgsql AS $$"
    " DECLARE zone text := current_setting('TimeZone'); moment timestamptz; BEGIN"
    "  moment := parse(t);"
    "  IF moment NOT BETWEEN '1970-01-02' AND '9999-01-01' THEN RETURN '!out of range'; END IF;"
    "  SET TimeZone = '<+1307>-13:07';"
    "  RETURN to_char(moment AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS.US') ||"
    "    CASE WHEN parse(t) = moment THEN '' ELSE zone END;"
    " EXCEPTION WHEN data_exception THEN RETURN '!' || SQLERRM;"
    " END $$\n"
    "SELECT '" ANSWER "' || answer(convert_from(decode('%s', 'hex'), 'SQL_ASCII')) || '" ANSWER
    "'\n";

/* In the pattern, 9 stands for a digit. */
static bool has_shape(const char *text, const char *pattern)
{
    for (; *pattern; pattern++, text++)
        if (*pattern == '9' ? !isdigit((unsigned char)*text) : *text != *pattern)
            return false;
    return true;
}

static int two_digits(const char *text)
{
    return 10 * (text[0] - '0') + text[1] - '0';
}

const char *moment_read_utc(const char *text, int64_t *time)
{
    struct tm parts = {0};
    const char *rest =
        has_shape(text, "9999-99-99 99:99:99") ? strptime(text, "%Y-%m-%d %H:%M:%S", &parts) : NULL;
    if (!rest)
        return NULL;
    int day = parts.tm_mday;
    int second = parts.tm_sec;
    *time = timegm(&parts) * US_PER_S;
    /* timegm would turn February 30 into a day of March. */
    if (parts.tm_mday != day || parts.tm_sec != second)
        return NULL;
    if (has_shape(rest, ".9")) {
        rest++;
        for (int64_t unit = US_PER_S / 10; unit > 0 && has_shape(rest, "9"); unit /= 10)
            *time += unit * (*rest++ - '0');
    }
    return rest;
}

static bool read_exact(const char *text, int64_t *time)
{
    const char *offset = moment_read_utc(text, time);
    if (!offset || *time < 0 || (*offset != '+' && *offset != '-') || !has_shape(offset + 1, "99"))
        return false;
    bool has_minutes = has_shape(offset + 3, ":99");
    int hours = two_digits(offset + 1);
    int minutes = has_minutes ? two_digits(offset + 4) : 0;
    *time -= US_PER_S * 60 * (60 * hours + minutes) * (*offset == '+' ? 1 : -1);
    return offset[has_minutes ? 6 : 3] == '\0' && hours <= OFFSET_HOURS_MAX && minutes < 60;
}

/* PostgreSQL refuses root, so root lends the directory to another user. */
static bool choose_user(const char *directory, struct program_setup *setup, struct error *err)
{
    if (geteuid() != 0)
        return true;
    const struct passwd *user = getpwnam("postgres");
    user = user ? user : getpwnam("nobody");
    if (!user)
        return fail(err, "there is no user \"postgres\" or \"nobody\" to run PostgreSQL as");
    setup->user = user->pw_uid;
    setup->group = user->pw_gid;
    return chown(directory, setup->user, setup->group) == 0 ||
           fail_errno(err, "could not change the owner of \"%s\"", directory);
}

/* initdb finds the local zone, and puts it in the cluster's settings. */
static bool ask_postgres(const char *text, const struct programs *programs, char **output,
                         struct error *err)
{
    AUTO_SCRATCH struct scratch scratch = {0};
    AUTO_CLOSE int input = memfd_create("script", MFD_CLOEXEC);
    struct program_setup setup = {.programs = programs, .directory = scratch.path.text};
    char hex[2 * TEXT_MAX + 1] = "";
    for (size_t i = 0; text[i]; i++)
        snprintf(hex + 2 * i, 3, "%02x", (unsigned char)text[i]);
    if (input < 0 || dprintf(input, script, hex) < 0 || lseek(input, 0, SEEK_SET) != 0)
        return fail_errno(err, "could not write a script");
    if (!scratch_create(&scratch, err) || !choose_user(scratch.path.text, &setup, err) ||
        !program_run_with(&setup,
                          WORDS("initdb", "--pgdata=data", "--no-sync", "--no-locale",
                                "--auth=reject", "--username=pmwal", "--wal-segsize=1"),
                          NULL, err))
        return false;
    setup.input = input;
    return program_run_with(
        &setup,
        WORDS("postgres", "--single", "-D", "data", "-F", "-c", "shared_buffers=1MB", "template1"),
        output, err);
}

static bool refuse(const char *text, const char *cause, struct error *err)
{
    fail_as(err, ERROR_OPTION, "\"%.60s\" is not a time: %s", text, cause);
    return with_hint(err, "Write it as in \"2026-03-01 14:05:00+01\", \"yesterday 14:05\", "
                          "\"14:05\" or \"10 minutes ago\".");
}

bool moment_parse(const char *text, const struct programs *programs, struct moment *moment,
                  struct error *err)
{
    AUTO_FREE char *output = NULL;
    *moment = (struct moment){0};
    if (read_exact(text, &moment->time))
        return true;
    if (strlen(text) > TEXT_MAX)
        return refuse(text, "it is too long", err);
    if (!ask_postgres(text, programs, &output, err))
        return with_context(err, "could not have PostgreSQL read the time \"%s\"", text) ||
               with_hint(err, "A time in the form \"2026-03-01 14:05:00+01\" needs no server.");
    char *answer = strstr(output, ANSWER);
    char *end = answer ? strstr(answer + 1, ANSWER) : NULL;
    if (!end)
        return refuse(text, "PostgreSQL gave no answer", err);
    *end = '\0';
    answer += strlen(ANSWER);
    const char *zone = moment_read_utc(answer, &moment->time);
    if (!zone)
        return refuse(text, answer + (*answer == '!'), err);
    snprintf(moment->assumed_zone, sizeof(moment->assumed_zone), "%s", zone);
    return true;
}

struct moment_text moment_format(int64_t time)
{
    struct moment_text out = {""};
    struct tm parts = {0};
    int64_t fraction = (time % US_PER_S + US_PER_S) % US_PER_S;
    localtime_r(&(time_t){(time - fraction) / US_PER_S}, &parts);
    long minutes = labs(parts.tm_gmtoff) / 60;
    size_t length = strftime(out.text, sizeof(out.text), "%Y-%m-%d %H:%M:%S", &parts);
    length +=
        (size_t)snprintf(out.text + length, sizeof(out.text) - length, ".%06" PRId64 "%c%02ld",
                         fraction, parts.tm_gmtoff < 0 ? '-' : '+', minutes / 60);
    if (minutes % 60 != 0)
        snprintf(out.text + length, sizeof(out.text) - length, ":%02ld", minutes % 60);
    return out;
}

struct moment_text moment_describe(const struct moment *moment)
{
    struct moment_text out = moment_format(moment->time);
    size_t length = strlen(out.text);
    if (*moment->assumed_zone)
        snprintf(out.text + length, sizeof(out.text) - length, " (time zone %s assumed)",
                 moment->assumed_zone);
    return out;
}
