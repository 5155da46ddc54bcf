/* Keeps the store, the ring, backups and the off-site copy out of the places that the service's
 * sandbox hides, or that systemd deletes when the service stops. */
#pragma once

#include "config/settings.h"

/* For a process that may be inside the sandbox. The paths need not exist yet. */
bool sandbox_check(const struct settings *settings, struct error *err);
/* For one outside it, from the unit's properties as "systemctl show" prints them. */
bool sandbox_foresee(const struct settings *settings, const char *properties, struct error *err);
