/* pmwal retire. */
#include "base/text.h"
#include "cli/ask.h"
#include "cli/password.h"

static void show_retirement(const Pmwal__Reply *reply)
{
    const Pmwal__Retirement *retirement = reply->retirement;
    puts("The store is retired. It takes no more WAL, and still serves restores.");
    if (retirement->slot_dropped) {
        printf("Dropped slot \"%s\" on the primary.\n", retirement->slot);
    } else if (*retirement->slot) {
        printf("Slot \"%s\" was not dropped: ", retirement->slot);
        print_escaped(stdout, retirement->reason);
        printf(
            "\nIf that primary still exists, run on it: SELECT pg_drop_replication_slot('%s');\n",
            retirement->slot);
    }
}

static int run_retire(const struct invocation *call)
{
    struct error err;
    if (!password_file_adopt(call->source.file, &err))
        return command_fail(call, &err);
    return ask_and_show(call, EMPTY_REQUEST(RETIRE, retire), PMWAL__REPLY__KIND_RETIREMENT,
                        show_retirement);
}

const struct command retire_command = {
    .name = "retire",
    .summary = "Close the store for good, and drop its slot",
    .description =
        "Moves what the ring holds to the archive, takes no WAL from then on, and drops the slot "
        "if the primary can be reached. The store still serves restores. Use it when you stop "
        "using pmwal, or after `pg_upgrade`, whose new cluster needs a new store.\n"
        "First take pmwal out of `synchronous_standby_names` and `archive_command`, or commits "
        "and archiving will wait for it.",
    .example = "pmwal retire -D /var/lib/pmwal/main",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_JSON,
    .run = run_retire,
};
