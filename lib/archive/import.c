/* Turns a directory that pg_receivewal wrote into an archive. */
#include <fcntl.h>
#include <stdio.h>

#include "archive/internal.h"

#define BAD_FILE_HINT "Move the file out of the directory, or put a good copy there."

struct found_file {
    struct wal_name name;
    enum codec codec;
    bool cut_off; /* may end anywhere, as pg_receivewal's unfinished files do */
    struct wal_name_text text;
};

struct found_files {
    ARRAY_MEMBERS(struct found_file);
};

/* pg_receivewal puts .partial after the compression's suffix. */
static bool parse_unfinished(const char *text, struct found_file *file)
{
    const char *dot = strrchr(text, '.');
    struct wal_name_text stem;
    if (!dot || strcmp(dot, ".partial") != 0)
        return false;
    snprintf(stem.text, sizeof(stem.text), "%.*s", (int)(dot - text), text);
    if (!archive_parse_name(stem.text, &file->name, &file->codec) || file->name.kind != WAL_SEGMENT)
        return false;
    file->name.kind = WAL_PARTIAL;
    return true;
}

static bool note_wal_file(void *files, const char *text, struct error *err)
{
    struct found_file file = {0};
    file.cut_off = parse_unfinished(text, &file);
    if (!file.cut_off &&
        (!archive_parse_name(text, &file.name, &file.codec) || !wal_name_holds_wal(file.name)))
        return true;
    snprintf(file.text.text, sizeof(file.text.text), "%s", text);
    return array_add((struct found_files *)files, file, err);
}

static int by_name_and_codec(const void *left, const void *right)
{
    const struct found_file *a = left, *b = right;
    int order = wal_name_compare(&a->name, &b->name);
    return order != 0 ? order : (int)a->codec - (int)b->codec;
}

/* A file's content, and after its end as many zeros as are asked for. */
struct padded {
    struct path path;
    int fd;
    struct decompressor *decompressor;
    bool cut_off;
    bool ended;
};

static void padded_close(struct padded *padded)
{
    decompressor_free(&padded->decompressor);
    cleanup_close(&padded->fd);
}

static bool padded_open(const struct archive *archive, const struct found_file *file,
                        struct padded *padded, struct error *err)
{
    padded->path = path_format("%s/%s", archive->directory.text, file->text.text);
    padded->cut_off = file->cut_off;
    padded->fd = file_open(padded->path.text, O_RDONLY | O_NONBLOCK, err);
    return padded->fd >= 0 && decompressor_open(file->codec, padded->fd, padded->path.text,
                                                &padded->decompressor, err);
}

static bool padded_read(void *context, void *data, size_t size, struct error *err)
{
    struct padded *padded = context;
    size_t got = 0;
    if (!padded->ended && !decompressor_read(padded->decompressor, data, size, &got, err) &&
        !(padded->cut_off && err->kind == ERROR_DAMAGE))
        return false;
    padded->ended = got < size;
    memset((char *)data + got, 0, size - got);
    return true;
}

/* An unfinished file may not have reached its header, and then says nothing. */
static bool read_cluster(const struct archive *archive, const struct found_file *file,
                         struct cluster_identity *cluster, struct error *err)
{
    CLEANUP(padded_close) struct padded padded = {.fd = -1};
    uint8_t header[WAL_LONG_HEADER_SIZE];
    *cluster = (struct cluster_identity){0};
    if (!padded_open(archive, file, &padded, err) ||
        !padded_read(&padded, header, sizeof(header), err))
        return false;
    if (file->cut_off && (padded.ended || all_zero(header, sizeof(header))))
        return true;
    return (check_not_compressed(header, sizeof(header), err) &&
            wal_read_identity(header, cluster, err)) ||
           with_context(err, "could not use \"%s\"", padded.path.text);
}

/* The first file with a sound header decides. It fails if no file is what its name says. */
static bool learn_cluster(struct archive *archive, const struct found_files *files,
                          struct cluster_identity *cluster, struct error *err)
{
    bool sound = true;
    *cluster = (struct cluster_identity){0};
    FOR_EACH (file, files) {
        if (!read_cluster(archive, file, cluster, err))
            sound = false;
        else if (cluster->segment_size != 0)
            return true;
    }
    return sound || (!*err->hint && with_hint(err, BAD_FILE_HINT));
}

static bool stage_padded(struct archive *archive, const struct cluster_identity *cluster,
                         const struct found_file *file, struct padded *padded,
                         struct archive_file *staged, struct error *err)
{
    struct byte_source source = {padded_read, padded, cluster->segment_size};
    struct wal_scan scan;
    char beyond;
    if (!wal_name_fits(cluster, file->name))
        return fail_as(err, ERROR_DAMAGE, "its name does not fit the cluster's segment size");
    wal_scan_begin(&scan, cluster, file->name.timeline,
                   decoder_at_segment(wal_name_start(cluster, file->name)));
    if (!archive_stage(archive, file->name, (struct compression){.codec = CODEC_NONE}, &source,
                       &scan, staged, err) ||
        !padded_read(padded, &beyond, 1, err))
        return false;
    if (!padded->ended)
        return fail_as(err, ERROR_DAMAGE, "it is longer than a segment");
    *err = scan.stop;
    return !scan.stopped || scan.stop.kind != ERROR_CONFLICT;
}

/* Makes a full-size NAME.partial of a short one, or of a cut-off NAME.gz.partial or
 * NAME.lz4.partial, which is then set aside. A crash leaves the file as it was, or complete. */
static bool complete(struct archive *archive, const struct cluster_identity *cluster,
                     const struct found_file *file, struct error *err)
{
    CLEANUP(padded_close) struct padded padded = {.fd = -1};
    AUTO_STAGED struct archive_file staged = {0};
    struct archive_file plain = archive_listed(archive, (struct catalog_entry){.name = file->name});
    uint64_t size;
    HOLD(&archive->lock);
    if (!padded_open(archive, file, &padded, err) ||
        !file_size(padded.fd, padded.path.text, &size, err))
        return false;
    if (file->codec == CODEC_NONE && size >= cluster->segment_size)
        return true;
    if (!stage_padded(archive, cluster, file, &padded, &staged, err))
        return with_context(err, "could not use \"%s\"", padded.path.text);
    if (file->codec == CODEC_NONE)
        return file_rename(staged.path.text, plain.path.text, err);

    /* An interrupted import, or a run with other compression, may have left a plain one too. */
    plain.listed = false;
    bool has_plain = archive_examine(cluster, &plain, err);
    if (!has_plain && err->kind != ERROR_ABSENT)
        return false;
    if (!has_plain || plain.entry.length < staged.entry.length) {
        struct path path = plain.path;
        if ((has_plain && !move_aside(archive, &plain, err)) ||
            !file_rename(staged.path.text, path.text, err))
            return false;
    }
    struct archive_file original = {.entry = {.name = file->name, .codec = file->codec},
                                    .path = padded.path};
    return move_aside(archive, &original, err);
}

static bool twins_agree(const struct archive *archive, const struct unlisted_files *files,
                        struct error *err)
{
    for (size_t i = 1; i < files->count; i++) {
        struct catalog_entry a = files->items[i - 1].entry;
        struct catalog_entry b = files->items[i].entry;
        if (wal_name_compare(&a.name, &b.name) != 0 || a.content_digest == b.content_digest)
            continue;
        fail_as(err, ERROR_CONFLICT, "\"%s\" and \"%s\" differ",
                archive_listed(archive, a).path.text, archive_listed(archive, b).path.text);
        return with_hint(err, "Move the one that is not the primary's out of the directory.");
    }
    return true;
}

bool archive_check_import(struct archive *archive, const struct progress *progress,
                          struct cluster_identity *cluster, struct unlisted_files *files,
                          struct error *err)
{
    AUTO_ARRAY struct found_files found = {0};
    struct rescan_result result = {0};
    if (!directory_each(archive->directory.text, note_wal_file, &found, err))
        return false;
    array_sort(&found, by_name_and_codec);
    if (!learn_cluster(archive, &found, cluster, err))
        return false;
    if (cluster->segment_size == 0)
        return true;
    FOR_EACH (file, &found) {
        if (file->cut_off && !complete(archive, cluster, file, err))
            return (!*err->hint || err->kind == ERROR_CONFLICT) && with_hint(err, BAD_FILE_HINT);
    }
    if (!archive_unlisted(archive, files, err) ||
        !examine_files(archive, cluster, files, 0, files->count, progress, &result, err))
        return false;
    if (result.rejected == 0)
        return twins_agree(archive, files, err);
    *err = result.cause;
    if (result.rejected > 1)
        error_add_context(err, "%" PRIu64 " files fail their check, such as", result.rejected);
    return with_hint(err, BAD_FILE_HINT);
}
