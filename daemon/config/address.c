#include "config/address.h"

#include <stdio.h>

#include "base/text.h"
#include "util/base.h"

bool address_parse(const char *text, struct address *address, struct error *err)
{
    const char *colon = strrchr(text, ':');
    char *end = NULL;
    long port = colon ? strtol(colon + 1, &end, 10) : 0;
    size_t length = colon ? (size_t)(colon - text) : 0;
    bool bracketed = length >= 2 && text[0] == '[' && text[length - 1] == ']';
    if (port < 1 || port > UINT16_MAX || *end || length >= sizeof(address->host) ||
        (!bracketed && strcspn(text, ":/ ") < length)) {
        fail(err, "it is not a host and a port");
        return with_hint(err, "Write it as in localhost:9480, [::1]:9480 or *:9480.");
    }
    if (bracketed)
        length -= 2;
    else if (length == 1 && text[0] == '*')
        length = 0;
    snprintf(address->host, sizeof(address->host), "%.*s", (int)length, text + bracketed);
    snprintf(address->port, sizeof(address->port), "%u", (uint16_t)port);
    return true;
}

bool server_address_parse(const char *text, struct address *address, struct error *err)
{
    const char *colon = strrchr(text, ':');
    bool bracketed = text[0] == '[';
    /* An IPv6 address outside brackets has colons, and no port. */
    bool has_port = colon && (bracketed ? colon[-1] == ']' : colon == strchr(text, ':'));
    size_t length = has_port ? (size_t)(colon - text) : strlen(text);
    char *end = "";
    long port = has_port ? strtol(colon + 1, &end, 10) : 1;
    size_t edges = bracketed && length > 2 && text[length - 1] == ']' ? 2 : 0;
    if (length == 0 || length >= sizeof(address->host) || (bracketed && !edges) || port < 1 ||
        port > UINT16_MAX || *end || text[strcspn(text, text[0] == '/' ? "," : ",=/@ ")]) {
        fail(err, "it is not a host with an optional port, as in db2:5432");
        return with_hint(err, "The user and the other options are those of primary_conninfo.");
    }
    *address = (struct address){0};
    snprintf(address->host, sizeof(address->host), "%.*s", (int)(length - edges), text + bracketed);
    if (has_port)
        snprintf(address->port, sizeof(address->port), "%u", (uint16_t)port);
    return true;
}

bool host_is_loopback(const char *address)
{
    return starts_with(address, "127.") || strcmp(address, "::1") == 0;
}

char *split_server(const char *server, char host[NI_MAXHOST])
{
    snprintf(host, NI_MAXHOST, "%s", server);
    char *colon = strrchr(host, ':');
    if (!colon)
        return NULL;
    *colon = '\0';
    return colon + 1;
}
