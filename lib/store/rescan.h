/* Brings the catalog in line with the directory, and imports one that pg_receivewal wrote.
 * Both are safe to interrupt, and leave alone what has no WAL file's name. */
#pragma once

#include "archive/rescan.h"
#include "store/store.h"

/* Checks and lists the files that the catalog lacks. It may run beside anything else. */
bool store_rescan(struct store *store, const struct progress *progress,
                  struct rescan_result *result, struct error *err);

/* Does what must come before the receiver starts, which is little once the ring has held WAL.
 * Until then the stream will go on from the archive's last file, so it rescans. A store that has no
 * cluster yet takes that of the files, and fails if any of them is foreign or damaged. */
bool store_import(struct store *store, const struct progress *progress,
                  struct rescan_result *result, struct error *err);
