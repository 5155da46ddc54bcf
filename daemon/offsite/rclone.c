#include "offsite/rclone.h"

#include <stdio.h>

#include "base/text.h"
#include "offsite/internal.h"

bool remote_objects_add(struct remote_objects *objects, const char *name, uint64_t size,
                        struct error *err)
{
    struct remote_object object = {.size = size};
    if (snprintf(object.name, sizeof(object.name), "%s", name) >= (int)sizeof(object.name))
        return fail(err, "the name \"%s\" is too long for an off-site object", name);
    return array_add(objects, object, err);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(a, b);
}

void remote_objects_sort(struct remote_objects *objects)
{
    array_sort(objects, by_name);
}

const struct remote_object *remote_objects_find(const struct remote_objects *objects,
                                                const char *name)
{
    if (objects->count == 0)
        return NULL;
    return bsearch(name, objects->items, objects->count, sizeof(*objects->items), by_name);
}

struct path remote_path(const struct remote *remote, const char *name)
{
    bool joined = !name[0] || strchr(":/", remote->name[strlen(remote->name) - 1]);
    return path_format("%s%s%s", remote->name, joined ? "" : "/", name);
}

bool rclone_parse_listing(char *text, struct remote_objects *objects, struct error *err)
{
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        char *name;
        uint64_t size = strtoull(line, &name, 10);
        /* A longer name is not one of pmwal's. */
        if (*name++ == ';' && strlen(name) < sizeof(objects->items->name) &&
            !remote_objects_add(objects, name, size, err))
            return false;
    }
    remote_objects_sort(objects);
    return true;
}

static bool run_for_listing(const struct remote *remote, struct rclone_call call,
                            struct remote_objects *objects, struct error *err)
{
    AUTO_FREE char *text = NULL;
    objects->count = 0;
    call.may_miss = true;
    return rclone_run_for_text(remote, call, &text, err) &&
           rclone_parse_listing(text, objects, err);
}

bool rclone_list(const struct remote *remote, const char *directory, struct remote_objects *objects,
                 struct error *err)
{
    struct path from = remote_path(remote, directory);
    struct rclone_call call = {"list",
                               {"lsf", "--recursive", "--files-only", "--format=sp", from.text}};
    return run_for_listing(remote, call, objects, err);
}

bool rclone_list_directories(const struct remote *remote, struct remote_objects *directories,
                             struct error *err)
{
    struct rclone_call call = {
        "list", {"lsf", "--dirs-only", "--dir-slash=false", "--format=sp", remote->name}};
    return run_for_listing(remote, call, directories, err);
}

bool rclone_download(const struct remote *remote, const char *directory,
                     const struct remote_objects *objects, const char *local, struct error *err)
{
    struct path from = remote_path(remote, directory);
    struct path to;
    struct rclone_call call = {
        "read from", {"copy", "--no-check-dest", from.text, to.text}, objects, .may_miss = true};
    return objects->count == 0 ||
           (path_absolute(local, &to, err) && rclone_run(remote, &call, err)) ||
           err->kind == ERROR_DAMAGE;
}

bool rclone_download_matching(const struct remote *remote, const char *directory,
                              const char *pattern, const char *local, struct error *err)
{
    struct path from = remote_path(remote, directory);
    struct path to;
    struct rclone_call call = {
        "read from",
        {"copy", "--no-check-dest", "--max-depth=1", "--include", pattern, from.text, to.text},
        .may_miss = true};
    return path_absolute(local, &to, err) && rclone_run(remote, &call, err);
}

bool rclone_read(const struct remote *remote, const char *name,
                 bool (*take)(void *context, const void *data, size_t size, struct error *err),
                 void *context, struct error *err)
{
    struct path from = remote_path(remote, name);
    struct rclone_call call = {
        "read from", {"cat", from.text}, .take = take, .context = context, .may_miss = true};
    return rclone_run(remote, &call, err);
}

/* With these an object costs one request, in place of up to four. S3 still checks its MD5. Only to
 * resume must rclone look at what is there. */
static const char *const for_new_objects[] = {"RCLONE_S3_NO_CHECK_BUCKET=true",
                                              "RCLONE_S3_NO_HEAD=true",
                                              "RCLONE_S3_NO_HEAD_OBJECT=true", NULL};
static const char *const for_resuming[] = {"RCLONE_S3_NO_CHECK_BUCKET=true", NULL};

/* Without its defaults, rclone creates a bucket that is missing. */
static bool run_upload(const struct remote *remote, struct rclone_call call, struct error *err)
{
    if (rclone_run(remote, &call, err))
        return true;
    call.defaults = NULL;
    return strstr(err->message, NO_BUCKET) && rclone_run(remote, &call, err);
}

bool rclone_upload(const struct remote *remote, const char *local,
                   const struct remote_objects *objects, const char *directory, bool resume,
                   struct error *err)
{
    struct path to = remote_path(remote, directory);
    struct path from;
    struct rclone_call call = {
        "write to",
        {"copy", "--copy-links", resume ? "--size-only" : "--no-check-dest", from.text, to.text},
        objects,
        .defaults = resume ? for_resuming : for_new_objects};
    if (objects->count == 0)
        return true;
    if (!path_absolute(local, &from, err) || !run_upload(remote, call, err))
        return false;
    /* rclone passes over a file that has gone, and says nothing. */
    FOR_EACH (object, objects) {
        struct path path = path_format("%s/%s", local, object->name);
        if (access(path.text, R_OK) != 0)
            return fail_errno(err, "could not send \"%s\"", path.text);
    }
    return true;
}

bool rclone_delete(const struct remote *remote, const char *directory,
                   const struct remote_objects *objects, struct error *err)
{
    struct path from = remote_path(remote, directory);
    struct rclone_call call = {"delete from", {"delete", from.text}, objects, .may_miss = true};
    return objects->count == 0 || rclone_run(remote, &call, err);
}

/* "REMOTE:". */
static struct path root_of(const struct remote *remote)
{
    return path_format("%.*s:", (int)strcspn(remote->name, ":"), remote->name);
}

bool rclone_is_encrypted(const struct remote *remote, bool *encrypted, struct error *err)
{
    struct rclone_call call = {"examine", {"listremotes", "--long"}};
    struct path root = root_of(remote);
    AUTO_FREE char *text = NULL;
    *encrypted = false;
    if (remote->name[0] == '/')
        return true;
    if (!rclone_run_for_text(remote, call, &text, err))
        return false;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        if (!starts_with(line, root.text))
            continue;
        const char *type = line + strlen(root.text);
        type += strspn(type, " ");
        *encrypted = strncmp(type, "crypt", 5) == 0 && (type[5] == '\0' || type[5] == ' ');
    }
    return true;
}

bool rclone_has_foreign_names(const struct remote *remote, bool *found, struct error *err)
{
    struct path root = root_of(remote);
    struct rclone_call call = {"list",
                               {"lsf", "-vv", root.text},
                               .may_miss = true,
                               .sought = "Skipping undecryptable",
                               .found = found};
    if (!rclone_is_encrypted(remote, found, err))
        return false;
    return !*found || rclone_run(remote, &call, err);
}
