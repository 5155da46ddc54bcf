/* What a backup brings: its tar files, its manifest, its small files, its record and the output of
 * pg_basebackup. Also the record of rehearsals, what describes an off-site copy, and the output of
 * rclone. */
#include <stdio.h>

#include "backup/basebackup.h"
#include "backup/external.h"
#include "backup/inspect.h"
#include "backup/message_file.h"
#include "backup/record.h"
#include "fuzz/harness.h"
#include "offsite/progress.h"
#include "util/digest.h"

#define TAR_BLOCK 512
#define TAR_SUM_AT 148
#define MANIFEST_START "{ \"PostgreSQL-Backup-Manifest-Version\": 1,\n\"Files\": [\n"
#define MANIFEST_RANGES "],\n\"WAL-Ranges\": [\n{ \"Timeline\": 1, \"End-LSN\": \"0/100\" }\n],\n"
#define MANIFEST_END "\"Manifest-Checksum\": \""

enum part {
    PART_TAR,
    PART_MANIFEST,
    PART_TEXT,
    PART_RECORD,
    PART_OUTPUT,
    PART_REHEARSALS,
    PART_OFFSITE_RECORD,
    PART_OFFSITE_TEXT,
    PART_RCLONE,
    PART_WHOLE_BACKUP,
    PART_BASEBACKUP_VERSION,
    PART_RCLONE_RUN,
    PART_COUNT
};

static bool is_inside(const char *name)
{
    return name[0] != '/' && !strstr(path_format("/%s/", name).text, "/../");
}

static bool begin_member(void *context, const struct member *member, struct error *err)
{
    (void)err;
    assert(member->name[0] && is_inside(member->name));
    *(uint64_t *)context = member->size;
    return true;
}

static bool read_member(void *context, const void *data, size_t size, struct error *err)
{
    (void)data, (void)err;
    assert(size <= *(uint64_t *)context);
    *(uint64_t *)context -= size;
    return true;
}

static bool end_member(void *context, const struct member *member, struct error *err)
{
    (void)err;
    assert(member->type != MEMBER_FILE || *(uint64_t *)context == 0);
    return true;
}

/* A header whose checksum is blank gets the right one. The caller frees the copy. */
static uint8_t *with_tar_checksums(const uint8_t *data, size_t size)
{
    uint8_t *tar = memcpy(malloc(size + !size), data, size);
    for (uint8_t *block = tar; block + TAR_BLOCK <= tar + size; block += TAR_BLOCK) {
        unsigned sum = 0;
        if (memcmp(block + TAR_SUM_AT, "        ", 8) != 0)
            continue;
        for (size_t i = 0; i < TAR_BLOCK; i++)
            sum += block[i];
        snprintf((char *)block + TAR_SUM_AT, 7, "%06o", sum & 0777777);
    }
    return tar;
}

/* Nothing is unpacked, since the input chooses the names. */
static void read_tar(const uint8_t *data, size_t size)
{
    uint64_t left = 0;
    struct error err;
    AUTO_FREE uint8_t *tar = with_tar_checksums(data, size);
    AUTO_TAR_READER struct tar_reader *reader = NULL;
    struct tar_visitor visitor = {begin_member, read_member, end_member, &left};
    fuzz_require(tar_reader_open("base.tar", visitor, &reader, &err), &err);
    if (!tar_reader_write(reader, tar, size, &err) || !tar_reader_finish(reader, &err))
        assert(err.kind == ERROR_DAMAGE);
}

static bool visit_file(void *context, const struct manifest_file *file, struct error *err)
{
    (void)context, (void)err;
    assert(is_inside(file->path));
    return true;
}

/* A manifest that stops where its checksum belongs gets the right one. */
static void write_manifest(const char *path, const uint8_t *data, size_t size)
{
    AUTO_CHECKSUM struct file_checksum sum = {0};
    AUTO_FREE char *text = malloc(size + sizeof(struct checksum_text));
    size_t lines = size - min_u64(size, strlen(MANIFEST_END));
    struct error err;
    memcpy(text, data, size);
    text[size] = '\0';
    if (strcmp(text + lines, MANIFEST_END) == 0) {
        fuzz_require(checksum_start(&sum, "SHA256", &err), &err);
        checksum_add(&sum, text, lines);
        size = (size_t)(stpcpy(text + size, checksum_finish(&sum).text) - text);
    }
    fuzz_write(path, text, size);
}

/* The input is a manifest, a zero byte, and a base.tar. The manifest also serves a plain backup,
 * whose only other file is its label. */
static void examine_backups(const uint8_t *data, size_t size)
{
    static const char *const kinds[] = {"tar", "plain"};
    size_t length = strnlen((const char *)data, size);
    size_t tar_size = size - min_u64(size, length + 1);
    AUTO_FREE uint8_t *tar = with_tar_checksums(data + size - tar_size, tar_size);
    fuzz_write(fuzz_path("tar/base.tar").text, tar, tar_size);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        struct path directory = fuzz_path(kinds[i]);
        Pmwal__Backup backup = PMWAL__BACKUP__INIT;
        struct control_file control = {0};
        struct error err;
        write_manifest(path_format("%s/" MANIFEST_NAME, directory.text).text, data, length);
        if (external_examine(directory.text, &backup, &control, &err))
            assert(backup.start_timeline != 0 && backup.end_timeline != 0);
    }
}

static void read_text(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = strndup((const char *)data, size);
    Pmwal__Backup backup = PMWAL__BACKUP__INIT;
    struct error err;
    if (label_parse(text, &backup, &err))
        assert(backup.start_timeline != 0 && backup.start_lsn <= backup.checkpoint_lsn);
    assert(strlen(tablespace_map_find(text, 16384).text) <= size);
}

/* The input is the message, so that the file's checksum is right. Failing that, it is the file. */
static void write_message(const char *path, const char *magic,
                          const ProtobufCMessageDescriptor *type, const uint8_t *data, size_t size)
{
    AUTO_MESSAGE ProtobufCMessage *message = protobuf_c_message_unpack(type, NULL, size, data);
    struct error err;
    if (message)
        fuzz_require(message_file_write(path, magic, message, &err), &err);
    else
        fuzz_write(path, data, size);
}

static void read_record(const char *path, const uint8_t *data, size_t size)
{
    AUTO_BACKUP_RECORD Pmwal__Backup *read = NULL;
    struct error err;
    write_message(path, "PMWALBAK", &pmwal__backup__descriptor, data, size);
    if (!backup_record_read(path, &read, &err))
        return;
    for (size_t i = 0; i < read->n_files; i++)
        assert(is_inside(read->files[i]->name));
}

/* The pipe stays open, so there is no process to wait for. */
static void read_output(const uint8_t *data, size_t size)
{
    int ends[2];
    struct error err;
    assert(pipe(ends) == 0);
    struct basebackup run = {.pid = -1, .fd = ends[0]};
    for (size_t done = 0; done < size; done += KIB) {
        assert(write(ends[1], data + done, min_u64(KIB, size - done)) > 0);
        fuzz_require(basebackup_follow(&run, 0, &err), &err);
    }
    assert(strlen(run.messages) < sizeof(run.messages) && !strpbrk(run.warning, "\r\n"));
    close(ends[0]);
    close(ends[1]);
}

static void read_version(const uint8_t *data, size_t size)
{
    struct basebackup_program program;
    struct error err;
    fuzz_program("pg_basebackup", data, size, false);
    if (basebackup_find(15, fuzz_program_path("").text, false, &program, &err))
        assert(memmem(data, size, "PostgreSQL", strlen("PostgreSQL")));
    fuzz_program("pg_basebackup", data, size, true);
    assert(!basebackup_find(15, fuzz_program_path("").text, false, &program, &err));
}

static void read_rehearsals(const uint8_t *data, size_t size)
{
    CLEANUP(rehearsals_free) Pmwal__Backups *rehearsals = NULL;
    struct error err;
    write_message(fuzz_path("pmwal/rehearsals").text, "PMWALREH", &pmwal__backups__descriptor, data,
                  size);
    if (!rehearsals_read(fuzz_path("").text, &rehearsals, &err))
        assert(err.kind != ERROR_ABSENT);
}

static void read_offsite_record(const uint8_t *data, size_t size)
{
    static struct settings settings;
    AUTO_MESSAGE Pmwal__OffsiteHead *head = NULL;
    struct offsite_progress progress;
    struct error err;
    snprintf(settings.archive_dir, sizeof(settings.archive_dir), "%.1000s", fuzz_path("").text);
    write_message(fuzz_path("pmwal/offsite").text, "pmwaloff", &pmwal__offsite_record__descriptor,
                  data, size);
    if (progress_read(&settings, &progress, &head, &err))
        assert(progress.timeline == (head ? head->timeline : 0));
}

static void check_offsite_files(Pmwal__OffsiteFile *const *files, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < files[i]->n_parts; j++)
            assert(!strstr(files[i]->parts[j]->name, "/."));
    }
}

static void parse_offsite_head(const char *text)
{
    AUTO_MESSAGE Pmwal__OffsiteHead *head = NULL, *again = NULL;
    struct error err;
    if (!offsite_head_parse(text, strlen(text), &head, &err))
        return;
    check_offsite_files(head->files, head->n_files);
    AUTO_FREE char *encoded = offsite_encode(&head->base);
    fuzz_require(offsite_head_parse(encoded, strlen(encoded), &again, &err), &err);
}

static void parse_offsite_index(const char *text)
{
    Pmwal__OffsiteHead head = PMWAL__OFFSITE_HEAD__INIT;
    AUTO_MESSAGE Pmwal__OffsiteIndex *index = NULL;
    struct error err;
    head.segment_size = MIB;
    head.page_size = 8 * KIB;
    if (offsite_index_parse(&head, text, strlen(text), &index, &err))
        check_offsite_files(index->files, index->n_files);
}

/* The input is a name, a whole file, and a file's second line, which gets the right checksum. */
static void read_offsite_text(const uint8_t *data, size_t size)
{
    AUTO_FREE char *body = strndup((const char *)data, size);
    AUTO_FREE char *text = NULL;
    struct wal_name name;
    if (offsite_object_file(body, &name))
        assert(is_inside(body) && strstr(body, wal_name_format(name).text));
    offsite_object_digest(body);
    parse_offsite_head(body);
    int length = asprintf(
        &text,
        "{\"format\":\"pmwal off-site copy\",\"version\":1,\"checksum\":\"%016" PRIx64 "\"}\n%s",
        digest_add(0, body, strlen(body)), body);
    assert(length > 0);
    parse_offsite_head(text);
    parse_offsite_index(text);
}

static void read_rclone_output(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = strndup((const char *)data, size);
    AUTO_ARRAY struct remote_objects objects = {0};
    char words[64];
    struct error err;
    rclone_copy_without_secrets(words, sizeof(words), text);
    assert(strlen(words) < sizeof(words));
    fuzz_require(rclone_parse_listing(text, &objects, &err), &err);
    FOR_EACH (object, &objects)
        assert(strlen(object->name) < sizeof(object->name) && !strchr(object->name, '\n'));
}

/* The input is the list of remotes, a file of rclone's configuration, and the log of a failure. */
static void run_rclone(const uint8_t *data, size_t size)
{
    struct path config = fuzz_path("rclone.conf");
    struct remote remote = {"a:b", config.text, .stop_fd = -1};
    struct config_pin pin;
    struct error err;
    bool encrypted;
    fuzz_write(config.text, data, size);
    fuzz_require(config_pin_take(&remote, &pin, &err), &err);
    fuzz_program("rclone", data, size, false);
    fuzz_require(rclone_is_encrypted(&remote, &encrypted, &err), &err);
    assert(!encrypted || memmem(data, size, "crypt", strlen("crypt")));
    fuzz_program("rclone", data, size, true);
    assert(!rclone_is_encrypted(&remote, &encrypted, &err) && !strchr(err.message, '\n'));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct path path = fuzz_path("file");
    struct manifest_end end;
    struct error err;
    uint8_t part;
    fuzz_take(&data, &size, &part, sizeof(part));
    switch (part % PART_COUNT) {
    case PART_TAR:
        read_tar(data, size);
        break;
    case PART_MANIFEST:
        write_manifest(path.text, data, size);
        if (manifest_read(path.text, visit_file, NULL, &end, &err))
            assert(end.timeline != 0);
        break;
    case PART_TEXT:
        read_text(data, size);
        break;
    case PART_OUTPUT:
        read_output(data, size);
        break;
    case PART_REHEARSALS:
        read_rehearsals(data, size);
        break;
    case PART_OFFSITE_RECORD:
        read_offsite_record(data, size);
        break;
    case PART_OFFSITE_TEXT:
        read_offsite_text(data, size);
        break;
    case PART_RCLONE:
        read_rclone_output(data, size);
        break;
    case PART_WHOLE_BACKUP:
        examine_backups(data, size);
        break;
    case PART_BASEBACKUP_VERSION:
        read_version(data, size);
        break;
    case PART_RCLONE_RUN:
        run_rclone(data, size);
        break;
    default:
        read_record(path.text, data, size);
    }
    return 0;
}

static void seed(enum part part, const void *content, size_t size)
{
    AUTO_FREE uint8_t *input = malloc(1 + size);
    input[0] = part;
    memcpy(input + 1, content, size);
    fuzz_seed(input, 1 + size);
}

static void seed_text(enum part part, const char *text)
{
    seed(part, text, strlen(text));
}

/* Its content has room for one block. Returns what follows. */
static char *add_member(char *header, const char *name, const char *content, unsigned size)
{
    snprintf(header, 100, "%s", name);
    snprintf(header + 100, 8, "0000600");
    snprintf(header + 124, 12, "%011o", size);
    snprintf(header + TAR_SUM_AT, 10, "        0");
    memcpy(header + 257, (char[]){'u', 's', 't', 'a', 'r', 0, '0', '0'}, 8);
    snprintf(header + TAR_BLOCK, TAR_BLOCK, "%s", content);
    return header + 2 * TAR_BLOCK;
}

/* A tar backup that matches its manifest, and a plain one that has the first of those files. */
static void seed_backup(void)
{
    static const char label[] = "START WAL LOCATION: 0/28 (file 00000001)\n"
                                "CHECKPOINT LOCATION: 0/60\n";
    char input[5 * KIB] = MANIFEST_START
        "{ \"Path\": \"backup_label\", \"Size\": 67 },\n"
        "{ \"Path\": \"PG_VERSION\", \"Size\": 3 },\n"
        "{ \"Path\": \"global/pg_control\", \"Size\": 256 }\n" MANIFEST_RANGES MANIFEST_END;
    char *tar = input + strlen(input) + 1;
    char *end = add_member(tar, "backup_label", label, strlen(label));
    struct error err;
    end = add_member(end, "PG_VERSION", "15\n", 3);
    end = add_member(end, "global/pg_control", "", 256) + 2 * TAR_BLOCK;
    seed(PART_TAR, tar, (size_t)(end - tar));
    seed(PART_WHOLE_BACKUP, input, (size_t)(end - input));
    fuzz_require(directory_create(fuzz_path("tar").text, &err) &&
                     directory_create(fuzz_path("plain").text, &err),
                 &err);
    fuzz_write(fuzz_path("plain/backup_label").text, label, strlen(label));
}

void fuzz_prepare(void)
{
    struct error err;
    fuzz_require(directory_create(fuzz_path("pmwal").text, &err), &err);
    seed_backup();
    seed_text(PART_WHOLE_BACKUP, MANIFEST_START MANIFEST_RANGES MANIFEST_END);
    seed_text(PART_WHOLE_BACKUP, MANIFEST_START
              "{ \"Path\": \"backup_label\", \"Checksum-Algorithm\": \"CRC32C\" }\n");
    seed_text(PART_MANIFEST, MANIFEST_START
              "{ \"Path\": \"a\", \"Size\": 3, \"Checksum-Algorithm\": \"CRC32C\" },\n"
              "{ \"Encoded-Path\": \"62ff\", \"Size\": 0 }\n" MANIFEST_RANGES MANIFEST_END);
    seed_text(PART_TEXT, "START WAL LOCATION: 0/2000028 (file 000000010000000000000002)\n"
                         "STOP WAL LOCATION: 0/2000100 (file 000000010000000000000002)\n"
                         "CHECKPOINT LOCATION: 0/2000060\nBACKUP FROM: standby\n");
    seed_text(PART_TEXT, "16383 /a\\\nb\n16384 /srv/c\n");
    seed_text(PART_RECORD, "\n\0011\"\003/\057\061\222\001\003\n\001a");
    seed_text(PART_OUTPUT, "waiting for checkpoint\n 1234/56789 kB (2%), 0/1 tablespace\r"
                           "WARNING:  a\npg_basebackup: error: b\n");
    seed_text(PART_RCLONE, "12;heads/a.1.json\n0;wal/b\n");
    seed_text(PART_RCLONE, "Failed to copy: https://u:p@h/b?k=v key=\"a b\"");
    seed_text(PART_BASEBACKUP_VERSION, "pg_basebackup (PostgreSQL) 15.4\n");
    seed_text(PART_RCLONE_RUN, "c: s3\na:  crypt\ntoken = d\n"
                               "Failed to lsf with 2 errors: last error was: AccessDenied\n");
    seed_text(PART_REHEARSALS, "\102\002\010\001\110\001");
    seed_text(PART_OFFSITE_RECORD, "\n\002a:\022\003\n\001b");
    seed_text(PART_OFFSITE_TEXT, "wal/000000010000000000000002.00000000.0123456789abcdef.zst");
    seed_text(PART_OFFSITE_TEXT,
              "{\"files\":[{\"name\":\"000000010000000000000002\",\"length\":40,"
              "\"parts\":[{\"length\":1048576,"
              "\"name\":\"wal/000000010000000000000002.00000000.0123456789abcdef.lz4\"}]}]}");
    seed_text(
        PART_OFFSITE_TEXT,
        "{\"store_id\":\"0123456789abcdef0123456789abcdef\",\"system_id\":\"7\",\"timeline\":2,"
        "\"segment_size\":1048576,\"page_size\":8192,\"history\":\"1 0/10\",\"end_lsn\":\"0/20\","
        "\"index\":[{\"name\":\"index/000000010000000000000000.0123456789abcdef.json\"}],"
        "\"backups\":[{\"id\":\"1\",\"files\":[{\"name\":\"base.tar\"}]}],"
        "\"files\":[{\"name\":\"00000002.history\",\"parts\":[{\"length\":1,"
        "\"name\":\"wal/00000002.history.00000000.0123456789abcdef\"}]}]}");
}
