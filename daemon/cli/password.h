/* Passwords for the primary, beyond those that libpq finds by itself. */
#pragma once

#include "config/passfile.h"

/* Asks on the terminal without echo, or else reads standard input. The caller frees it. */
bool password_ask(char **password, struct error *err);
