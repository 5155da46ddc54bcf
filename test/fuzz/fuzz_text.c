/* Every parser of text: file names, positions, history files, direct commit's marker, and the
 * settings file with its values. Also the messages of the primary's stream, and an off-site head.
 * run.sh seeds it with the strings of the unit tests and the sample settings. */
#include <stdio.h>

#include "archive/archive.h"
#include "base/text.h"
#include "cli/moment.h"
#include "config/address.h"
#include "config/conninfo.h"
#include "config/load.h"
#include "fuzz/harness.h"
#include "offsite/format.h"
#include "pgproto/replication.h"
#include "quorum/marker.h"
#include "util/digest.h"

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
    if (conninfo_check(text, &err))
        free(conninfo_without_secrets(text, &(struct conninfo_overrides){0}));
    size_t length = escape_controls(escaped, sizeof(escaped), text);
    assert(length == strlen(escaped) && !strpbrk(escaped, "\n\r\033"));
}

/* What "pmwal settings" prints must be a value that the setting takes. */
static void parse_settings(char *text, size_t size)
{
    static struct settings settings;
    struct path path = fuzz_path("conf");
    struct error err;
    /* An include must stay inside the directory. */
    if (strcasestr(text, "include")) {
        for (char *c = text; (c = strpbrk(c, "/\\")) || (c = strstr(text, ".."));)
            *c = '_';
    }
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

/* The input is the head's second line, and gets the right checksum. */
static void parse_offsite_head(const char *body)
{
    AUTO_MESSAGE Pmwal__OffsiteHead *head = NULL, *again = NULL;
    AUTO_FREE char *text = NULL;
    struct error err;
    int size = asprintf(
        &text,
        "{\"format\":\"pmwal off-site copy\",\"version\":1,\"checksum\":\"%016" PRIx64 "\"}\n%s",
        digest_add(0, body, strlen(body)), body);
    assert(size > 0);
    if (!offsite_head_parse(text, (size_t)size, &head, &err))
        return;
    for (size_t i = 0; i < head->n_files; i++)
        assert(!strstr(head->files[i]->parts[0]->name, "/."));
    AUTO_FREE char *encoded = offsite_encode(&head->base);
    fuzz_require(offsite_head_parse(encoded, strlen(encoded), &again, &err), &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = calloc(size + 1, 1);
    memcpy(text, data, size);
    parse_names(text);
    parse_history(data, size);
    parse_message((const char *)data, size);
    parse_marker(text, size);
    parse_offsite_head(text);
    parse_values(text);
    parse_settings(text, size);
    return 0;
}

void fuzz_prepare(void)
{
    static const char *const texts[] = {
        "1\t0/3000000\tno recovery target\n\n2\t1/A0\treason\n",
        "2026-03-01 14:05:00.123456+01",
        "include_if_exists 'conf'\ninclude_dir = '.'\n",
        "00000001000000000000000A.00000028.backup.zst",
        ("{\"store_id\":\"0123456789abcdef0123456789abcdef\",\"system_id\":\"7\",\"timeline\":2,"
         "\"segment_size\":1048576,\"page_size\":8192,\"history\":\"1 0/10\",\"end_lsn\":\"0/20\","
         "\"backups\":[{\"id\":\"1\",\"files\":[{\"name\":\"base.tar\"}]}],"
         "\"files\":[{\"name\":\"00000002.history\",\"parts\":[{\"length\":1,"
         "\"name\":\"wal/00000002.history.00000000.0123456789abcdef\"}]}]}"),
        ("version 1\nsystem 7\ntimeline 1\nrun 0/1000028\nlead 1048576\nneeded 1\n"
         "receiver 0123456789abcdef0123456789abcdef pmwal\nend\n")};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        fuzz_seed(texts[i], strlen(texts[i]));
    for (const struct setting *row = setting_table; row->name; row++) {
        struct path line = path_format("%s = '%s'\n", row->name, row->initial ? row->initial : "a");
        fuzz_seed(line.text, strlen(line.text));
    }
}
