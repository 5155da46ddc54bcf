/* Passwords for the primary, beyond those that libpq finds by itself. */
#pragma once

#include "util/error.h"

/* Asks on the terminal without echo, or else reads standard input. The caller frees it. */
bool password_ask(char **password, struct error *err);
/* Points libpq at the service's password file, unless PGPASSFILE is set. That is systemd's
 * credential "pgpass", or else NAME.pgpass beside the settings file NAME.conf, which may be NULL.
 * Call it before any thread starts. */
bool password_file_adopt(const char *settings_file, struct error *err);
