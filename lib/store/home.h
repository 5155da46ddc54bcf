/* A copy of a store has the original's identity, and names the original's ring if that lies outside
 * it. So such a store notes its own path in pmwal/home, and a copy can find the original. A store
 * that was moved finds nothing there, and goes on with the ring. */
#pragma once

#include "store/control.h"

bool home_is_readable(const char *directory, struct error *err);
/* Fails with ERROR_CONFLICT if the directory is a copy of a store that uses this ring. */
bool home_may_use_ring(const char *directory, const struct control *control, const char *ring,
                       struct error *err);
/* Notes the directory's path, unless that is noted already. The caller has the store's lock. */
bool home_record(const char *directory, struct error *err);
