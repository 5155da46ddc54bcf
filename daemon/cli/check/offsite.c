/* How far the off-site copy trails. What is wrong with it is in the status's problems. */
#include "base/text.h"
#include "cli/check/check.h"

void check_offsite(struct findings *findings, const Pmwal__Offsite *offsite)
{
    if (offsite->timeline == 0) {
        found(findings, "offsite", SEVERITY_NOTE, "no WAL of this store is off-site yet");
        fix_by(findings, "Wait for the first round. If that fails, pmwal status says why.");
    } else if (offsite->lag_seconds <= offsite->late_seconds) {
        found(findings, "offsite", SEVERITY_OK, "the off-site copy trails by %" PRIu64 " s and %s",
              offsite->lag_seconds, format_size(offsite->lag_bytes).text);
    }
    if (offsite->waiting_backups > 0) {
        found(findings, "offsite", SEVERITY_NOTE, "%u backup%s yet to be sent off-site",
              offsite->waiting_backups, offsite->waiting_backups == 1 ? " is" : "s are");
        fix_by(findings, "Wait for that. The remote restores nothing without a backup.");
    }
    if (strcmp(offsite->encryption, "none") == 0) {
        found(findings, "offsite", SEVERITY_NOTE, "the remote \"%s\" is not encrypted by rclone",
              offsite->remote);
        fix_by(findings,
               "Put a crypt remote over it with rclone config, and name that in offsite.");
    }
}
