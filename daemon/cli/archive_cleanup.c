/* pmwal archive-cleanup. */
#include "base/text.h"
#include "cli/command.h"
#include "client/client.h"

static bool show(void *context, const Pmwal__Reply *reply, struct error *err)
{
    bool dry_run = *(const bool *)context;
    (void)err;
    if (reply->kind_case == PMWAL__REPLY__KIND_REMOVED && dry_run) {
        print_escaped(stdout, reply->removed->name);
        putchar('\n');
    }
    if (reply->kind_case != PMWAL__REPLY__KIND_PRUNED)
        return true;

    /* Like pg_archivecleanup's, a dry run's standard output holds only the names. */
    const Pmwal__Pruned *pruned = reply->pruned;
    FILE *out = dry_run ? stderr : stdout;
    fflush(stdout);
    fprintf(out, "%s %" PRIu64 " file%s, %s\n", dry_run ? "Would remove" : "Removed", pruned->files,
            plural(pruned->files), format_size(pruned->bytes).text);
    if (pruned->held_file[0]) {
        print_escaped(out, pruned->held_file);
        fputs(" and all after it stay: ", out);
        print_escaped(out, pruned->held_because);
        fputc('\n', out);
    }
    return true;
}

static int clean_up(const struct invocation *call)
{
    AUTO_CLIENT struct client client = client_for(call->server, &call->settings);
    bool dry_run = option_given(call, "dry-run");
    Pmwal__Cleanup cleanup = PMWAL__CLEANUP__INIT;
    struct wal_name name;
    struct error err;
    cleanup.dry_run = dry_run;
    if (call->operand_count > 0) {
        cleanup.oldest_kept = call->operands[0];
        /* An empty name, as from a script's unset variable, must not pass for none. */
        if (!wal_name_parse(cleanup.oldest_kept, &name, &err))
            return command_fail(call, &err);
    }
    if (!client_call(&client, REQUEST(CLEANUP, cleanup, &cleanup),
                     &(struct exchange){.on_reply = show, .context = &dry_run}, &err))
        return command_fail(call, &err);
    return EXIT_OK;
}

const struct command archive_cleanup_command = {
    .name = "archive-cleanup",
    .operands = "[NAME]",
    .summary = "Remove the WAL that comes before a file, or that has expired",
    .description =
        "Removes the WAL that lies before the segment NAME, on every timeline. NAME may also be a "
        "`.backup` or `.partial` file. Without NAME, it applies `retain_time` and `retain_size` "
        "at once.\n"
        "It stops, says why and exits 0 at the first file that is younger than `retain_time`, is "
        "not yet forwarded, is needed by a slot or a streaming consumer, or holds the newest WAL. "
        "History files always stay.\n"
        "A base backup needs all WAL from its start on, and pmwal does not know your backups. Use "
        "this as a standby's `archive_cleanup_command` only if nothing else needs the archive.",
    .example = "pmwal archive-cleanup --dry-run 00000001000000A90000003C.00000028.backup\n"
               "pmwal archive-cleanup 00000001000000A90000003C",
    .takes = TAKES_STORE | TAKES_SERVER,
    .options =
        (const struct command_option[]){
            {"dry-run", 'n', NULL, "Print the files that would go, and remove none."},
            {0},
        },
    .run = clean_up,
};
