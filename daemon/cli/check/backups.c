/* The age of the last backup and of the last rehearsal. What is wrong with them is in the status's
 * warnings. */
#include "base/text.h"
#include "cli/check/check.h"

void check_backups(struct findings *findings, const Pmwal__Backups *backups)
{
    const Pmwal__Rehearsal *rehearsal = backups->last_rehearsal;
    if (backups->last_time) {
        found(findings, "backups", SEVERITY_OK, "the last backup, %s, is %s old", backups->last_id,
              format_age(backups->last_time).text);
    } else if (backups->running) {
        found(findings, "backups", SEVERITY_NOTE, "a backup is being taken");
        fix_by(findings, "Wait for it. Until then, nothing can be restored.");
    } else if (backups->count == 0 && !backups->expected) {
        found(findings, "backups", SEVERITY_NOTE,
              "pmwal knows of no base backup, and WAL alone restores nothing");
        fix_by(findings, "Run pmwal backup create, or set backup_interval. For backups that you "
                         "keep elsewhere, pmwal backup add protects their WAL.");
    }
    if (rehearsal && rehearsal->succeeded) {
        found(findings, "rehearsal", SEVERITY_OK, "a restore was rehearsed %s ago, and took %s",
              format_age(rehearsal->time).text,
              format_duration((int64_t)rehearsal->duration_ms * NS_PER_MS).text);
    } else if (!rehearsal && backups->stored_bytes > 0) {
        found(findings, "rehearsal", SEVERITY_NOTE, "no restore has been rehearsed");
        fix_by(findings, "Run pmwal restore --rehearse now and then.");
    }
}
