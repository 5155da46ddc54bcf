#include "config/remote.h"

#include <string.h>

bool remote_name_check(const char *name, struct error *err)
{
    size_t length = strcspn(name, ":,/");
    if (name[0] == '/' || (name[0] != '-' && length > 0 && name[length] == ':'))
        return true;
    fail(err, "an off-site remote must be REMOTE:PATH or an absolute path");
    return with_hint(err, "Define REMOTE with \"rclone config\". A connection string is refused, "
                          "as its secrets would show in the list of processes.");
}
