/* pmwal skip-gap. */
#include "base/text.h"
#include "cli/ask.h"
#include "store/losses.h"

static void show_result(const Pmwal__Gap *gap)
{
    if (strcmp(gap->kind, loss_names[LOSS_ABANDONED]) == 0) {
        puts("That WAL stays in the store until it is pruned.");
        return;
    }
    if (gap->mended) {
        printf("Repaired the ring's bad sectors. The store's WAL ends at " LSN_FORMAT ".\n",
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
        printf("Gave up the ring. The store's WAL now ends at " LSN_FORMAT
               ". If the ring's file is still there, move it away.\n",
               LSN_ARGS(gap->from_lsn));
    puts("No restore can cross missing WAL, so take a new base backup.");
}

static void print_line(const char *label, const char *text)
{
    printf("%-15s", label);
    print_escaped(stdout, text);
    putchar('\n');
}

static void show_gap(const Pmwal__Reply *reply)
{
    const Pmwal__Gap *gap = reply->gap;
    /* An older daemon does not say. */
    if (gap->kind[0]) {
        print_line("Situation:", gap->situation);
        print_line(gap->dry_run ? "Would give up:" : "Gave up:", gap->gives_up);
    }
    if (gap->dry_run)
        puts("Nothing was changed.");
    else if (!gap->filled)
        show_result(gap);
}

static int run_skip_gap(const struct invocation *call)
{
    return ask_and_show(call,
                        option_given(call, "dry-run")
                            ? EMPTY_REQUEST(SKIP_GAP_DRY_RUN, skip_gap_dry_run)
                            : EMPTY_REQUEST(SKIP_GAP, skip_gap),
                        PMWAL__REPLY__KIND_GAP, show_gap);
}

const struct command skip_gap_command = {
    .name = "skip-gap",
    .summary = "Accept that WAL is missing, and go on",
    .description =
        "Gives up WAL that cannot be had, so that pmwal and restores can go on. Each run handles "
        "one case, and says which it was and what it gave up. Run it with `--dry-run` first. If "
        "the missing files exist elsewhere, give them to `pmwal archive-push` instead.\n"
        "`primary_gap`: the primary has removed WAL that pmwal needs. This records the gap and "
        "resumes after it. Older base backups then restore only up to the gap, so take a new "
        "one.\n"
        "`lost_range`: acknowledged WAL was damaged in the ring, and could not be fetched again.\n"
        "`end_in_doubt`: after an unsafe shutdown of the ring's device, this accepts the WAL that "
        "is left as all there is, so that a restore can finish without the primary.\n"
        "`lost_ring` and `bad_sectors`, only while the daemon is down: this gives up the ring, or "
        "the part that cannot be read, with any commits that were only there.\n"
        "`earlier_timeline`: a lost range of a timeline that pmwal has since left.\n"
        "`abandoned`, when no other case applies: a server was promoted without the newest WAL of "
        "its old timeline. This ends the alarm, and lets that WAL be pruned.\n"
        "It exits 1 if there is nothing to give up.",
    .example = "pmwal skip-gap --dry-run\n"
               "pmwal skip-gap",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_JSON,
    .options =
        (const struct command_option[]){
            {"dry-run", 'n', NULL, "Say what would be given up, and change nothing."},
            {0},
        },
    .run = run_skip_gap,
};
