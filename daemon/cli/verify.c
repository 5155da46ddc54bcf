/* pmwal verify. */
#include "admin/handlers.h"
#include "backup/record.h"
#include "base/message_json.h"
#include "base/text.h"
#include "cli/bar.h"
#include "cli/each.h"

#define DAEMON_TIMEOUT (10 * NS_PER_S)

struct verdict {
    json_t *report;
    bool show_bar;
};

static bool collect(void *context, const Pmwal__Reply *reply, struct error *err)
{
    struct verdict *verdict = context;
    int result = 0;
    if (reply->kind_case == PMWAL__REPLY__KIND_PROGRESS && verdict->show_bar)
        bar_draw(reply->progress->done, reply->progress->total, "%" PRIu64 " of %" PRIu64 " files",
                 reply->progress->done, reply->progress->total);
    else if (reply->kind_case == PMWAL__REPLY__KIND_FINDING)
        result = json_array_append_new(json_object_get(verdict->report, "findings"),
                                       message_to_json(&reply->finding->base));
    else if (reply->kind_case == PMWAL__REPLY__KIND_TOTALS)
        result = json_object_update_new(verdict->report, message_to_json(&reply->totals->base));
    return result == 0 || fail_memory(err);
}

/* The daemon finds the fault itself when it reads the file, and can then ask its peers for a copy.
 */
static void show_faults_to_daemon(struct client *client, const json_t *report)
{
    const json_t *finding;
    size_t index;
    client->timeout = DAEMON_TIMEOUT;
    json_array_foreach (json_object_get(report, "findings"), index, finding) {
        Pmwal__FileName request = PMWAL__FILE_NAME__INIT;
        struct wal_name name;
        enum codec codec;
        struct error err;
        if (!archive_parse_name(json_text_at(finding, "file"), &name, &codec))
            continue;
        struct wal_name_text text = wal_name_format(name);
        request.name = text.text;
        request.length = 1;
        if (client_is_offline(client) ||
            (!client_call(client, REQUEST(GET, get, &request), NULL, &err) && !client->connection))
            return;
    }
}

/* A store that is readable here needs no daemon, and may be too damaged for a client to open. */
static bool ask(const struct invocation *call, struct client *client,
                const struct exchange *exchange, struct error *err)
{
    struct path control = control_path(call->settings.archive_dir);
    if (call->server || call->offsite || access(control.text, R_OK) != 0)
        return client_call(client, EMPTY_REQUEST(VERIFY, verify), exchange, err);
    /* Only the daemon can note that a backup is damaged. */
    if (!path_is_missing(backup_records_directory(call->settings.archive_dir).text) &&
        !client_is_offline(client)) {
        if (client_call(client, EMPTY_REQUEST(VERIFY, verify), exchange, err))
            return true;
        json_array_clear(
            json_object_get(((struct verdict *)exchange->context)->report, "findings"));
    }
    if (!handle_verify(&(struct call){.settings = &call->settings, .exchange = exchange}, err))
        return false;
    show_faults_to_daemon(client, ((struct verdict *)exchange->context)->report);
    return true;
}

static void print_verdict(const struct task *task, const json_t *report)
{
    const json_t *finding;
    size_t index, faults = json_array_size(json_object_get(report, "findings"));
    int64_t files = json_integer_at(report, "files");
    json_array_foreach (json_object_get(report, "findings"), index, finding) {
        print_escaped(stdout, json_text_at(finding, "message"));
        putchar('\n');
    }
    printf("Checked %" PRId64 " file%s, %s: ", files, plural(files),
           format_size((uint64_t)json_integer_at(report, "bytes")).text);
    if (faults == 0)
        puts(task->call->offsite ? "the off-site copy is whole" : "the store is whole");
    else
        printf("%zu fault%s\n", faults, plural(faults));
}

static bool is_whole(const json_t *report)
{
    return json_array_size(json_object_get(report, "findings")) == 0;
}

static bool verify_store(const struct task *task, struct client *client, json_t *report,
                         struct error *err)
{
    const struct invocation *call = task->call;
    struct verdict verdict = {report, call->daemons.count == 1 && isatty(STDERR_FILENO)};
    if (json_object_update_new(report, json_pack("{s:b, s:[]}", "whole", false, "findings")) != 0)
        return fail_memory(err);
    bool finished =
        ask(call, client, &(struct exchange){.on_reply = collect, .context = &verdict}, err);
    if (verdict.show_bar)
        bar_erase();
    json_object_set_new(report, "whole", json_boolean(is_whole(report)));
    return finished;
}

static int verify(const struct invocation *call)
{
    return each_daemon(&(struct task){
        .run = verify_store, .show = print_verdict, .is_good = is_whole, .call = call});
}

const struct command verify_command = {
    .name = "verify",
    .summary = "Read everything, and name each damaged or missing file",
    .description =
        "Reads every archived file from disk and holds it against its checksums, on several "
        "threads. It also checks the control file, the catalog and each copy of the ring, and "
        "looks for gaps that `pmwal skip-gap` has not accepted. It reads each backup's files, and "
        "checks that its WAL is there. The daemon notes a damaged backup, which then no longer "
        "counts. Otherwise it changes nothing, and may run "
        "beside the daemon. A terminal gets a progress bar.\n"
        "It exits 0 if the store is whole, and otherwise 1." EACH_DESCRIPTION,
    .example = "pmwal verify\n"
               "pmwal verify -D /var/lib/pmwal/main --json",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_OFFSITE | TAKES_SEVERAL | TAKES_JSON,
    .run = verify,
};
