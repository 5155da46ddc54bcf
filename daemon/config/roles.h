/* What a client may do. */
#pragma once

#include "util/base.h"
#include "util/error.h"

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
