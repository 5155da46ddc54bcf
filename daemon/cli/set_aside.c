/* pmwal set-aside. */
#include "base/text.h"
#include "cli/ask.h"

static void show(const Pmwal__Reply *reply)
{
    const Pmwal__SetAside *done = reply->set_aside;
    printf("%s %" PRIu64 " file%s of timeline %u and later to pmwal/set-aside.\n",
           done->dry_run ? "Would move" : "Moved", done->files, plural(done->files),
           done->timeline);
    if (done->kept_timeline)
        printf("Restores %s follow timeline %u.\n", done->dry_run ? "would then" : "now",
               done->kept_timeline);
}

static int run_set_aside(const struct invocation *call)
{
    Pmwal__SetAside order = PMWAL__SET_ASIDE__INIT;
    const char *text = call->operands[0];
    uint64_t timeline = strtoull(text, NULL, 10);
    /* A file's name has it with leading zeros, and in hexadecimal. */
    if (text[strspn(text, "0123456789")] || text[0] == '0' || timeline == 0 ||
        timeline > UINT32_MAX)
        return command_usage_error(
            call, "\"%s\" is not a timeline's number, as \"pmwal list\" shows it", text);
    order.timeline = (uint32_t)timeline;
    order.dry_run = option_given(call, "dry-run");
    return ask_and_show(call, REQUEST(SET_ASIDE, set_aside, &order), PMWAL__REPLY__KIND_SET_ASIDE,
                        show);
}

const struct command set_aside_command = {
    .name = "set-aside",
    .operands = "TIMELINE",
    .summary = "Take a promoted copy's timeline out of the archive",
    .description =
        "Moves the files of TIMELINE, and of all later timelines, to `pmwal/set-aside`, so that "
        "restores follow the primary again. Use it when a promoted copy, such as a rehearsal, has "
        "archived to a store with `stream = off`. Nothing is deleted, and the copy's further WAL "
        "is refused.\n"
        "It refuses if one of those timelines may be the primary's: pmwal has streamed it, it "
        "leaves out none of the WAL that stays, or its history file is not in the store.",
    .example = "pmwal set-aside --dry-run 2\n"
               "pmwal set-aside 2",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_JSON,
    .options =
        (const struct command_option[]){
            {"dry-run", 'n', NULL, "Say what would be set aside, and change nothing."},
            {0},
        },
    .run = run_set_aside,
};
