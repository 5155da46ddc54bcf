/* Why the daemon's last start failed, kept in the store so that status and check can say it. */
#pragma once

#include "util/error.h"

/* Does nothing unless the directory has a store. */
bool refusal_record(const char *directory, const struct error *reason, struct error *err);
bool refusal_forget(const char *directory, struct error *err);
/* False if there is none, or it cannot be read. */
bool refusal_find(const char *directory, struct error *reason);
