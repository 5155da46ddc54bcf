/* Space that is kept for the work that empties a full disk: forwarding, and pruning.
 *
 * DIR/pmwal/reserve holds it. Such work releases the file when it finds no other room, and what is
 * free afterwards is taken again. No WAL enters the archive until the reserve is whole, so the
 * space goes to nothing else of pmwal's. Any thread may call these. */
#pragma once

#include "archive/archive.h"

/* From now on there is a reserve. With a segment size of 0, it is made for the first WAL. */
bool archive_keep_reserve(struct archive *archive, uint32_t segment_size, struct error *err);
/* Makes it whole, if one is kept. ERROR_FULL if there is not that much room. */
bool archive_fill_reserve(struct archive *archive, uint32_t segment_size, struct error *err);

/* Runs the task, and after ERROR_FULL once more, with the reserve released. The task must not stage
 * a file or take the archive's lock. */
typedef bool reserve_task(void *context, struct error *err);
bool archive_with_reserve(struct archive *archive, reserve_task *task, void *context,
                          struct error *err);
