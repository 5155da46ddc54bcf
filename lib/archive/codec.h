/* Compression, in the formats that zstd, lz4 and gzip open. Memory does not grow with the file. */
#pragma once

#include "util/file.h"

/* The values are stored in the catalog. */
enum codec {
    CODEC_NONE,
    CODEC_ZSTD,
    CODEC_LZ4,
    CODEC_GZIP,
    CODEC_COUNT
};

struct compression {
    enum codec codec;
    int level;   /* 0 is the library's default */
    int threads; /* above 1, zstd compresses on this many threads of its own */
};

/* Takes none, METHOD, METHOD:LEVEL, METHOD:level=LEVEL, or a bare gzip level as pg_receivewal. */
bool compression_parse(const char *text, struct compression *compression, struct error *err);
const char *codec_name(enum codec codec);
const char *codec_suffix(enum codec codec);
/* Fails with ERROR_DAMAGE, and names the format, if the bytes start like a compressed file. */
bool check_not_compressed(const void *start, size_t size, struct error *err);

/* Writes a file from its start. The descriptor and the path must outlive it. */
struct compressor;
#define AUTO_COMPRESSOR CLEANUP(compressor_free)
bool compressor_open(struct compression compression, int fd, const char *path,
                     struct compressor **compressor, struct error *err);
/* Takes at most CHUNK_SIZE bytes. */
bool compressor_write(struct compressor *compressor, const void *data, size_t size,
                      struct error *err);
/* Gives the size of what the file now holds. The digest comes in as that of the content, and
 * leaves as that of the file. Does not sync. */
bool compressor_finish(struct compressor *compressor, uint64_t *size, uint64_t *digest,
                       struct error *err);
void compressor_free(struct compressor **compressor);

/* Reads a file from its start. The descriptor and the path must outlive it. */
struct decompressor;
#define AUTO_DECOMPRESSOR CLEANUP(decompressor_free)
bool decompressor_open(enum codec codec, int fd, const char *path,
                       struct decompressor **decompressor, struct error *err);
/* Gives fewer bytes than asked only at the end. A malformed or cut-off file is ERROR_DAMAGE, and
 * got then counts the bytes that came before the fault. */
bool decompressor_read(struct decompressor *decompressor, void *data, size_t size, size_t *got,
                       struct error *err);
void decompressor_free(struct decompressor **decompressor);
