/* The catalog lists every archived file with its checksums, so that a changed or missing file is
 * noticed and no look-up reads the directory. It is an append-only file, and private to
 * lib/archive.
 *
 * Any thread may take a listing, and never waits for I/O. Callers take turns to change it. */
#pragma once

#include "archive/listing.h"
#include "util/file.h"

struct catalog;

bool catalog_create(const char *path, struct error *err);
/* Damage is no failure: what is sound loads, and the totals say so. */
bool catalog_open(const char *path, struct catalog **catalog, struct error *err);
bool catalog_reload(struct catalog *catalog, struct error *err);
void catalog_close(struct catalog **catalog);

const struct listing *catalog_listing(struct catalog *catalog);
/* Copies the entry in force, if there is one. */
bool catalog_find(struct catalog *catalog, struct wal_name name, struct catalog_entry *entry);

/* Adds, replaces or removes entries, durably. A crash keeps both of a pair, or neither. */
bool catalog_put(struct catalog *catalog, const struct catalog_entry *entries, size_t count,
                 struct error *err);
/* Makes durable what was loaded, which a killed process may have left only in a cache. */
bool catalog_settle(struct catalog *catalog, struct error *err);
/* Declares a damaged catalog complete again, once every file in the directory is listed. */
bool catalog_repair(struct catalog *catalog, struct error *err);
