#include "cli/find/report.h"

#include "base/log.h"
#include "base/text.h"

#define FILES_SHOWN 3
#define COLUMNS "%-32s %10s  %-12s "

static json_t *json_moment(const struct moment *moment)
{
    return json_text(moment ? moment_format(moment->time).text : NULL);
}

static const char *assumed_zone(const struct report *report)
{
    if (report->since && *report->since->assumed_zone)
        return report->since->assumed_zone;
    return report->until && *report->until->assumed_zone ? report->until->assumed_zone : NULL;
}

static void print_value(const char *before, json_t *value, size_t flags)
{
    fputs(before, stdout);
    json_dumpf(value, stdout, flags);
    json_decref(value);
}

void report_begin(struct report *report)
{
    report->holes = json_array();
    if (report->json) {
        print_value("{",
                    json_pack("{s:I, s:o, s:o, s:o}", "timeline", (json_int_t)report->timeline,
                              "since", json_moment(report->since), "until",
                              json_moment(report->until), "assumed_time_zone",
                              json_text(assumed_zone(report))),
                    JSON_EMBED);
        fputs(",\n \"commits\": [", stdout);
        return;
    }
    printf("Commits%s in the history of timeline %u\n", report->only_drops ? " with drops" : "",
           report->timeline);
    if (report->since)
        say("  since %s", moment_describe(report->since).text);
    if (report->until)
        say("  until %s", moment_describe(report->until).text);
}

static struct path restore_options(const struct report *report, const struct commit *commit,
                                   const struct drops *drops)
{
    struct path target = drops->database
                             ? path_format("--lsn %s", format_lsn(drops->last_whole).text)
                             : path_format("--before-xid %u", commit->xid);
    return report->names_timeline ? path_format("%s --timeline %u", target.text, report->timeline)
                                  : target;
}

static json_t *list_files(const struct drops *drops)
{
    json_t *files = json_array();
    for (const char *next = drops->files; next < drops->files + drops->files_length;) {
        size_t length = strcspn(++next, " ;");
        json_array_append_new(files, json_stringn(next, length));
        next += length;
    }
    return files;
}

static void print_drops(const json_t *files, uint32_t database)
{
    size_t count = json_array_size(files);
    if (database)
        printf("  (drops database %u)", database);
    if (count == 0)
        return;
    fputs("  (drops", stdout);
    for (size_t i = 0; i < min_u64(count, FILES_SHOWN); i++)
        printf(" %s", json_string_value(json_array_get(files, i)));
    if (count > FILES_SHOWN)
        printf(" and %zu more", count - FILES_SHOWN);
    putchar(')');
}

void report_commit(struct report *report, const struct commit *commit, const struct drops *drops)
{
    json_auto_t *files = list_files(drops);
    struct path options = restore_options(report, commit, drops);
    struct moment_text time = moment_format(commit->time);
    bool first = report->commits++ == 0;
    if (report->json) {
        print_value(first ? "\n  " : ",\n  ",
                    json_pack("{s:s, s:I, s:o, s:s, s:O, s:o}", "time", time.text, "xid",
                              (json_int_t)commit->xid, "lsn", json_lsn(commit->lsn),
                              "restore_options", options.text, "dropped_files", files,
                              "dropped_database",
                              drops->database ? json_integer(drops->database) : json_null()),
                    0);
        return;
    }
    if (first)
        printf(COLUMNS "%s\n", "TIME", "XID", "POSITION", "TO RESTORE TO JUST BEFORE IT");
    printf(COLUMNS "%s", time.text, format_number(commit->xid).text, format_lsn(commit->lsn).text,
           options.text);
    print_drops(files, drops->database);
    putchar('\n');
}

void report_hole(struct report *report, lsn_t from, lsn_t to, const struct error *why)
{
    json_t *last = json_array_get(report->holes, json_array_size(report->holes) - 1);
    if (strcmp(json_text_at(last, "to_lsn"), format_lsn(from).text) == 0) {
        json_object_set_new(last, "to_lsn", json_lsn(to));
        return;
    }
    fflush(stdout);
    log_message(LEVEL_WARNING, "skipping WAL from " LSN_FORMAT ": %s", LSN_ARGS(from),
                why->message);
    json_array_append_new(report->holes,
                          json_pack("{s:o, s:o, s:o}", "from_lsn", json_lsn(from), "to_lsn",
                                    json_lsn(to), "message", json_text(why->message)));
}

bool report_end(struct report *report, struct error *err)
{
    json_auto_t *holes = TAKE(report->holes);
    size_t count = json_array_size(holes);
    if (report->json) {
        print_value("],\n \"skipped\": ", json_incref(holes), 0);
        puts("}");
    } else {
        printf("%" PRIu64 " commit%s\n", report->commits, plural(report->commits));
    }
    if (fflush(stdout) != 0 || ferror(stdout))
        return fail(err, "could not write the output");
    if (count == 0)
        return true;
    fail(err, "commits may be missing: not all WAL from %s to %s could be read",
         json_text_at(json_array_get(holes, 0), "from_lsn"),
         json_text_at(json_array_get(holes, count - 1), "to_lsn"));
    return with_hint(err, "\"pmwal verify\" names the files. Another daemon may have them.");
}
