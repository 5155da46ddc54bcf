#include "cli/password.h"

#include <stdio.h>

#include "util/base.h"

bool password_ask(char **password, struct error *err)
{
    char *typed = getpass("Password: ");
    if (!typed)
        return fail_errno(err, "could not read a password");
    *password = strdup(typed);
    explicit_bzero(typed, strlen(typed));
    return *password || fail_memory(err);
}
