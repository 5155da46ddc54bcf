/* Downloads a combination's files as they are opened. For a reader that goes through the segments
 * in order, a thread fetches the next ones in batches, since a call of rclone costs as much as
 * several segments. At most about 200 MB lie on disk. Any thread may call these. */
#pragma once

#include "archive/archive.h"
#include "offsite/combine.h"

struct supply;

/* The remote and the combination must outlive it. */
bool supply_start(const struct remote *remote, const struct combination *combination,
                  const char *scratch, struct supply **supply, struct error *err);
void supply_stop(struct supply **supply);

/* As in struct file_supply. An object that is missing or changed is ERROR_DAMAGE. */
bool supply_open(void *supply, const struct archive_file *file, struct archive_reader **reader,
                 struct error *err);
/* Starts on the segments from this one on. */
void supply_expect(struct supply *supply, struct wal_name name);
/* Downloads this one copy, with no other to stand in, and checks its content. */
bool supply_verify(struct supply *supply, const struct offsite_copy *copy, struct error *err);
