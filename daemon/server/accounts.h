/* Network accounts, in DIR/pmwal/users. The file is read at each login. Any thread may call these.
 */
#pragma once

#include "config/settings.h"
#include "server/scram.h"

/* The values are stored. An administrator may do all that the others may. */
enum role {
    ROLE_READ = 1,
    ROLE_PUSH = 2,
    ROLE_ADMIN = 4,
    ROLE_ALL = 7,
};

#define ROLE_COUNT 3
/* Name i is of role 1 << i. */
extern const char *const role_names[ROLE_COUNT];

/* Reads a list such as "read,push". */
bool roles_parse(const char *text, unsigned *roles, struct error *err);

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
