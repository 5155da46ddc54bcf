/* Saves the configuration files that lie outside a server's data directory, as Debian's do. */
#pragma once

#include "backup/inspect.h"
#include "backup/source.h"

#define CONFIG_TAR "config.tar"

/* Asks the server for each that lies elsewhere, or else reads it on this host. It writes the tar
 * file if it gets any. Those that it cannot get are listed, and are no failure. */
bool config_files_save(const struct backup_source *source, const bool present[CONFIG_FILES],
                       const char *path, struct path *lacking, struct error *err);
