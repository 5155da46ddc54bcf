/* Network accounts, in DIR/pmwal/users. The file is read at each login. Any thread may call these.
 */
#pragma once

#include "config/roles.h"
#include "config/settings.h"
#include "server/scram.h"

/* A stored format. */
struct account {
    char name[SETTING_NAME_MAX];
    uint32_t roles;
    struct scram_secret secret;
};
_Static_assert(sizeof(struct account) == 152, "a stored format");

/* The caller frees them. */
bool accounts_read(const char *directory, struct account **accounts, size_t *count,
                   struct error *err);
/* An unknown name leaves the account as it was. */
bool accounts_find(const char *directory, const char *name, struct account *account,
                   struct error *err);
bool accounts_add(const char *directory, const struct account *account, bool replace,
                  struct error *err);
bool accounts_remove(const char *directory, const char *name, struct error *err);
