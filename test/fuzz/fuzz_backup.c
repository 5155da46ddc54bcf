/* What a backup brings: its tar files, its manifest, its small files and its record. */
#include <stdio.h>

#include "backup/inspect.h"
#include "backup/record.h"
#include "fuzz/harness.h"

enum part {
    PART_TAR,
    PART_MANIFEST,
    PART_TEXT,
    PART_RECORD,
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

/* Nothing is unpacked, since the input chooses the names. */
static void read_tar(const uint8_t *data, size_t size)
{
    uint64_t left = 0;
    struct error err;
    AUTO_TAR_READER struct tar_reader *reader = NULL;
    struct tar_visitor visitor = {begin_member, read_member, end_member, &left};
    fuzz_require(tar_reader_open("base.tar", visitor, &reader, &err), &err);
    if (!tar_reader_write(reader, data, size, &err) || !tar_reader_finish(reader, &err))
        assert(err.kind == ERROR_DAMAGE);
}

static bool visit_file(void *context, const struct manifest_file *file, struct error *err)
{
    (void)context, (void)err;
    assert(is_inside(file->path));
    return true;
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

/* The input is the message, so that the file's checksum is right. */
static void read_record(const char *path, const uint8_t *data, size_t size)
{
    AUTO_BACKUP_RECORD Pmwal__Backup *given = pmwal__backup__unpack(NULL, size, data);
    AUTO_BACKUP_RECORD Pmwal__Backup *read = NULL;
    struct error err;
    if (given)
        fuzz_require(backup_record_write(path, given, &err), &err);
    else
        fuzz_write(path, data, size);
    if (!backup_record_read(path, &read, &err))
        return;
    for (size_t i = 0; i < read->n_files; i++)
        assert(is_inside(read->files[i]->name));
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
        fuzz_write(path.text, data, size);
        if (manifest_read(path.text, visit_file, NULL, &end, &err))
            assert(end.timeline != 0);
        break;
    case PART_TEXT:
        read_text(data, size);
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

void fuzz_prepare(void)
{
    char tar[4 * 512] = "global/pg_control";
    unsigned sum = 0;
    snprintf(tar + 100, 8, "0000600");
    snprintf(tar + 124, 12, "00000000010");
    snprintf(tar + 148, 10, "        0");
    memcpy(tar + 257, (char[]){'u', 's', 't', 'a', 'r', 0, '0', '0'}, 8);
    for (size_t i = 0; i < 512; i++)
        sum += (unsigned char)tar[i];
    snprintf(tar + 148, 7, "%06o", sum & 0777777);
    seed(PART_TAR, tar, sizeof(tar));
    seed_text(PART_MANIFEST,
              "{ \"PostgreSQL-Backup-Manifest-Version\": 1,\n\"Files\": [\n"
              "{ \"Path\": \"a\", \"Size\": 3, \"Checksum-Algorithm\": \"CRC32C\" },\n"
              "{ \"Encoded-Path\": \"62ff\", \"Size\": 0 }\n],\n\"WAL-Ranges\": [\n"
              "{ \"Timeline\": 1, \"End-LSN\": \"0/2000100\" }\n],\n"
              "\"Manifest-Checksum\": \"00\"}\n");
    seed_text(PART_TEXT, "START WAL LOCATION: 0/2000028 (file 000000010000000000000002)\n"
                         "STOP WAL LOCATION: 0/2000100 (file 000000010000000000000002)\n"
                         "CHECKPOINT LOCATION: 0/2000060\nBACKUP FROM: standby\n");
    seed_text(PART_TEXT, "16383 /a\\\nb\n16384 /srv/c\n");
    seed_text(PART_RECORD, "\n\0011\"\003/\057\061\222\001\003\n\001a");
}
