/* The manifest arrives last, so the members cannot be looked up in it. Instead each adds a digest
 * of its name, size and checksum to a tally, and each of the manifest's files takes one away. */
#include "backup/inspect.h"

#include <ctype.h>
#include <fcntl.h>

#include "base/text.h"
#include "util/digest.h"

#define SMALL_FILE_MAX MIB

const char *const config_file_names[CONFIG_FILES] = {"postgresql.conf", "pg_hba.conf",
                                                     "pg_ident.conf"};

static const char *const small_names[SMALL_COUNT] = {
    [SMALL_LABEL] = "backup_label",
    [SMALL_TABLESPACE_MAP] = "tablespace_map",
    [SMALL_VERSION] = "PG_VERSION",
    [SMALL_CONTROL] = "global/pg_control",
};

void inspection_free(struct inspection *inspection)
{
    for (size_t i = 0; i < SMALL_COUNT; i++)
        free(TAKE(inspection->small[i]));
}

static uint64_t name_digest(const char *name)
{
    return digest_add(0, name, strlen(name));
}

/* The sign is 1 or -1. Where one name differs, weighted is sum times that name's digest. */
static void tally(struct inspection *inspection, const struct manifest_file *file, int sign)
{
    uint64_t name = name_digest(file->path);
    uint64_t whole = digest_add(name, &file->size, sizeof(file->size));
    whole = digest_add(whole, file->checksum, strlen(file->checksum)) * (uint64_t)sign;
    inspection->tallies[name % TALLY_BUCKETS].sum += whole;
    inspection->tallies[name % TALLY_BUCKETS].weighted += whole * name;
}

static bool begin_member(void *context, const struct member *member, struct error *err)
{
    struct inspected_tar *tar = context;
    struct inspection *inspection = tar->inspection;
    tar->capture = NULL;
    for (size_t i = 0; tar->oid == 0 && member->type == MEMBER_FILE && i < SMALL_COUNT; i++) {
        if (strcmp(member->name, small_names[i]) != 0)
            continue;
        if (inspection->small[i] || member->size > SMALL_FILE_MAX)
            return fail_as(err, ERROR_DAMAGE, "\"%s\" holds an invalid \"%s\"", tar->path.text,
                           member->name);
        if (!(tar->capture = inspection->small[i] = calloc(member->size + 1, 1)))
            return fail_memory(err);
        inspection->small_size[i] = member->size;
    }
    return checksum_start(&tar->checksum, inspection->algorithm, err);
}

static bool read_member(void *context, const void *data, size_t size, struct error *err)
{
    struct inspected_tar *tar = context;
    (void)err;
    checksum_add(&tar->checksum, data, size);
    if (tar->capture)
        tar->capture = mempcpy(tar->capture, data, size);
    return true;
}

static bool end_member(void *context, const struct member *member, struct error *err)
{
    struct inspected_tar *tar = context;
    struct inspection *inspection = tar->inspection;
    (void)err;
    if (member->type != MEMBER_FILE)
        return true;
    struct path name = tar->oid ? path_format("pg_tblspc/%u/%s", tar->oid, member->name)
                                : path_format("%s", member->name);
    struct checksum_text checksum = checksum_finish(&tar->checksum);
    tar->restored_bytes += member->size;
    if (manifest_covers(name.text))
        tally(inspection, &(struct manifest_file){name.text, member->size, "", checksum.text}, 1);
    for (size_t i = 0; i < CONFIG_FILES; i++)
        inspection->has_config[i] |= strcmp(name.text, config_file_names[i]) == 0;
    if (strcmp(name.text, small_names[SMALL_LABEL]) == 0)
        inspection->has_label = true;
    return true;
}

bool is_data_tar(const char *name, uint32_t *oid)
{
    enum codec codec;
    char *rest = (char *)name;
    *oid = 0;
    if (isdigit((unsigned char)name[0]))
        *oid = (uint32_t)strtoul(name, &rest, 10);
    else if (starts_with(name, "base"))
        rest += strlen("base");
    return rest != name && tar_codec_of(name, &codec) &&
           strcmp(rest, path_format(".tar%s", codec_suffix(codec)).text) == 0;
}

bool inspect_open(struct inspection *inspection, const char *directory, const char *name,
                  struct inspected_tar **tar, struct error *err)
{
    AUTO_INSPECTED_TAR struct inspected_tar *opened = calloc(1, sizeof(*opened));
    if (!opened)
        return fail_memory(err);
    opened->inspection = inspection;
    opened->path = path_format("%s/%s", directory, name);
    is_data_tar(name, &opened->oid);
    if ((opened->fd = file_open(opened->path.text, O_RDONLY, err)) < 0)
        return false;
    if (!(opened->chunk = malloc(CHUNK_SIZE)))
        return fail_memory(err);
    struct tar_visitor visitor = {begin_member, read_member, end_member, opened};
    if (!tar_reader_open(opened->path.text, visitor, &opened->reader, err))
        return false;
    *tar = TAKE(opened);
    return true;
}

bool inspect_step(struct inspected_tar *tar, bool *progress, struct error *err)
{
    ssize_t got = TEMP_FAILURE_RETRY(pread(tar->fd, tar->chunk, CHUNK_SIZE, (off_t)tar->size));
    if (got < 0)
        return fail_errno(err, "could not read \"%s\"", tar->path.text);
    *progress = got > 0;
    tar->size += (size_t)got;
    tar->digest = digest_add(tar->digest, tar->chunk, (size_t)got);
    return tar_reader_write(tar->reader, tar->chunk, (size_t)got, err);
}

bool inspect_finish(struct inspected_tar *tar, struct error *err)
{
    return tar_reader_finish(tar->reader, err);
}

void inspected_tar_free(struct inspected_tar **tar)
{
    AUTO_FREE struct inspected_tar *ended = TAKE(*tar);
    if (!ended)
        return;
    tar_reader_free(&ended->reader);
    checksum_free(&ended->checksum);
    cleanup_close(&ended->fd);
    free(ended->chunk);
}

static bool take_away(void *inspection, const struct manifest_file *file, struct error *err)
{
    (void)err;
    tally(inspection, file, -1);
    return true;
}

static bool is_not_to_blame(void *context, const struct manifest_file *file, struct error *err)
{
    const struct inspection *inspection = context;
    uint64_t name = name_digest(file->path);
    const struct tally *bucket = &inspection->tallies[name % TALLY_BUCKETS];
    return bucket->sum == 0 || bucket->weighted != bucket->sum * name ||
           fail_as(err, ERROR_DAMAGE, "\"%s\" is missing, or does not match the backup's manifest",
                   file->path);
}

static bool compare(struct inspection *inspection, const char *manifest, Pmwal__Backup *backup,
                    struct error *err)
{
    struct manifest_end end;
    if (!manifest_read(manifest, take_away, inspection, &end, err))
        return false;
    backup->end_timeline = end.timeline;
    backup->end_lsn = end.lsn;
    return all_zero(inspection->tallies, sizeof(inspection->tallies)) ||
           (manifest_read(manifest, is_not_to_blame, inspection, &end, err) &&
            fail_as(err, ERROR_DAMAGE, "the backup's files are not those of its manifest"));
}

bool inspection_conclude(struct inspection *inspection, const char *manifest, Pmwal__Backup *backup,
                         struct control_file *control, struct error *err)
{
    char *const *small = inspection->small;
    if (!small[SMALL_LABEL] || !small[SMALL_VERSION] ||
        inspection->small_size[SMALL_CONTROL] < sizeof(control->bytes))
        return fail_as(err, ERROR_DAMAGE,
                       "the backup lacks its backup_label, its PG_VERSION or its pg_control");
    memcpy(control->bytes, small[SMALL_CONTROL], sizeof(control->bytes));
    control->known = true;
    backup->major_version = (uint32_t)strtoul(small[SMALL_VERSION], NULL, 10);
    return label_parse(small[SMALL_LABEL], backup, err) &&
           (!manifest || compare(inspection, manifest, backup, err));
}
