/* Notices a change of rclone's configuration. rclone reads it anew on each run, so another key or
 * bucket would otherwise take effect in the middle of a copy. */
#include "base/text.h"
#include "offsite/internal.h"
#include "util/digest.h"

#define CONFIG_SIZE_MAX (16 * MIB)

/* 0 if it cannot be read. rclone itself renews tokens. */
static uint64_t digest_config(const char *path)
{
    AUTO_FREE char *text = NULL;
    struct error ignored;
    size_t size;
    uint64_t digest = 0;
    if (!file_read_text(path, CONFIG_SIZE_MAX, &text, &size, &ignored))
        return 0;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        if (line[0] && !starts_with(line, "token ="))
            digest = digest_add(digest, line, strlen(line) + 1);
    return digest;
}

/* "rclone config file" ends with the path. */
static bool find_own_config(const struct remote *remote, struct path *path, struct error *err)
{
    struct rclone_call call = {"examine", {"config", "file"}};
    AUTO_FREE char *text = NULL;
    if (!rclone_run_for_text(remote, call, &text, err))
        return false;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        if (line[0] == '/')
            *path = path_format("%s", line);
    return true;
}

bool config_pin_take(const struct remote *remote, struct config_pin *pin, struct error *err)
{
    *pin = (struct config_pin){0};
    if (remote->name[0] == '/')
        return true;
    if (remote->config && remote->config[0])
        pin->path = path_format("%s", remote->config);
    else if (!find_own_config(remote, &pin->path, err))
        return false;
    pin->digest = digest_config(pin->path.text);
    return true;
}

bool config_pin_holds(const struct config_pin *pin)
{
    return !pin->path.text[0] || digest_config(pin->path.text) == pin->digest;
}

bool check_config(const struct remote *remote, struct error *err)
{
    if (remote->pin && !config_pin_holds(remote->pin))
        return fail(err, "rclone's configuration \"%s\" has just changed", remote->pin->path.text);
    /* rclone would take a missing file for an empty one. */
    if (remote->name[0] == '/' || !remote->config || !remote->config[0] ||
        access(remote->config, R_OK) == 0)
        return true;
    fail_errno(err, "could not read rclone's configuration \"%s\"", remote->config);
    err->kind = ERROR_OTHER;
    return with_hint(err,
                     "Check rclone_config, or --rclone-config, and that this user can read it.");
}
