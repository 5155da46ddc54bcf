#include "config/sandbox.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "util/file.h"

/* An option of the unit with which systemd mounts something over directories. */
static const struct cover {
    const char *property;
    const char *directories[4];
    const char *source; /* the pattern of what is mounted */
    const char *effect;
} covers[] = {
    {"PrivateTmp=yes",
     {"/tmp", "/var/tmp"},
     "*/systemd-private-*-pmwal*.service-*",
     "is in the service's private temporary directory, which systemd deletes when it stops"},
    {"ProtectHome=yes",
     {"/home", "/root", "/run/user"},
     "*/systemd/inaccessible/*",
     "is hidden by the service's sandbox"},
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

/* Going by the mount, and not by the path, sees through links, drop-ins and bind mounts. */
static bool is_covered(const char *path, const struct cover *cover)
{
    uint64_t id = mount_id_of(path);
    char source[256];
    AUTO_FREE char *line = NULL;
    size_t room = 0;
    AUTO_STREAM FILE *mounts = fopen("/proc/self/mountinfo", "re");
    while (mounts && getline(&line, &room, mounts) > 0)
        if (strtoull(line, NULL, 10) == id && sscanf(line, "%*s %*s %*s %255s", source) == 1)
            return fnmatch(cover->source, source, 0) == 0;
    return false;
}

/* A bind mount may open any place up. The daemon's own check then decides. */
static bool will_be_covered(const char *path, const struct cover *cover, const char *properties)
{
    if (!strstr(properties, cover->property) || strstr(properties, "BindPaths=/"))
        return false;
    for (const char *const *directory = cover->directories; *directory; directory++)
        if (fnmatch(*directory, path_resolved(path).text, FNM_LEADING_DIR) == 0)
            return true;
    return false;
}

static bool check_places(const struct settings *settings, const char *properties, struct error *err)
{
    const char *const places[][2] = {
        {"archive_dir", settings->archive_dir},
        {"ring_path", settings->ring_path},
        {"mirror_ring_path", settings->mirror_ring_path},
        {"backup_dir", settings->backup_dir},
        {"offsite", settings->offsite},
    };
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const char *path = places[i][1];
        for (const struct cover *cover = covers; *path == '/' && cover < covers + COUNT_OF(covers);
             cover++)
            if (properties ? will_be_covered(path, cover, properties) : is_covered(path, cover)) {
                fail(err, "%s \"%.500s\" %s", places[i][0], path, cover->effect);
                return with_hint(err, "Set %s to a place outside /home, /root, /tmp and /var/tmp.",
                                 places[i][0]);
            }
    }
    return true;
}

bool sandbox_check(const struct settings *settings, struct error *err)
{
    return check_places(settings, NULL, err);
}

bool sandbox_foresee(const struct settings *settings, const char *properties, struct error *err)
{
    return check_places(settings, properties, err);
}
