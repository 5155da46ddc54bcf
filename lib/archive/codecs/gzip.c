#define ZLIB_CONST
#include <zlib.h>

#include "archive/codecs/method.h"

/* zlib's way to ask for a gzip header and trailer. */
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)
#define DEFAULT_MEMORY_LEVEL 8

static int run(int (*function)(z_stream *, int), z_stream *stream, int flush,
               struct codec_step *step)
{
    uInt in_size = (uInt)min_u64(step->in_left, GIB);
    uInt out_size = (uInt)min_u64(step->out_left, GIB);
    stream->next_in = (const Bytef *)step->in;
    stream->avail_in = in_size;
    stream->next_out = (Bytef *)step->out;
    stream->avail_out = out_size;
    int result = function(stream, flush);
    codec_step_advance(step, in_size - stream->avail_in, out_size - stream->avail_out);
    step->ended = result == Z_STREAM_END;
    return result;
}

static const char *fault_of(const z_stream *stream, int result)
{
    if (result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR)
        return NULL;
    return stream->msg ? stream->msg : zError(result);
}

static void *open_encoder(struct compression options)
{
    AUTO_FREE z_stream *stream = calloc(1, sizeof(*stream));
    if (!stream ||
        deflateInit2(stream, options.level ? options.level : Z_DEFAULT_COMPRESSION, Z_DEFLATED,
                     GZIP_WINDOW_BITS, DEFAULT_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
        return NULL;
    return TAKE(stream);
}

static const char *encode(void *stream, struct codec_step *step)
{
    return fault_of(stream, run(deflate, stream, step->last ? Z_FINISH : Z_NO_FLUSH, step));
}

static void close_encoder(void *stream)
{
    deflateEnd(stream);
    free(stream);
}

static void *open_decoder(struct compression options)
{
    (void)options;
    AUTO_FREE z_stream *stream = calloc(1, sizeof(*stream));
    if (!stream || inflateInit2(stream, GZIP_WINDOW_BITS) != Z_OK)
        return NULL;
    return TAKE(stream);
}

static const char *decode(void *stream, struct codec_step *step)
{
    int result = run(inflate, stream, Z_NO_FLUSH, step);
    return fault_of(stream, step->ended ? inflateReset(stream) : result);
}

static void close_decoder(void *stream)
{
    inflateEnd(stream);
    free(stream);
}

const struct codec_method gzip_method = {
    .encode = {open_encoder, encode, close_encoder},
    .decode = {open_decoder, decode, close_decoder},
};
