/* A file that root makes in another user's store would lock that user's daemon out. */
#pragma once

#include <sys/types.h>

#include "util/error.h"

/* Has root act as the store's owner. For anybody else it does nothing. */
bool owner_assume(const char *archive_dir, struct error *err);
/* Undoes that. */
bool owner_leave(struct error *err);
/* Fails for root, if the store is another user's. */
bool owner_check(const char *archive_dir, struct error *err);
/* Keeps the umask from taking away the group's access, through which the database server pushes and
 * restores. Returns the umask as it was. */
mode_t owner_admit_group(void);
