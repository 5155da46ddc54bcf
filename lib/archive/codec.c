#include "archive/codec.h"

#include <assert.h>
#include <ctype.h>
#include <fcntl.h>
#include <strings.h>

#include "archive/codecs/method.h"
#include "util/digest.h"

/* The disk starts on each piece of this size while the next is made, so the last sync is short. */
#define WRITE_BEHIND (1 * MIB)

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

struct encoder {
    const struct codec_method *method; /* NULL for a plain file */
    void *state;
    int fd;
    const char *path;
    uint64_t size;
    uint64_t digest;
    char buffer[];
};

bool encoder_open(struct compression compression, int fd, const char *path,
                  struct encoder **encoder, struct error *err)
{
    const struct codec_method *method = formats[compression.codec].method;
    AUTO_FREE struct encoder *opened = malloc(sizeof(*opened) + (method ? ENCODE_ROOM : 0));
    if (!opened)
        return fail_memory(err);
    *opened = (struct encoder){.method = method, .fd = fd, .path = path};
    if (method) {
        opened->state = method->encode.open(compression);
        if (!opened->state)
            return fail_memory(err);
    }
    *encoder = TAKE(opened);
    return true;
}

static bool emit(struct encoder *encoder, const void *data, size_t size, struct error *err)
{
    if (!file_write(encoder->fd, encoder->path, encoder->size, data, size, err))
        return false;
    uint64_t from = align_down(encoder->size, WRITE_BEHIND);
    encoder->size += size;
    uint64_t to = align_down(encoder->size, WRITE_BEHIND);
    if (to > from)
        sync_file_range(encoder->fd, (off_t)from, (off_t)(to - from), SYNC_FILE_RANGE_WRITE);
    return true;
}

static bool encode(struct encoder *encoder, struct codec_step step, struct error *err)
{
    while (step.last ? !step.ended : step.in_left > 0) {
        step.out = encoder->buffer;
        step.out_left = ENCODE_ROOM;
        const char *fault = encoder->method->encode.step(encoder->state, &step);
        if (fault)
            return fail(err, "could not compress \"%s\": %s", encoder->path, fault);
        size_t size = ENCODE_ROOM - step.out_left;
        if (!emit(encoder, encoder->buffer, size, err))
            return false;
        encoder->digest = digest_add(encoder->digest, encoder->buffer, size);
    }
    return true;
}

bool encoder_write(struct encoder *encoder, const void *data, size_t size, struct error *err)
{
    assert(size <= CHUNK_SIZE);
    if (!encoder->method)
        return emit(encoder, data, size, err);
    return encode(encoder, (struct codec_step){.in = data, .in_left = size}, err);
}

bool encoder_finish(struct encoder *encoder, uint64_t *size, uint64_t *digest, struct error *err)
{
    if (encoder->method && !encode(encoder, (struct codec_step){.in = "", .last = true}, err))
        return false;
    *size = encoder->size;
    if (encoder->method)
        *digest = encoder->digest;
    return true;
}

void encoder_free(struct encoder **encoder)
{
    if (*encoder && (*encoder)->method)
        (*encoder)->method->encode.close((*encoder)->state);
    free(TAKE(*encoder));
}

struct decoder {
    const struct codec_method *method; /* NULL for a plain file */
    void *state;
    int fd;
    const char *path;
    uint64_t offset;
    uint64_t size;
    struct codec_step step;
    char buffer[];
};

bool decoder_open(enum codec codec, int fd, const char *path, struct decoder **decoder,
                  struct error *err)
{
    const struct codec_method *method = formats[codec].method;
    AUTO_FREE struct decoder *opened = malloc(sizeof(*opened) + (method ? CHUNK_SIZE : 0));
    if (!opened)
        return fail_memory(err);
    *opened = (struct decoder){.method = method, .fd = fd, .path = path, .step.in = ""};
    if (!file_size(fd, path, &opened->size, err))
        return false;
    if (method) {
        opened->state = method->decode.open((struct compression){0});
        if (!opened->state)
            return fail_memory(err);
    }
    *decoder = TAKE(opened);
    return true;
}

static bool read_stored(struct decoder *decoder, void *data, size_t size, size_t *got,
                        struct error *err)
{
    size_t n = min_u64(size, decoder->size - decoder->offset);
    if (!file_read(decoder->fd, decoder->path, decoder->offset, data, n, err))
        return false;
    decoder->offset += n;
    *got = n;
    return true;
}

bool decoder_read(struct decoder *decoder, void *data, size_t size, size_t *got, struct error *err)
{
    *got = 0;
    if (!decoder->method)
        return read_stored(decoder, data, size, got, err);

    struct codec_step *step = &decoder->step;
    step->out = data;
    step->out_left = size;
    while (*got < size) {
        if (step->in_left == 0) {
            step->in = decoder->buffer;
            if (!read_stored(decoder, decoder->buffer, CHUNK_SIZE, &step->in_left, err))
                return false;
        }
        bool exhausted = step->in_left == 0;
        if (exhausted && step->ended)
            break;

        /* Even without input, the library may still hold output. */
        size_t before = *got;
        const char *fault = decoder->method->decode.step(decoder->state, step);
        *got = size - step->out_left;
        if (fault)
            return fail_as(err, ERROR_DAMAGE, "could not decompress \"%s\": %s", decoder->path,
                           fault);
        if (exhausted && *got == before && !step->ended)
            return fail_as(err, ERROR_DAMAGE, "\"%s\" is truncated", decoder->path);
    }
    return true;
}

void decoder_free(struct decoder **decoder)
{
    if (*decoder && (*decoder)->method)
        (*decoder)->method->decode.close((*decoder)->state);
    free(TAKE(*decoder));
}
