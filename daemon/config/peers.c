#include "config/peers.h"

#include <ctype.h>
#include <stdio.h>

#include "config/conninfo.h"

#define BLANKS " \t\r\n\f\v"
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:%"

static bool is_uri(const char *entry)
{
    return strncmp(entry + strcspn(entry, ":=;" BLANKS), "://", strlen("://")) == 0;
}

/* As libpq reads a value, except that ";" ends one that is not quoted. */
static char *skip_value(char *text)
{
    text += strspn(text, BLANKS);
    bool quoted = *text == '\'';
    for (text += quoted; *text && !strchr(quoted ? "'" : ";" BLANKS, *text); text++)
        text += text[0] == '\\' && text[1];
    return text + (quoted && *text);
}

/* Finds the entry's end. It counts the hosts, since libpq would keep only the last. */
static char *skip_entry(char *text, size_t *hosts)
{
    *hosts = 0;
    if (is_uri(text))
        return text + strcspn(text, ";");
    while (*(text += strspn(text, BLANKS)) && *text != ';') {
        size_t length = strcspn(text, "=;" BLANKS);
        *hosts += length == strlen("host") && strncmp(text, "host", length) == 0;
        text += length;
        text += strspn(text, BLANKS);
        if (*text == '=')
            text = skip_value(text + 1);
    }
    return text;
}

static bool refuse_several(struct error *err)
{
    fail(err, "it names more than one host");
    return with_hint(err, "Separate the daemons with \";\", as in 'wal2; host=wal3 port=5481'.");
}

static bool check_host(const char *host, struct error *err)
{
    const char *colon = strchr(host, ':');
    if (host[strcspn(host, "," BLANKS)])
        return refuse_several(err);
    if (*host == '/' || (!host[strspn(host, HOST_CHARACTERS)] &&
                         (!colon || colon != strrchr(host, ':')))) /* IPv6 has several */
        return true;
    fail(err, "it is neither a host name nor a connection string");
    return with_hint(err, "Write it as in \"wal2\" or \"host=wal2 port=5481 user=peer\".");
}

static bool check_entry(const char *entry, size_t hosts, struct error *err)
{
    if (conninfo_is_bare_host(entry))
        return check_host(entry, err);
    if (!conninfo_check(entry, err))
        return false;
    AUTO_FREE char *host = conninfo_value(entry, "host");
    AUTO_FREE char *address = conninfo_value(entry, "hostaddr");
    AUTO_FREE char *service = conninfo_value(entry, "service");
    if (hosts > 1 || (host && strchr(host, ',')) || (address && strchr(address, ',')))
        return refuse_several(err);
    return host || address || service || fail(err, "it names no host");
}

static bool check_last_is_new(const struct peers *peers, struct error *err)
{
    struct daemon_label last = conninfo_label(peers_at(peers, peers->count - 1));
    for (size_t i = 0; i + 1 < peers->count; i++)
        if (strcmp(conninfo_label(peers_at(peers, i)).text, last.text) == 0)
            return fail(err, "it is the same daemon as peer %zu", i + 1);
    return true;
}

/* The rest of a password would otherwise be shown, and looked up, as a host name. */
static bool may_continue_password(const struct peers *peers, const char *entry)
{
    return peers->count > 0 && entry[-1] == '\0' && conninfo_is_bare_host(entry) &&
           conninfo_may_be_secret(peers_at(peers, peers->count - 1));
}

bool peers_parse(const char *text, struct peers *peers, struct error *err)
{
    peers->count = 0;
    snprintf(peers->text, sizeof(peers->text), "%s", text);
    for (char *entry = peers->text, *next; *(entry += strspn(entry, ";" BLANKS)); entry = next) {
        size_t hosts;
        char *end = skip_entry(entry, &hosts);
        next = end + (*end != '\0');
        while (isspace((unsigned char)end[-1]))
            end--;
        *end = '\0';
        if (may_continue_password(peers, entry)) {
            fail(err, "the \";\" after peer %zu could be part of its password", peers->count);
            return with_hint(err, "Quote the password, or put a space after the \";\".");
        }
        if (peers->count == COUNT_OF(peers->starts))
            return fail(err, "there can be at most %zu peers", COUNT_OF(peers->starts));
        peers->starts[peers->count++] = (size_t)(entry - peers->text);
        if (!check_entry(entry, hosts, err) || !check_last_is_new(peers, err))
            return with_context(err, "peer %zu", peers->count);
    }
    return true;
}

bool peers_check(const char *text, struct error *err)
{
    struct peers peers;
    return peers_parse(text, &peers, err);
}

char *peers_without_secrets(const char *text)
{
    struct peers peers;
    struct error ignored;
    char *result = NULL;
    size_t size;
    FILE *out = peers_parse(text, &peers, &ignored) ? open_memstream(&result, &size) : NULL;
    if (!out)
        return NULL;
    for (size_t i = 0; i < peers.count; i++) {
        const char *entry = peers_at(&peers, i);
        AUTO_FREE char *shown =
            conninfo_is_bare_host(entry) ? strdup(entry) : conninfo_without_secrets(entry, NULL);
        fprintf(out, "%s%s", i ? "; " : "", shown ? shown : "");
    }
    fclose(out);
    return result;
}
