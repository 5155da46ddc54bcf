/* The service's password file, which libpq finds through PGPASSFILE. It is the one that changed
 * last of these: NAME.pgpass beside the settings file NAME.conf; systemd's credential "pgpass"; and
 * the copy that $PMWAL_RELOADED_PASSFILE names, since systemd passes a credential only at the
 * start.
 *
 * None of this applies if the user has set PGPASSFILE. The settings file may be NULL. */
#pragma once

#include "util/error.h"

/* Call it before any thread starts. */
bool password_file_adopt(const char *settings_file, struct error *err);
/* For the daemon, after that: threads may be running. */
bool password_file_reload(const char *settings_file, struct error *err);
