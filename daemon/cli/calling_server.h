/* The PostgreSQL server whose restore_command this process is. Its data directory is the working
 * directory. Where something cannot be found out, the answer is false. */
#pragma once

#include "util/error.h"

/* Whether it would pass what it restores on to an archive other than pmwal's. It asks the server's
 * program, which takes some milliseconds. */
bool server_archives_elsewhere(void);
/* Whether it is in archive recovery, and of a version that reads WAL ahead of replay. */
bool server_may_prefetch(void);
