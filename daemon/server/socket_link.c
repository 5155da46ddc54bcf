#include "server/socket_link.h"

#include <stdio.h>

#include "base/text.h"
#include "server/sockets.h"

static struct path link_path(const struct settings *settings)
{
    return path_format("%s/pmwal/socket", settings->archive_dir);
}

void socket_link_create(const struct settings *settings)
{
    /* A relative link stays true in a copy of the store, and never leads to the original. */
    bool inside = strcmp(settings->socket_dir, settings->archive_dir) == 0;
    struct path target =
        path_format("%s" SOCKET_PREFIX "%d", inside ? ".." : settings->socket_dir, settings->port);
    struct path path = link_path(settings);
    socket_link_remove(settings);
    if (symlink(target.text, path.text) != 0) {
        struct error err;
        error_set_errno(&err, "could not create \"%s\"", path.text);
        log_report(LEVEL_WARNING, &err);
    }
}

void socket_link_remove(const struct settings *settings)
{
    unlink(link_path(settings).text);
}

bool socket_link_follow(struct settings *settings)
{
    char target[sizeof(struct path)] = "";
    if (readlink(link_path(settings).text, target, sizeof(target) - 1) < 0)
        return false;
    char *name = strrchr(target, '/');
    if (!name || name - target >= DIRECTORY_MAX || !starts_with(name, SOCKET_PREFIX))
        return false;
    settings->port = (int)strtol(name + strlen(SOCKET_PREFIX), NULL, 10);
    *name = '\0';
    memcpy(settings->socket_dir, target[0] == '/' ? target : settings->archive_dir, DIRECTORY_MAX);
    return true;
}
