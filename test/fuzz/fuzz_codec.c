/* The decoders, and the judging of a file that somebody copied into the archive. */
#include <fcntl.h>

#include "archive/archive.h"
#include "fuzz/harness.h"
#include "unit/wal_writer.h"
#include "util/digest.h"

struct options {
    uint8_t codec;
    uint8_t piece;
    uint8_t encode; /* odd: the input is the content, so the codec's own checksum is right */
    uint8_t history;
};

struct decoded {
    bool valid;
    uint64_t size;
    uint64_t digest;
};

static uint64_t encode(enum codec codec, const char *path, const uint8_t *data, size_t size)
{
    struct error err;
    uint64_t stored;
    uint64_t digest = 0;
    AUTO_COMPRESSOR struct compressor *compressor = NULL;
    AUTO_CLOSE int fd = file_open(path, O_WRONLY | O_CREAT | O_TRUNC, &err);
    fuzz_require(compressor_open((struct compression){.codec = codec, .level = 1}, fd, path,
                                 &compressor, &err),
                 &err);
    for (size_t done = 0; done < size; done += CHUNK_SIZE)
        fuzz_require(
            compressor_write(compressor, data + done, min_u64(CHUNK_SIZE, size - done), &err),
            &err);
    fuzz_require(compressor_finish(compressor, &stored, &digest, &err), &err);
    return stored;
}

/* Stops after a segment and a little more, as the archive does. */
static struct decoded decode(enum codec codec, const char *path, size_t piece)
{
    struct error err;
    struct decoded result = {.valid = true};
    AUTO_FREE void *buffer = malloc(piece);
    AUTO_DECOMPRESSOR struct decompressor *decompressor = NULL;
    AUTO_CLOSE int fd = file_open(path, O_RDONLY, &err);
    fuzz_require(decompressor_open(codec, fd, path, &decompressor, &err), &err);
    for (size_t got = piece; result.valid && got == piece && result.size <= MIB;) {
        result.valid = decompressor_read(decompressor, buffer, piece, &got, &err);
        assert(got <= piece && (result.valid || err.kind == ERROR_DAMAGE));
        result.size += got;
        result.digest = digest_add(result.digest, buffer, got);
    }
    return result;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct cluster_identity cluster = {7001, MIB, 8 * KIB};
    struct options options;
    struct error err;
    fuzz_take(&data, &size, &options, sizeof(options));
    enum codec codec = options.codec % CODEC_COUNT;
    struct archive_file file = {.entry = {.name = options.history % 2
                                                      ? wal_history_name(9)
                                                      : wal_name_at(&cluster, 1, MIB, WAL_SEGMENT),
                                          .codec = codec},
                                .path = fuzz_path("file")};
    if (options.encode % 2)
        encode(codec, file.path.text, data, size);
    else
        fuzz_write(file.path.text, data, size);

    struct decoded decoded = decode(codec, file.path.text, 61 * (options.piece + 1U));
    if (options.encode % 2 && size <= MIB)
        assert(decoded.valid && decoded.size == size &&
               decoded.digest == digest_add(0, data, size));
    if (archive_examine(&cluster, &file, &err))
        assert(decoded.valid && file.entry.length <= decoded.size);
    return 0;
}

static void seed(enum codec codec, bool history, const void *content, size_t size)
{
    struct path path = fuzz_path("file");
    struct error err;
    size_t stored = encode(codec, path.text, content, size);
    AUTO_FREE struct options *input = malloc(sizeof(*input) + stored);
    AUTO_CLOSE int fd = file_open(path.text, O_RDONLY, &err);
    *input = (struct options){.codec = codec, .piece = 200, .history = history};
    fuzz_require(file_read(fd, path.text, 0, input + 1, stored, &err), &err);
    fuzz_seed(input, sizeof(*input) + stored);
}

void fuzz_prepare(void)
{
    const char history[] = "1\t0/3000000\tno recovery target\n2\t0/4000000\tno recovery target\n";
    AUTO_WRITER struct wal_writer writer = wal_writer_new(MIB, 1);
    write_record(&writer, 200);
    write_switch(&writer);
    for (enum codec codec = 0; codec < CODEC_COUNT; codec++) {
        seed(codec, true, history, strlen(history));
        seed(codec, false, writer.bytes, codec == CODEC_NONE ? KIB : MIB);
    }
}
