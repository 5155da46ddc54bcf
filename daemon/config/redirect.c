#include "config/redirect.h"

#include "config/address.h"
#include "store/table.h"
#include "util/digest.h"

/* A stored format. */
struct redirect {
    uint64_t conninfo_digest; /* of the primary_conninfo that it amends */
    struct server_address address;
};
_Static_assert(sizeof(struct redirect) == 272, "a stored format");

static const struct table_format format = {
    .name = "redirect",
    .magic = "pmwalrdr",
    .version = 1,
    .row_size = sizeof(struct redirect),
    .rows_max = 1,
    .swapped = true,
};

static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;

static uint64_t digest_of(const struct settings *settings)
{
    return digest_add(0, settings->primary_conninfo, strlen(settings->primary_conninfo));
}

/* The text is NULL if there was no memory for it. */
static bool put_conninfo(struct settings *settings, const char *text, const char *host,
                         struct error *err)
{
    if (!text)
        return fail_memory(err);
    if (strlen(text) >= sizeof(settings->primary_conninfo))
        return fail(err, "primary_conninfo is too long for host \"%s\"", host);
    memcpy(settings->primary_conninfo, text, strlen(text) + 1);
    return true;
}

static bool apply(struct server_address *address, struct settings *settings, struct error *err)
{
    address->host[sizeof(address->host) - 1] = address->port[sizeof(address->port) - 1] = '\0';
    AUTO_FREE char *text =
        conninfo_with_first_host(settings->primary_conninfo, address->host, address->port);
    return put_conninfo(settings, text, address->host, err);
}

bool redirect_only_to(const char *server, struct settings *settings, struct error *err)
{
    char host[NI_MAXHOST];
    const char *port = split_server(server, host);
    AUTO_FREE char *text = conninfo_moved(settings->primary_conninfo, host, port);
    return put_conninfo(settings, text, host, err);
}

bool redirect_settings(struct settings *settings, struct error *err)
{
    AUTO_FREE struct redirect *redirect = NULL;
    size_t count;
    if (!table_read(settings->archive_dir, &format, (void **)&redirect, &count, err))
        return false;
    if (count > 0 && redirect->conninfo_digest != digest_of(settings))
        return table_write(settings->archive_dir, &format, redirect, 0, err);
    return count == 0 || apply(&redirect->address, settings, err);
}

/* libpq takes one port for all hosts, or one for each. */
static bool lists_server(const char *conninfo, const char *host, const char *port, size_t *place)
{
    AUTO_FREE char *hosts = conninfo_value(conninfo, "host");
    AUTO_FREE char *ports = conninfo_value(conninfo, "port");
    char *other_hosts = hosts;
    char *other_ports = ports;
    const char *its_port = "";
    *place = 0;
    for (const char *its_host; (its_host = strsep(&other_hosts, ",")); ++*place) {
        its_port = other_ports ? strsep(&other_ports, ",") : its_port;
        if (strcmp(its_host, host) == 0 && strcmp(*its_port ? its_port : "5432", port) == 0)
            return true;
    }
    *place = 0;
    return false;
}

static void configured_settings(struct live_settings *live, struct settings *settings)
{
    HOLD(&live->lock);
    *settings = live->configured;
}

/* The place is the candidate's among the hosts. */
static bool load(struct live_settings *live, size_t *place, struct error *err)
{
    struct server_address *candidate = &live->candidate;
    struct settings settings;
    configured_settings(live, &settings);
    uint64_t configured = digest_of(&settings);
    if (!redirect_settings(&settings, err) ||
        (*candidate->host &&
         !lists_server(settings.primary_conninfo, candidate->host, candidate->port, place) &&
         !apply(candidate, &settings, err)))
        return false;
    HOLD(&live->lock);
    live->redirected_conninfo[0] = '\0';
    if (digest_of(&settings) != configured)
        memcpy(live->redirected_conninfo, settings.primary_conninfo, SETTING_TEXT_MAX);
    return true;
}

bool redirect_reserve(const char *directory, struct error *err)
{
    HOLD(&changing);
    return table_reserve(directory, &format, err);
}

bool redirect_load(struct live_settings *live, struct error *err)
{
    HOLD(&changing);
    return load(live, &(size_t){0}, err);
}

static bool parse_address(const struct live_settings *live, const char *host, const char *port,
                          struct server_address *address, struct error *err)
{
    if (!*host || strlen(host) >= sizeof(address->host) || !*port ||
        strlen(port) >= sizeof(address->port) || port[strspn(port, "0123456789")])
        return fail(err, "invalid host \"%.100s\" or port \"%.20s\"", host, port);
    if (live->overrides.host || live->overrides.port) {
        fail(err, "the daemon's command line fixes the primary's host or port");
        return with_hint(err, "Restart it with those of the new primary.");
    }
    *address = (struct server_address){0};
    memcpy(address->host, host, strlen(host));
    memcpy(address->port, port, strlen(port));
    return true;
}

static bool store(struct live_settings *live, struct server_address address, size_t *place,
                  struct error *err)
{
    struct settings settings;
    configured_settings(live, &settings);
    struct redirect redirect = {digest_of(&settings), address};
    size_t count =
        lists_server(settings.primary_conninfo, address.host, address.port, place) ? 0 : 1;
    if (!apply(&address, &settings, err) ||
        !table_write(settings.archive_dir, &format, &redirect, count, err))
        return false;
    live->candidate = (struct server_address){0};
    return load(live, place, err);
}

bool redirect_set(struct live_settings *live, const char *host, const char *port, size_t *place,
                  struct error *err)
{
    struct server_address address;
    HOLD(&changing);
    return parse_address(live, host, port, &address, err) && store(live, address, place, err);
}

bool redirect_offer(struct live_settings *live, const char *host, const char *port, size_t *place,
                    struct error *err)
{
    HOLD(&changing);
    return parse_address(live, host, port, &live->candidate, err) && load(live, place, err);
}

bool redirect_confirm(struct live_settings *live, size_t *place, struct error *err)
{
    HOLD(&changing);
    return !*live->candidate.host || store(live, live->candidate, place, err);
}

bool redirect_forget_offer(struct live_settings *live, struct error *err)
{
    HOLD(&changing);
    live->candidate = (struct server_address){0};
    return load(live, &(size_t){0}, err);
}

bool redirect_is_active(struct live_settings *live, struct error *warning)
{
    HOLD(&live->lock);
    if (!live->redirected_conninfo[0])
        return false;
    error_set(warning, ERROR_OTHER,
              "pmwal tries the server that was promoted first, and then primary_conninfo");
    error_set_hint(warning, "Put the new primary in primary_conninfo, and reload.");
    return true;
}
