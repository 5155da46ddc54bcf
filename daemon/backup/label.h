/* What a base backup's small files say of it. No I/O. */
#pragma once

#include "pmwal.pb-c.h"
#include "util/file.h"

/* The start of pg_control: its cluster, and a copy of its last checkpoint record. */
struct control_file {
    bool known;
    uint8_t bytes[256];
};

/* Takes the positions from a backup_label, or from a .backup file of the archive. Only the latter
 * has the end, so that is otherwise taken to be just after the checkpoint. */
bool label_parse(const char *text, Pmwal__Backup *backup, struct error *err);
/* A tablespace's location in a tablespace_map, or an empty one. */
struct path tablespace_map_find(const char *text, uint32_t oid);

uint64_t control_file_system_id(const struct control_file *control);
uint64_t control_file_checkpoint(const struct control_file *control);
/* Whether the file's copy is of a checkpoint record with this data. */
bool control_file_matches(const struct control_file *control, const void *data, size_t size);
