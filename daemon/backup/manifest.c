/* The server writes each file and each range of WAL as a JSON object on a line of its own. */
#include "backup/manifest.h"

#include <fcntl.h>
#include <isa-l/crc.h>
#include <openssl/crypto.h>
#include <stdio.h>

#include "base/json.h"
#include "base/text.h"
#include "util/file.h"

#define LINE_MAX_SIZE (16 * KIB)
#define FIRST_LINE "{ \"PostgreSQL-Backup-Manifest-Version\":"
#define LAST_LINE "\"Manifest-Checksum\": \""

bool checksum_start(struct file_checksum *checksum, const char *algorithm, struct error *err)
{
    checksum_free(checksum);
    checksum->is_crc = strcmp(algorithm, "CRC32C") == 0;
    checksum->crc = UINT32_MAX;
    if (checksum->is_crc || !algorithm[0])
        return true;
    const EVP_MD *method = EVP_get_digestbyname(algorithm);
    if (!method)
        return fail(err, "the manifest uses an unknown checksum, \"%.40s\"", algorithm);
    checksum->sha = EVP_MD_CTX_new();
    return (checksum->sha && EVP_DigestInit(checksum->sha, method)) ||
           fail(err, "could not start a checksum of kind \"%.40s\"", algorithm);
}

void checksum_add(struct file_checksum *checksum, const void *data, size_t size)
{
    if (checksum->is_crc)
        checksum->crc = crc32_iscsi((unsigned char *)data, (int)size, checksum->crc);
    else if (checksum->sha)
        EVP_DigestUpdate(checksum->sha, data, size);
}

struct checksum_text checksum_finish(struct file_checksum *checksum)
{
    struct checksum_text text = {""};
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    if (checksum->is_crc)
        memcpy(bytes, &(uint32_t){~checksum->crc}, size = sizeof(uint32_t));
    else if (checksum->sha)
        EVP_DigestFinal(checksum->sha, bytes, &size);
    for (size_t i = 0; i < size; i++)
        snprintf(text.text + 2 * i, 3, "%02x", bytes[i]);
    return text;
}

void checksum_free(struct file_checksum *checksum)
{
    EVP_MD_CTX_free(TAKE(checksum->sha));
}

bool manifest_covers(const char *path)
{
    static const char *const others[] = {"backup_manifest", "postgresql.auto.conf",
                                         "recovery.signal", "standby.signal"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (strcmp(path, others[i]) == 0)
            return false;
    return !starts_with(path, "pg_wal/");
}

struct reader {
    const char *path;
    bool (*visit)(void *context, const struct manifest_file *file, struct error *err);
    void *context;
    struct manifest_end *end;
};

static bool fail_manifest(const struct reader *reader, const char *cause, struct error *err)
{
    return fail_as(err, ERROR_DAMAGE, "manifest \"%s\" %s", reader->path, cause);
}

static bool take_file(const struct reader *reader, const json_t *object, struct error *err)
{
    struct path decoded = {""};
    struct manifest_file file = {
        json_text_at(object, "Path"), (uint64_t)json_integer_at(object, "Size"),
        json_text_at(object, "Checksum-Algorithm"), json_text_at(object, "Checksum")};
    /* A name that is not UTF-8 comes in hexadecimal. */
    if (!file.path[0] && OPENSSL_hexstr2buf_ex((unsigned char *)decoded.text, DIRECTORY_MAX, NULL,
                                               json_text_at(object, "Encoded-Path"), '\0'))
        file.path = decoded.text;
    if (!file.path[0] || file.path[0] == '/' || strlen(file.path) >= DIRECTORY_MAX ||
        strstr(path_format("/%s/", file.path).text, "/../"))
        return fail_manifest(reader, "names a file outside the backup", err);
    return !manifest_covers(file.path) || reader->visit(reader->context, &file, err);
}

static bool take_object(const struct reader *reader, const char *line, struct error *err)
{
    json_auto_t *object = json_loads(line, JSON_DISABLE_EOF_CHECK, NULL);
    if (!object)
        return fail_manifest(reader, "has a line that is not JSON", err);
    if (!json_object_get(object, "Timeline"))
        return take_file(reader, object, err);
    struct manifest_end end = {(uint32_t)json_integer_at(object, "Timeline")};
    if (!lsn_parse(json_text_at(object, "End-LSN"), &end.lsn, NULL))
        return fail_manifest(reader, "has an invalid range of WAL", err);
    if (end.timeline > reader->end->timeline)
        *reader->end = end;
    return true;
}

bool manifest_read(const char *path,
                   bool (*visit)(void *context, const struct manifest_file *file,
                                 struct error *err),
                   void *context, struct manifest_end *end, struct error *err)
{
    struct reader reader = {path, visit, context, end};
    AUTO_CHECKSUM struct file_checksum whole = {0};
    AUTO_STREAM FILE *stream = fopen(path, "re");
    char line[LINE_MAX_SIZE];
    *end = (struct manifest_end){0};
    if (!stream)
        return fail_errno(err, "could not open \"%s\"", path);
    if (!checksum_start(&whole, "SHA256", err))
        return false;
    for (bool first = true; fgets(line, sizeof(line), stream); first = false) {
        if (first && !starts_with(line, FIRST_LINE))
            return fail_manifest(&reader, "is not one of PostgreSQL's", err);
        if (starts_with(line, LAST_LINE)) {
            struct checksum_text sum = checksum_finish(&whole);
            if (strncmp(line + strlen(LAST_LINE), sum.text, strlen(sum.text)) != 0)
                return fail_manifest(&reader, "fails its checksum", err);
            return end->timeline != 0 || fail_manifest(&reader, "has no range of WAL", err);
        }
        checksum_add(&whole, line, strlen(line));
        if (!first && line[0] == '{' && !take_object(&reader, line, err))
            return false;
    }
    return ferror(stream) ? fail_errno(err, "could not read \"%s\"", path)
                          : fail_manifest(&reader, "is truncated", err);
}
