/* What the service's sandbox does to a path that a setting names. */
#pragma once

#include "util/error.h"

/* Fails if the sandbox hides the path, or if systemd deletes it when the service stops. The path
 * need not exist yet. What is no absolute path, such as a remote's name, passes. */
bool sandbox_check(const char *setting, const char *path, struct error *err);
