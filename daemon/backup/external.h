/* Reads a backup that another tool has made. This is the client's part of "backup add", since the
 * daemon's user can seldom read one. */
#pragma once

#include "backup/label.h"

/* The path is a plain or a tar backup of pg_basebackup's, a directory of pgBackRest's or Barman's,
 * or a backup_label or .backup file. All that a manifest of PostgreSQL's lists is checked. It sets
 * the backup's positions, times, version and sizes. */
bool external_examine(const char *path, Pmwal__Backup *backup, struct control_file *control,
                      struct error *err);
