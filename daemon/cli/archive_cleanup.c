/* pmwal archive-cleanup. */
#include "base/message_json.h"
#include "base/text.h"
#include "cli/each.h"

static bool collect(void *report, const Pmwal__Reply *reply, struct error *err)
{
    json_t *names = json_object_get(report, "names");
    int result = 0;
    if (reply->kind_case == PMWAL__REPLY__KIND_REMOVED && names)
        result = json_array_append_new(names, json_text(reply->removed->name));
    else if (reply->kind_case == PMWAL__REPLY__KIND_PRUNED)
        result = json_object_update_new(report, message_to_json(&reply->pruned->base));
    return result == 0 || fail_memory(err);
}

static bool prune(const struct task *task, struct client *client, json_t *report, struct error *err)
{
    Pmwal__Cleanup cleanup = *(const Pmwal__Cleanup *)task->context;
    if (cleanup.dry_run && json_object_set_new(report, "names", json_array()) != 0)
        return fail_memory(err);
    return client_call(client, REQUEST(CLEANUP, cleanup, &cleanup),
                       &(struct exchange){.on_reply = collect, .context = report}, err);
}

static void show(const struct task *task, const json_t *report)
{
    bool dry_run = ((const Pmwal__Cleanup *)task->context)->dry_run;
    uint64_t files = (uint64_t)json_integer_at(report, "files");
    const json_t *name;
    size_t index;
    json_array_foreach (json_object_get(report, "names"), index, name) {
        print_escaped(stdout, json_string_value(name));
        putchar('\n');
    }

    /* Like pg_archivecleanup's, a dry run's standard output holds only the names. */
    FILE *out = dry_run ? stderr : stdout;
    fflush(stdout);
    fprintf(out, "%s %" PRIu64 " file%s, %s\n", dry_run ? "Would remove" : "Removed", files,
            plural(files), format_size((uint64_t)json_integer_at(report, "bytes")).text);
    if (*json_text_at(report, "held_file"))
        say_to(out, "%s and all after it stay: %s", json_text_at(report, "held_file"),
               json_text_at(report, "held_because"));
}

static int clean_up(const struct invocation *call)
{
    Pmwal__Cleanup cleanup = PMWAL__CLEANUP__INIT;
    struct wal_name name;
    struct error err;
    cleanup.dry_run = option_given(call, "dry-run");
    cleanup.force = option_given(call, "force");
    if (call->operand_count > 0) {
        cleanup.oldest_kept = call->operands[0];
        /* An empty name, as from a script's unset variable, must not pass for none. */
        if (!wal_name_parse(cleanup.oldest_kept, &name, &err))
            return command_fail(call, &err);
    }
    return each_daemon(
        &(struct task){.run = prune, .show = show, .call = call, .context = &cleanup});
}

const struct command archive_cleanup_command = {
    .name = "archive-cleanup",
    .operands = "[NAME]",
    .summary = "Remove the WAL that comes before a file, or that has expired",
    .description =
        "Removes the WAL that lies before the segment NAME, on every timeline. NAME may also be a "
        "`.backup` or `.partial` file. Without NAME, it applies the settings on retention "
        "at once.\n"
        "It stops, says why and exits 0 at the first file that is younger than `retain_time`, is "
        "not yet forwarded or sent off-site, is needed by a known backup, a slot or a streaming "
        "consumer, or holds the newest WAL. History files always stay.\n"
        "A base backup needs all WAL from its start on, and pmwal knows only those of `pmwal "
        "backup list`. Use this as a standby's `archive_cleanup_command` only if nothing else "
        "needs the archive." EACH_DESCRIPTION,
    .example = "pmwal archive-cleanup --dry-run 00000001000000A90000003C.00000028.backup\n"
               "pmwal archive-cleanup 00000001000000A90000003C",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL,
    .options =
        (const struct command_option[]){
            {"dry-run", 'n', NULL, "Print the files that would go, and remove none."},
            {"force", 0, NULL,
             "Also remove files that are younger than `retain_time`, or dated in the future. All "
             "other holds stay."},
            {0},
        },
    .run = clean_up,
};
