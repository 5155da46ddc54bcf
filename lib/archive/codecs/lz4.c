#include <lz4frame.h>

#include "archive/codecs/method.h"

struct lz4_encoder {
    LZ4F_cctx *context;
    LZ4F_preferences_t preferences;
    bool begun;
};

static void *open_encoder(struct compression options)
{
    AUTO_FREE struct lz4_encoder *compressor = calloc(1, sizeof(*compressor));
    if (!compressor ||
        LZ4F_isError(LZ4F_createCompressionContext(&compressor->context, LZ4F_VERSION)))
        return NULL;
    /* One independent block for each chunk, so that the library need not copy its input. */
    compressor->preferences = (LZ4F_preferences_t){
        .frameInfo = {.blockSizeID = LZ4F_max256KB,
                      .blockMode = LZ4F_blockIndependent,
                      .contentChecksumFlag = LZ4F_contentChecksumEnabled},
        .compressionLevel = options.level,
        .autoFlush = 1,
    };
    return TAKE(compressor);
}

static const char *encode(void *state, struct codec_step *step)
{
    struct lz4_encoder *compressor = state;
    size_t consumed = 0;
    size_t produced;
    if (!compressor->begun) {
        produced = LZ4F_compressBegin(compressor->context, step->out, step->out_left,
                                      &compressor->preferences);
        compressor->begun = true;
    } else if (step->last) {
        produced = LZ4F_compressEnd(compressor->context, step->out, step->out_left, NULL);
        step->ended = true;
    } else {
        consumed = step->in_left;
        produced = LZ4F_compressUpdate(compressor->context, step->out, step->out_left, step->in,
                                       consumed, NULL);
    }
    if (LZ4F_isError(produced))
        return LZ4F_getErrorName(produced);
    codec_step_advance(step, consumed, produced);
    return NULL;
}

static void close_encoder(void *state)
{
    struct lz4_encoder *compressor = state;
    LZ4F_freeCompressionContext(compressor->context);
    free(compressor);
}

static void *open_decoder(struct compression options)
{
    LZ4F_dctx *context;
    (void)options;
    return LZ4F_isError(LZ4F_createDecompressionContext(&context, LZ4F_VERSION)) ? NULL : context;
}

static const char *decode(void *context, struct codec_step *step)
{
    size_t consumed = step->in_left;
    size_t produced = step->out_left;
    size_t pending = LZ4F_decompress(context, step->out, &produced, step->in, &consumed, NULL);
    if (LZ4F_isError(pending))
        return LZ4F_getErrorName(pending);
    codec_step_advance(step, consumed, produced);
    step->ended = pending == 0;
    return NULL;
}

static void close_decoder(void *context)
{
    LZ4F_freeDecompressionContext(context);
}

const struct codec_method lz4_method = {
    .encode = {open_encoder, encode, close_encoder},
    .decode = {open_decoder, decode, close_decoder},
};
