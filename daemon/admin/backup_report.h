/* What a status says of backups and rehearsals. It never waits for backup_dir's disk. */
#pragma once

#include "admin/notes.h"
#include "admin/request.h"
#include "base/text.h"

/* A message, and all that it points to. It starts as zeros. */
struct backup_report {
    Pmwal__Backups message;
    struct short_text last_id;
    Pmwal__Backups *rehearsals;
};

/* Fails only if the records cannot be listed. While the end of WAL is unknown, so is the last
 * backup. */
bool report_backups(const struct call *call, bool end_unknown, struct backup_report *report,
                    struct notes *notes, struct error *err);
void backup_report_free(struct backup_report *report);
