#include "base/sandbox.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "util/file.h"

/* The directories that systemd mounts over others, for PrivateTmp= and ProtectHome=. Asking for the
 * mount, and not for the path, lets a drop-in or a bind mount open a place up. */
static const struct {
    const char *source;
    const char *effect;
} covers[] = {
    {"*/systemd-private-*-pmwal*.service-*",
     "is in the service's private temporary directory, which systemd deletes when it stops"},
    {"*/systemd/inaccessible/*", "is hidden by the service's sandbox"},
};

/* The mount that the path is on, or would be created on. */
static uint64_t mount_id_of(const char *path)
{
    struct statx status = {0};
    struct path parent = path_parent(path);
    if (statx(AT_FDCWD, path, 0, STATX_MNT_ID, &status) == 0 || strcmp(parent.text, path) == 0)
        return status.stx_mnt_id;
    return mount_id_of(parent.text);
}

/* The directory that a mount shows, within its file system. */
static struct path mount_source(uint64_t id)
{
    char source[256] = "";
    AUTO_FREE char *line = NULL;
    size_t room = 0;
    AUTO_STREAM FILE *mounts = fopen("/proc/self/mountinfo", "re");
    while (mounts && getline(&line, &room, mounts) > 0)
        if (strtoull(line, NULL, 10) == id && sscanf(line, "%*s %*s %*s %255s", source) == 1)
            break;
    return path_format("%s", source);
}

bool sandbox_check(const char *setting, const char *path, struct error *err)
{
    struct path source = mount_source(mount_id_of(path));
    for (size_t i = 0; *path == '/' && i < COUNT_OF(covers); i++)
        if (fnmatch(covers[i].source, source.text, 0) == 0) {
            fail(err, "%s \"%.500s\" %s", setting, path, covers[i].effect);
            return with_hint(err, "Choose a place outside /home, /root, /tmp and /var/tmp.");
        }
    return true;
}
