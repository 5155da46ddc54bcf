#include "archive/codec.h"

#include <assert.h>
#include <ctype.h>
#include <fcntl.h>
#include <strings.h>

#include "archive/codecs/method.h"
#include "util/digest.h"

/* The disk starts on each piece of this size while the next is made, so the last sync is short.
 * A commit to a ring on the same disk waits behind one piece. */
#define WRITE_BEHIND CHUNK_SIZE

static const struct format {
    const char *name;
    const char *suffix;
    int min_level;
    int max_level;
    const struct codec_method *method;
} formats[CODEC_COUNT] = {
    [CODEC_NONE] = {"none", "", 0, 0, NULL},
    [CODEC_ZSTD] = {"zstd", ".zst", -100, 22, &zstd_method},
    [CODEC_LZ4] = {"lz4", ".lz4", 0, 12, &lz4_method},
    [CODEC_GZIP] = {"gzip", ".gz", 0, 9, &gzip_method},
};

const char *codec_name(enum codec codec)
{
    return formats[codec].name;
}

const char *codec_suffix(enum codec codec)
{
    return formats[codec].suffix;
}

const struct codec_method *codec_method(enum codec codec)
{
    return formats[codec].method;
}

bool check_not_compressed(const void *start, size_t size, struct error *err)
{
    static const char *const magics[][2] = {
        {"zstd", "\x28\xB5\x2F\xFD"},
        {"lz4", "\x04\x22\x4D\x18"},
        {"gzip", "\x1F\x8B\x08"},
        {"xz", "\3757zXZ"},
        {"bzip2", "BZh"},
        {"lzop", "\x89LZO"},
    };
    for (size_t i = 0; i < COUNT_OF(magics); i++) {
        size_t length = strlen(magics[i][1]);
        if (size < length || memcmp(start, magics[i][1], length) != 0)
            continue;
        fail_as(err, ERROR_DAMAGE, "it is not plain WAL, but compressed with %s", magics[i][0]);
        return with_hint(err,
                         "Decompress it, as with \"%s -dc\", into a file of PostgreSQL's name "
                         "for it.",
                         magics[i][0]);
    }
    return true;
}

static bool parse_level(const char *text, enum codec codec, int *level, struct error *err)
{
    const struct format *format = &formats[codec];
    if (codec == CODEC_NONE)
        return fail(err, "compression \"none\" takes no level");
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < format->min_level || value > format->max_level)
        return fail(err, "%s level \"%s\" is not a number from %d to %d", format->name, text,
                    format->min_level, format->max_level);
    *level = (int)value;
    return true;
}

bool compression_parse(const char *text, struct compression *compression, struct error *err)
{
    int level = 0;
    if (isdigit((unsigned char)text[0])) {
        if (!parse_level(text, CODEC_GZIP, &level, err))
            return false;
        *compression =
            (struct compression){.codec = level ? CODEC_GZIP : CODEC_NONE, .level = level};
        return true;
    }

    size_t length = strcspn(text, ":");
    for (enum codec codec = 0; codec < CODEC_COUNT; codec++) {
        const char *name = formats[codec].name;
        if (strlen(name) != length || strncasecmp(text, name, length) != 0)
            continue;
        if (text[length] == ':') {
            const char *detail = text + length + 1;
            if (strncasecmp(detail, "level=", strlen("level=")) == 0)
                detail += strlen("level=");
            if (!parse_level(detail, codec, &level, err))
                return false;
        }
        *compression = (struct compression){.codec = codec, .level = level};
        return true;
    }
    fail(err, "unknown compression method \"%.*s\"", (int)length, text);
    return with_hint(err, "Use none, zstd, lz4 or gzip, with an optional level as in \"zstd:3\".");
}

struct compressor {
    const struct codec_method *method; /* NULL for a plain file */
    void *state;
    int fd;
    const char *path;
    uint64_t size;
    uint64_t digest;
    char buffer[];
};

bool compressor_open(struct compression compression, int fd, const char *path,
                     struct compressor **compressor, struct error *err)
{
    const struct codec_method *method = formats[compression.codec].method;
    AUTO_FREE struct compressor *opened = malloc(sizeof(*opened) + (method ? ENCODE_ROOM : 0));
    if (!opened)
        return fail_memory(err);
    *opened = (struct compressor){.method = method, .fd = fd, .path = path};
    if (method) {
        opened->state = method->encode.open(compression);
        if (!opened->state)
            return fail_memory(err);
    }
    *compressor = TAKE(opened);
    return true;
}

static bool emit(struct compressor *compressor, const void *data, size_t size, struct error *err)
{
    if (!file_write(compressor->fd, compressor->path, compressor->size, data, size, err))
        return false;
    uint64_t from = align_down(compressor->size, WRITE_BEHIND);
    compressor->size += size;
    uint64_t to = align_down(compressor->size, WRITE_BEHIND);
    if (to > from)
        sync_file_range(compressor->fd, (off_t)from, (off_t)(to - from), SYNC_FILE_RANGE_WRITE);
    return true;
}

static bool encode(struct compressor *compressor, struct codec_step step, struct error *err)
{
    while (step.last ? !step.ended : step.in_left > 0) {
        step.out = compressor->buffer;
        step.out_left = ENCODE_ROOM;
        const char *fault = compressor->method->encode.step(compressor->state, &step);
        if (fault)
            return fail(err, "could not compress \"%s\": %s", compressor->path, fault);
        size_t size = ENCODE_ROOM - step.out_left;
        if (!emit(compressor, compressor->buffer, size, err))
            return false;
        compressor->digest = digest_add(compressor->digest, compressor->buffer, size);
    }
    return true;
}

bool compressor_write(struct compressor *compressor, const void *data, size_t size,
                      struct error *err)
{
    assert(size <= CHUNK_SIZE);
    if (!compressor->method)
        return emit(compressor, data, size, err);
    return encode(compressor, (struct codec_step){.in = data, .in_left = size}, err);
}

bool compressor_finish(struct compressor *compressor, uint64_t *size, uint64_t *digest,
                       struct error *err)
{
    if (compressor->method && !encode(compressor, (struct codec_step){.in = "", .last = true}, err))
        return false;
    *size = compressor->size;
    if (compressor->method)
        *digest = compressor->digest;
    return true;
}

void compressor_free(struct compressor **compressor)
{
    if (*compressor && (*compressor)->method)
        (*compressor)->method->encode.close((*compressor)->state);
    free(TAKE(*compressor));
}

struct decompressor {
    const struct codec_method *method; /* NULL for a plain file */
    void *state;
    int fd;
    const char *path;
    uint64_t offset;
    uint64_t size;
    struct codec_step step;
    char buffer[];
};

bool decompressor_open(enum codec codec, int fd, const char *path,
                       struct decompressor **decompressor, struct error *err)
{
    const struct codec_method *method = formats[codec].method;
    AUTO_FREE struct decompressor *opened = malloc(sizeof(*opened) + (method ? CHUNK_SIZE : 0));
    if (!opened)
        return fail_memory(err);
    *opened = (struct decompressor){.method = method, .fd = fd, .path = path, .step.in = ""};
    if (!file_size(fd, path, &opened->size, err))
        return false;
    if (method) {
        opened->state = method->decode.open((struct compression){0});
        if (!opened->state)
            return fail_memory(err);
    }
    *decompressor = TAKE(opened);
    return true;
}

static bool read_stored(struct decompressor *decompressor, void *data, size_t size, size_t *got,
                        struct error *err)
{
    size_t n = min_u64(size, decompressor->size - decompressor->offset);
    if (!file_read(decompressor->fd, decompressor->path, decompressor->offset, data, n, err))
        return false;
    decompressor->offset += n;
    *got = n;
    return true;
}

bool decompressor_read(struct decompressor *decompressor, void *data, size_t size, size_t *got,
                       struct error *err)
{
    *got = 0;
    if (!decompressor->method)
        return read_stored(decompressor, data, size, got, err);

    struct codec_step *step = &decompressor->step;
    step->out = data;
    step->out_left = size;
    while (*got < size) {
        if (step->in_left == 0) {
            step->in = decompressor->buffer;
            if (!read_stored(decompressor, decompressor->buffer, CHUNK_SIZE, &step->in_left, err))
                return false;
        }
        bool exhausted = step->in_left == 0;
        if (exhausted && step->ended)
            break;

        /* Even without input, the library may still hold output. */
        size_t before = *got;
        const char *fault = decompressor->method->decode.step(decompressor->state, step);
        *got = size - step->out_left;
        if (fault)
            return fail_as(err, ERROR_DAMAGE, "could not decompress \"%s\": %s", decompressor->path,
                           fault);
        if (exhausted && *got == before && !step->ended)
            return fail_as(err, ERROR_DAMAGE, "\"%s\" is truncated", decompressor->path);
    }
    return true;
}

void decompressor_free(struct decompressor **decompressor)
{
    if (*decompressor && (*decompressor)->method)
        (*decompressor)->method->decode.close((*decompressor)->state);
    free(TAKE(*decompressor));
}
