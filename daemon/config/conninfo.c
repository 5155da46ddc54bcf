#include "config/conninfo.h"

#include <stdio.h>

#include "base/text.h"

bool conninfo_may_be_secret(const char *text)
{
    const char *scheme_end = strstr(text, "://");
    const char *colon = scheme_end ? strchr(scheme_end + 1, ':') : NULL;
    return strcasestr(text, "pass") || strcasestr(text, "secret") || (colon && strchr(colon, '@'));
}

bool conninfo_check(const char *text, struct error *err)
{
    AUTO_FREE char *cause = NULL;
    PQconninfoOption *options = PQconninfoParse(text, &cause);
    if (options) {
        PQconninfoFree(options);
        return true;
    }
    /* libpq quotes what it could not read. */
    if (!cause || conninfo_may_be_secret(text))
        error_set(err, ERROR_OTHER, "it is not a valid connection string");
    else
        fail(err, "%.*s", (int)strcspn(cause, "\n"), cause);
    return with_hint(err, "Write it as in \"host=db1 port=5432 user=pmwal\" or "
                          "\"postgresql://pmwal@db1:5432\".");
}

void conninfo_write_pair(FILE *out, const char *keyword, const char *value)
{
    /* In the peers setting, a semicolon outside quotes ends the connection string. */
    const char *quote = value[strcspn(value, " \t\r\n\f\v';")] ? "'" : "";
    fprintf(out, "%s%s=%s", ftell(out) > 0 ? " " : "", keyword, quote);
    print_backslashed(out, value, "'");
    fputs(quote, out);
}

static char *rewrite(const char *text, const struct conninfo_overrides *overrides, bool secrets)
{
    char *result = NULL;
    size_t size;
    FILE *out = open_memstream(&result, &size);
    if (!out)
        return NULL;
    PQconninfoOption *options = PQconninfoParse(text, NULL);
    for (const PQconninfoOption *option = options; option && option->keyword; option++) {
        const char *value = option->val;
        if (overrides->host && strcmp(option->keyword, "host") == 0)
            value = overrides->host;
        if (overrides->host && strcmp(option->keyword, "hostaddr") == 0)
            value = NULL;
        if (overrides->port && strcmp(option->keyword, "port") == 0)
            value = overrides->port;
        if (overrides->user && strcmp(option->keyword, "user") == 0)
            value = overrides->user;
        /* libpq marks passwords with "*", and keys as options for debugging. */
        if (value && value[0] && (secrets || option->dispchar[0] == '\0'))
            conninfo_write_pair(out, option->keyword, value);
    }
    PQconninfoFree(options);
    fclose(out);
    return result;
}

char *conninfo_without_secrets(const char *text, const struct conninfo_overrides *overrides)
{
    return rewrite(text, overrides ? overrides : &(struct conninfo_overrides){0}, false);
}

char *conninfo_moved(const char *text, const char *host, const char *port)
{
    return rewrite(text, &(struct conninfo_overrides){.host = host, .port = port}, true);
}

static size_t count_commas(const char *list)
{
    size_t count = 0;
    for (; *list; list++)
        count += *list == ',';
    return count;
}

const char *conninfo_option(const PQconninfoOption *options, const char *keyword)
{
    for (; options->keyword; options++)
        if (strcmp(options->keyword, keyword) == 0 && options->val)
            return options->val;
    return "";
}

/* Adds a list for this many hosts. One item serves them all. */
static void write_items(FILE *out, const char *list, size_t hosts)
{
    for (size_t i = 0; i < (strchr(list, ',') ? 1 : hosts); i++) {
        if (i > 0)
            fputc(',', out);
        print_backslashed(out, list, "'");
    }
}

/* Of two values for a keyword, the later counts. */
static void write_lists(FILE *out, const PQconninfoOption *old, const char *host, const char *port)
{
    const char *const added[][2] = {{"host", host}, {"hostaddr", ""}, {"port", port}};
    size_t old_hosts = 1 + max_u64(count_commas(conninfo_option(old, "host")),
                                   count_commas(conninfo_option(old, "hostaddr")));
    for (size_t i = 0; i < COUNT_OF(added); i++) {
        const char *list = conninfo_option(old, added[i][0]);
        if (!*added[i][1] && !*list)
            continue;
        fprintf(out, " %s='", added[i][0]);
        write_items(out, added[i][1], 1 + count_commas(host));
        fputc(',', out);
        write_items(out, list, old_hosts);
        fputc('\'', out);
    }
}

PGconn *conninfo_resolve(const char *text)
{
    /* An invalid sslmode makes libpq stop before it connects. */
    return PQconnectStartParams((const char *[]){"dbname", "sslmode", NULL},
                                (const char *[]){text, "none of them", NULL}, true);
}

PQconninfoOption *conninfo_resolved_options(const char *text)
{
    PGconn *probe = conninfo_resolve(text);
    PQconninfoOption *options = PQconninfo(probe);
    PQfinish(probe);
    return options;
}

void conninfo_free_options(PQconninfoOption **options)
{
    PQconninfoFree(*options);
}

char *conninfo_with_first_host(const char *text, const char *host, const char *port)
{
    AUTO_OPTIONS PQconninfoOption *effective = conninfo_resolved_options(text);
    AUTO_FREE char *keywords = conninfo_moved(text, NULL, NULL);
    AUTO_FREE char *result = NULL;
    size_t size;
    FILE *out = effective && keywords ? open_memstream(&result, &size) : NULL;
    if (out) {
        fputs(keywords, out);
        write_lists(out, effective, host, port);
        fclose(out);
    }
    return result ? conninfo_moved(result, NULL, NULL) : NULL;
}

char *conninfo_value(const char *text, const char *keyword)
{
    AUTO_OPTIONS PQconninfoOption *options = PQconninfoParse(text, NULL);
    const char *value = options ? conninfo_option(options, keyword) : "";
    return *value ? strdup(value) : NULL;
}

struct path conninfo_database(const char *text)
{
    AUTO_FREE char *named = conninfo_value(text, "dbname");
    return path_format("%s", named && strcmp(named, "replication") != 0 ? named : "postgres");
}

bool conninfo_is_bare_host(const char *server)
{
    return !strchr(server, '=') && !strstr(server, "://");
}

char *conninfo_of_daemon(const char *server)
{
    if (conninfo_is_bare_host(server))
        return conninfo_moved("", server, DAEMON_DEFAULT_PORT);
    /* A default would override the port in a service file. */
    AUTO_FREE char *service = conninfo_value(server, "service");
    AUTO_FREE char *port = conninfo_value(server, "port");
    bool has_port = service || (port && port[strspn(port, ",")]);
    return conninfo_moved(server, NULL, has_port ? NULL : DAEMON_DEFAULT_PORT);
}

struct daemon_label conninfo_label(const char *server)
{
    struct daemon_label label = {"unnamed"};
    AUTO_FREE char *full = conninfo_of_daemon(server);
    if (!full)
        return label;
    AUTO_FREE char *host = conninfo_value(full, "host");
    AUTO_FREE char *address = conninfo_value(full, "hostaddr");
    AUTO_FREE char *service = conninfo_value(full, "service");
    AUTO_FREE char *port = conninfo_value(full, "port");
    const char *name = host ? host : address ? address : service;
    /* A long socket directory is told apart by its end. */
    size_t excess = name ? strlen(name) - min_u64(strlen(name), sizeof(label.text) - 16) : 0;
    snprintf(label.text, sizeof(label.text), "%s%s%s", name ? name + excess : "", port ? ":" : "",
             port ? port : "");
    return label;
}
