/* pmwal skip-gap. */
#include "cli/ask.h"

static void show_gap(const Pmwal__Reply *reply)
{
    const Pmwal__Gap *gap = reply->gap;
    if (gap->mended) {
        printf("Mended the ring's bad sectors. The store's WAL ends at " LSN_FORMAT ".\n",
               LSN_ARGS(gap->from_lsn));
        return;
    }
    if (gap->end_accepted) {
        printf("Accepted " LSN_FORMAT " as the end of WAL. Commits after it, if any, are lost.\n",
               LSN_ARGS(gap->from_lsn));
        return;
    }
    if (gap->to_lsn)
        printf("Skipped the WAL from " LSN_FORMAT " to " LSN_FORMAT ".\n", LSN_ARGS(gap->from_lsn),
               LSN_ARGS(gap->to_lsn));
    else
        printf("Gave up the ring. The store's WAL now ends at " LSN_FORMAT ".\n",
               LSN_ARGS(gap->from_lsn));
    puts("No restore can cross missing WAL, so take a new base backup.");
}

static int run_skip_gap(const struct invocation *call)
{
    return ask_and_show(call, EMPTY_REQUEST(SKIP_GAP, skip_gap), PMWAL__REPLY__KIND_GAP, show_gap);
}

const struct command skip_gap_command = {
    .name = "skip-gap",
    .summary = "Accept that WAL is missing, and go on",
    .description =
        "When the primary has removed WAL that pmwal needs, pmwal reports a gap and acknowledges "
        "nothing. If the files exist elsewhere, give them to `pmwal archive-push`. Otherwise this "
        "records the gap and resumes after it. Older base backups then restore only up to the "
        "gap, so take a new one.\n"
        "While the daemon is down, it gives up a lost ring, or the part of one that is damaged or "
        "cannot be read, with any commits that were only there. With nothing else to skip, it "
        "gives up damaged WAL of a timeline that pmwal has since left.\n"
        "After an unsafe shutdown of the ring's device, it accepts the WAL that is left as all "
        "there is, so that a restore can finish without the primary.",
    .example = "pmwal skip-gap",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_JSON,
    .run = run_skip_gap,
};
