/* pmwal list. */
#include "base/message_json.h"
#include "base/text.h"
#include "cli/each.h"

static bool collect(void *report, const Pmwal__Reply *reply, struct error *err)
{
    const char *key;
    const ProtobufCMessage *item;
    warn_of_finding(reply);
    if (reply->kind_case == PMWAL__REPLY__KIND_TIMELINE) {
        key = "timelines";
        item = &reply->timeline->base;
    } else if (reply->kind_case == PMWAL__REPLY__KIND_RANGE) {
        key = "ranges";
        item = &reply->range->base;
    } else if (reply->kind_case == PMWAL__REPLY__KIND_MISSING_RANGE) {
        key = "gaps";
        item = &reply->missing_range->base;
    } else if (reply->kind_case == PMWAL__REPLY__KIND_SPAN) {
        key = "restorable";
        item = &reply->span->base;
    } else {
        return reply->kind_case != PMWAL__REPLY__KIND_TOTALS ||
               json_object_update_new(report, message_to_json(&reply->totals->base)) == 0 ||
               fail_memory(err);
    }
    return json_array_append_new(json_object_get(report, key), message_to_json(item)) == 0 ||
           fail_memory(err);
}

static bool fetch_inventory(const struct task *task, struct client *client, json_t *report,
                            struct error *err)
{
    (void)task;
    if (json_object_update_new(report, json_pack("{s:[], s:[], s:[], s:[]}", "timelines", "ranges",
                                                 "gaps", "restorable")) != 0)
        return fail_memory(err);
    return client_call(client, reading_through(EMPTY_REQUEST(LIST, list)),
                       &(struct exchange){.on_reply = collect, .context = report}, err);
}

static void print_range(const json_t *range)
{
    int64_t files = json_integer_at(range, "files");
    printf("  %s to %s  (%s to %s)\n    ", json_text_at(range, "first_file"),
           json_text_at(range, "last_file"), json_text_at(range, "from_lsn"),
           json_text_at(range, "to_lsn"));
    if (files > 0)
        printf("%" PRId64 " file%s, %s, stored %s to %s", files, plural(files),
               format_size((uint64_t)json_integer_at(range, "bytes")).text,
               format_time(json_integer_at(range, "first_time")).text,
               format_time(json_integer_at(range, "last_time")).text);
    if (json_is_true(json_object_get(range, "in_ring")))
        fputs(files > 0 ? "; its end is in the ring" : "in the ring", stdout);
    if (json_is_true(json_object_get(range, "offsite")))
        fputs("; only in the off-site copy", stdout);
    putchar('\n');
}

static void print_gap(const json_t *gap)
{
    printf("  %s: %s to %s  (%s to %s)\n",
           json_is_true(json_object_get(gap, "accepted")) ? "Accepted gap" : "GAP",
           json_text_at(gap, "first_file"), json_text_at(gap, "last_file"),
           json_text_at(gap, "from_lsn"), json_text_at(gap, "to_lsn"));
}

static lsn_t start_of(const json_t *span)
{
    lsn_t lsn;
    return span && lsn_parse(json_text_at(span, "from_lsn"), &lsn, NULL) ? lsn : UINT64_MAX;
}

static const json_t *next_on(const json_t *spans, size_t index, int64_t timeline)
{
    const json_t *span = json_array_get(spans, index);
    return span && json_integer_at(span, "timeline") == timeline ? span : NULL;
}

static void print_span(const json_t *span)
{
    int64_t end = json_integer_at(span, "to_time");
    bool open = json_is_true(json_object_get(span, "open"));
    struct path to = end ? path_format("about %s", format_time(end).text)
                         : path_format("%s", open ? "the last commit" : "its end");
    say("Restorable on timeline %" PRId64 ": %s to %s  (%s to %s, from backup %s)",
        json_integer_at(span, "timeline"), format_time(json_integer_at(span, "from_time")).text,
        to.text, json_text_at(span, "from_lsn"), json_text_at(span, "to_lsn"),
        json_text_at(span, "backup"));
}

static void print_inventory(const struct task *task, const json_t *report)
{
    (void)task;
    const json_t *timeline, *span;
    size_t index, ranges = 0, gaps = 0;
    json_array_foreach (json_object_get(report, "timelines"), index, timeline) {
        int64_t number = json_integer_at(timeline, "timeline");
        printf("Timeline %" PRId64, number);
        if (json_integer_at(timeline, "parent") != 0)
            printf(", from timeline %" PRId64 " at %s", json_integer_at(timeline, "parent"),
                   json_text_at(timeline, "fork_lsn"));
        putchar('\n');
        for (;;) {
            const json_t *range = next_on(json_object_get(report, "ranges"), ranges, number);
            const json_t *gap = next_on(json_object_get(report, "gaps"), gaps, number);
            if (!range && !gap)
                break;
            if (range && start_of(range) <= start_of(gap)) {
                print_range(range);
                ranges++;
            } else {
                print_gap(gap);
                gaps++;
            }
        }
    }
    json_array_foreach (json_object_get(report, "restorable"), index, span)
        print_span(span);
    int64_t files = json_integer_at(report, "files");
    printf("%" PRId64 " file%s, %s, %zu gap%s\n", files, plural(files),
           format_size((uint64_t)json_integer_at(report, "bytes")).text, gaps, plural(gaps));
}

static int list(const struct invocation *call)
{
    return each_daemon(
        &(struct task){.run = fetch_inventory, .show = print_inventory, .call = call});
}

const struct command list_command = {
    .name = "list",
    .summary = "Show the stored timelines, ranges, sizes and gaps",
    .description =
        "Shows each timeline with its unbroken ranges of WAL, in the archive and the ring "
        "together. A gap is WAL that is missing between stored WAL and later WAL that descends "
        "from it; a restore stops there. A gap that `pmwal skip-gap` accepted is marked so. It "
        "then shows the spans of time that the known backups can restore.\n"
        "It reads no WAL, and exits 0 even if there are gaps. `pmwal verify` gives a "
        "verdict." EACH_DESCRIPTION,
    .example = "pmwal list\n"
               "pmwal list -D /var/lib/pmwal/main --json",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_OFFSITE | TAKES_SEVERAL | TAKES_JSON,
    .run = list,
};
