/* Sends a segment as it grows, so that its bytes cross the link once. */
#include <fcntl.h>

#include "offsite/round.h"
#include "util/digest.h"

/* A slow cluster's segment would otherwise come to thousands of objects. */
#define PIECES_MAX 128
#define PIECES_KEPT_MAX 64
/* Up to this share of a segment is sent twice, so that the remote has the file as it is stored. */
#define RESENT_SHARE 5

struct path wal_object_name(struct wal_name name, uint64_t offset, uint64_t digest,
                            enum codec codec)
{
    return path_format("wal/%s.%08" PRIX64 ".%016" PRIx64 "%s", wal_name_format(name).text, offset,
                       digest, codec_suffix(codec));
}

bool is_worth_completing(const Pmwal__OffsiteFile *partial, const struct catalog_entry *finished)
{
    return partial->n_parts < PIECES_KEPT_MAX && partial->length > finished->length / RESENT_SHARE;
}

/* At PIECES_MAX, the first small piece and all after it are sent again as part of the new one. */
static size_t pieces_to_keep(const Pmwal__OffsiteFile *partial, uint64_t segment_size)
{
    size_t count = 0;
    if (partial->n_parts < PIECES_MAX)
        return partial->n_parts;
    while (partial->parts[count]->length >= segment_size / PIECES_KEPT_MAX)
        count++;
    return count;
}

/* Whether the segment still begins with what was sent of it. */
static bool still_begins_with(struct round *round, struct wal_name segment,
                              const Pmwal__OffsiteFile *partial, uint64_t length, bool *same,
                              struct error *err)
{
    AUTO_STORE_FILE struct store_file *file = NULL;
    uint64_t digest;
    *same = false;
    if (!partial || partial->length > length)
        return true;
    if (!store_open_held(round->store, segment, &file, err))
        return false;
    struct byte_source prefix = store_file_source(file, partial->length);
    if (!source_digest(&prefix, &digest, err))
        return false;
    *same = digest == offsite_file_digest(partial);
    return true;
}

struct piece {
    struct compressor *compressor;
    uint64_t offset;
    uint64_t digest; /* of the segment up to the piece's end */
    struct path name;
    Pmwal__OffsiteObject object;
};

static bool compress_chunk(void *context, const void *data, size_t size, struct error *err)
{
    struct piece *piece = context;
    piece->digest = digest_add(piece->digest, data, size);
    return compressor_write(piece->compressor, data, size, err);
}

static bool write_piece(struct round *round, struct wal_name segment, uint64_t length,
                        struct piece *piece, struct error *err)
{
    AUTO_STORE_FILE struct store_file *file = NULL;
    if (!store_open_held(round->store, segment, &file, err) || !stage_open(&round->stage, err))
        return false;
    struct store_file_info info = store_file_info(file);
    if (store_file_held(&info) < length)
        return fail(err, "\"%s\" was cut short while it was being sent",
                    wal_name_format(segment).text);

    struct compression stored = round->settings->compression;
    struct compression zstd = {CODEC_ZSTD, stored.codec == CODEC_ZSTD ? stored.level : 1};
    struct path path = stage_path(&round->stage, "piece");
    struct byte_source before = store_file_source(file, piece->offset);
    struct byte_source own = store_file_source(file, length - piece->offset);
    AUTO_CLOSE int fd = file_open(path.text, O_WRONLY | O_CREAT | O_TRUNC, err);
    AUTO_COMPRESSOR struct compressor *compressor = NULL;
    uint64_t stored_digest = 0;
    if (fd < 0 || !source_digest(&before, &piece->digest, err) ||
        !compressor_open(zstd, fd, path.text, &compressor, err))
        return false;
    piece->compressor = compressor;
    if (!source_each(&own, compress_chunk, piece, err) ||
        !compressor_finish(compressor, &piece->object.size, &stored_digest, err))
        return false;

    piece->name = wal_object_name(segment, piece->offset, stored_digest, CODEC_ZSTD);
    piece->object.name = piece->name.text;
    piece->object.length = own.size;
    if (rename(path.text, stage_path(&round->stage, piece->name.text).text) != 0)
        return fail_errno(err, "could not rename \"%s\"", path.text);
    return stage_add(&round->stage, piece->name.text, piece->object.size, err);
}

bool round_add_piece(struct round *round, struct wal_name segment, uint64_t length,
                     const struct catalog_entry *finished, struct error *err)
{
    struct wal_name unfinished = wal_name_as(segment, WAL_PARTIAL);
    const Pmwal__OffsiteFile *partial = file_set_find(&round->ledger->files, unfinished);
    Pmwal__OffsiteObject *parts[PIECES_MAX];
    Pmwal__OffsiteFile file = PMWAL__OFFSITE_FILE__INIT;
    struct piece piece = {.object = PMWAL__OFFSITE_OBJECT__INIT};
    bool goes_on;
    if (!still_begins_with(round, segment, partial, length, &goes_on, err))
        return false;
    file.parts = parts;
    file.n_parts = goes_on ? pieces_to_keep(partial, round_cluster(round)->segment_size) : 0;
    for (size_t i = 0; i < file.n_parts; i++)
        parts[i] = partial->parts[i];
    piece.offset = offsite_file_held(&file);
    if (piece.offset < length) {
        if (!write_piece(round, segment, length, &piece, err))
            return false;
        parts[file.n_parts++] = &piece.object;
    } else if (!finished) {
        return true;
    }

    struct wal_name_text name = wal_name_format(finished ? segment : unfinished);
    struct short_text digest =
        backup_digest_text(finished ? finished->content_digest : piece.digest);
    file.name = name.text;
    file.digest = digest.text;
    file.length = finished ? finished->length : length;
    file.time = finished ? finished->time : round->began;
    return ledger_put(round->ledger, &file, err);
}
