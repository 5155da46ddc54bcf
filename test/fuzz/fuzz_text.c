/* Parsers of text: file names, positions, times, history files, direct commit's marker, the
 * settings file with its values, and what PostgreSQL's programs print. Also the messages of the
 * primary's stream, and server_files.h. run.sh seeds it with the strings of the unit tests and the
 * sample settings. */
#include <stdio.h>

#include "archive/archive.h"
#include "base/text.h"
#include "cli/find/report.h"
#include "cli/moment.h"
#include "cli/postgres_text.h"
#include "config/address.h"
#include "config/conninfo.h"
#include "config/load.h"
#include "config/peers.h"
#include "config/remote.h"
#include "config/syntax.h"
#include "fuzz/harness.h"
#include "fuzz/server_files.h"
#include "pgproto/replication.h"
#include "quorum/marker.h"

static void parse_names(const char *text)
{
    struct wal_name name;
    enum codec codec;
    lsn_t lsn;
    lsn_t again;
    struct error err;
    if (wal_name_parse(text, &name, &err))
        assert(strcmp(wal_name_format(name).text, text) == 0);
    if (archive_parse_name(text, &name, &codec))
        assert(!strcmp(path_format("%s%s", wal_name_format(name).text, codec_suffix(codec)).text,
                       text));
    if (lsn_parse(text, &lsn, NULL))
        assert(lsn_parse(format_lsn(lsn).text, &again, NULL) && again == lsn);
}

static void parse_history(const uint8_t *data, size_t size)
{
    AUTO_HISTORY struct wal_history history = {0};
    struct error err;
    if (!wal_history_parse(1000, (const char *)data, size, &history, &err))
        return;
    assert(history.branches[0].begin == 0 && wal_history_last(&history)->timeline == 1000);
    for (const struct wal_branch *branch = history.branches; branch < wal_history_last(&history);
         branch++) {
        assert(branch->begin <= branch->end && branch->end == branch[1].begin);
        assert(branch->timeline < branch[1].timeline);
        assert(branch->begin == branch->end || wal_history_at(&history, branch->begin) == branch);
    }
    assert(wal_history_switchpoint(&history, &history) == UINT64_MAX);
}

static void parse_marker(const char *text, size_t size)
{
    static struct marker marker;
    struct error err;
    if (!marker_parse(text, size, &marker, &err))
        return;
    assert(marker.needed >= 1 && marker.needed <= marker.count && marker.run != 0);
    for (size_t i = 0; i < marker.count; i++)
        assert(marker_find(&marker, marker.receivers[i].identity) == &marker.receivers[i] &&
               !strpbrk(marker.receivers[i].identity, "/."));
}

static void parse_values(const char *text)
{
    struct compression compression;
    struct address address;
    char escaped[64];
    struct error err;
    int64_t time;
    if (moment_read_utc(text, &time))
        moment_format(time);
    compression_parse(text, &compression, &err);
    address_parse(text, &address, &err);
    if (server_address_parse(text, &address, &err))
        assert(address.host[0] && !strchr(address.host, ','));
    if (remote_name_check(text, &err))
        assert(text[0] != '-');
    if (conninfo_check(text, &err))
        free(conninfo_without_secrets(text, &(struct conninfo_overrides){0}));
    size_t length = escape_controls(escaped, sizeof(escaped), text);
    assert(length == strlen(escaped) && !strpbrk(escaped, "\n\r\033"));
}

/* What is shown of the peers must name as many. */
static void parse_peers(const char *text)
{
    struct peers peers;
    struct peers again;
    struct error err;
    if (strlen(text) >= SETTING_TEXT_MAX / 4 || !peers_parse(text, &peers, &err))
        return;
    AUTO_FREE char *shown = peers_without_secrets(text);
    fuzz_require(peers_parse(shown, &again, &err), &err);
    assert(again.count == peers.count);
}

static void parse_controldata(const char *output)
{
    const char *label = "Database cluster state";
    const char *field = control_field(output, label);
    assert(!control_is(output, label, "shut down") || strstr(field, "shut down") == field);
    assert(control_number(output, label) == 0 || *field);
}

static void parse_waldump(const char *line)
{
    struct wal_record record;
    struct commit commit;
    struct drops drops;
    struct error err;
    if (!waldump_parse_line(line, &record) ||
        !(record_is(&record, "COMMIT ") || record_is(&record, "COMMIT_PREPARED ")))
        return;
    if (!commit_parse(&record, &commit, &err))
        return;
    assert(commit.details > record.text && commit.details <= line + strlen(line));
    /* After such a commit, drops_of would search the WAL. */
    if (strstr(commit.details, "; sync"))
        return;
    fuzz_require(drops_of(NULL, 0, &commit, &drops, &err), &err);
    report_commit(&(struct report){.json = true}, &commit, &drops);
    report_commit(&(struct report){.json = false}, &commit, &drops);
}

/* Any text must come back as it was from a line of settings, and from a list of standbys. */
static void quote_and_parse(const char *text)
{
    static struct quorum rule;
    AUTO_FREE char *line = NULL;
    struct assignment assignment;
    struct error err;
    size_t size;
    FILE *out = open_memstream(&line, &size);
    print_setting(out, "name", text);
    fclose(out);
    assert(strchr(line, '\n') == line + size - 1);
    line[size - 1] = '\0';
    fuzz_require(syntax_parse_line(line, &assignment, &err), &err);
    assert(strcmp(assignment.value, text) == 0);

    if (!*text || strlen(text) >= QUORUM_NAME_SIZE)
        return;
    fuzz_require(quorum_parse(quorum_spell(text).text, &rule, &err), &err);
    assert(rule.count == 1 && strcmp(rule.names[0], text) == 0);
}

/* What "pmwal settings" prints must be a value that the setting takes. */
static void parse_settings(char *text, size_t size)
{
    static struct settings settings;
    struct path path = fuzz_path("conf");
    struct error err;
    fuzz_confine_includes(text);
    fuzz_write(path.text, text, size);
    if (!settings_load(&(struct settings_source){.file = path.text}, &settings, &err))
        return;
    for (const struct setting *row = setting_table; row->name; row++) {
        char value[SETTING_TEXT_MAX];
        setting_format(row, &settings, value);
        fuzz_require(setting_assign(row, value, NULL, &settings, &err), &err);
    }
}

static void parse_message(const char *data, size_t size)
{
    struct sent_message message;
    struct error err;
    if (!message_parse(data, size, &message, &err))
        return;
    assert(message.size == 0 || (message.wal > data && message.wal + message.size == data + size));
    assert(!message.path.mode || strlen(message.path.reason) < PATH_REASON_SIZE);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = calloc(size + 1, 1);
    memcpy(text, data, size);
    if (server_files_read(text, size))
        return 0;
    parse_names(text);
    parse_history(data, size);
    parse_message((const char *)data, size);
    parse_marker(text, size);
    parse_peers(text);
    parse_controldata(text);
    parse_waldump(text);
    quote_and_parse(text);
    parse_values(text);
    parse_settings(text, size);
    return 0;
}

void fuzz_prepare(void)
{
    static const char *const texts[] = {
        "1\t0/3000000\tno recovery target\n\n2\t1/A0\treason\n",
        "2026-03-01 14:05:00.123456+01",
        "wal2; host=wal3 port=5481 password='a;b'; postgresql://u:p@[::1]:1/",
        "[::1]:5432",
        ("rmgr: Transaction len (rec/tot): 34/ 34, tx: 0, lsn: 0/01000028, prev 0/01000000, "
         "desc: COMMIT_PREPARED 731: 2026-03-01 14:05:00.123456 UTC; rels: a b c d; e"),
        "pg_control version number: 1300\nDatabase cluster state:   shut down\n",
        "include_if_exists 'conf'\ninclude_dir = '.'\n",
        "00000001000000000000000A.00000028.backup.zst",
        ("version 1\nsystem 7\ntimeline 1\nrun 0/1000028\nlead 1048576\nneeded 1\n"
         "receiver 0123456789abcdef0123456789abcdef pmwal\nend\n")};
    static const char messages[][26] = {"w", "p\2\1a reason"};
    assert(freopen("/dev/null", "w", stdout)); /* for find's report */
    server_files_prepare();
    for (size_t i = 0; i < COUNT_OF(messages); i++)
        fuzz_seed(messages[i], sizeof(messages[i]));
    fuzz_seed("k12345678abcdefgh\1", 18);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        fuzz_seed(texts[i], strlen(texts[i]));
    for (const struct setting *row = setting_table; row->name; row++) {
        struct path line = path_format("%s = '%s'\n", row->name, row->initial ? row->initial : "a");
        fuzz_seed(line.text, strlen(line.text));
    }
}
