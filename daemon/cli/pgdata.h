/* Small files in a PostgreSQL data directory. */
#pragma once

#include "util/file.h"

#define AUTO_CONF "postgresql.auto.conf"
#define CONF_SIZE_MAX (16 * MIB)

/* NULL if the file cannot be read. The caller frees it. */
char *pgdata_read(const char *pgdata, const char *name);
/* The control file starts with it. False if that cannot be read. */
bool pgdata_system_id(const char *pgdata, uint64_t *system_id);
/* Replaces a file durably, with the mode that PostgreSQL gives the files of this directory. The
 * path is not relative to the directory. */
bool pgdata_write(const char *pgdata, const char *path, const char *text, struct error *err);
