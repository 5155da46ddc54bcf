#include <zstd.h>

#include "archive/codecs/method.h"

/* Levels above this ask for windows of up to 128 MB, which a segment cannot use. */
#define LAST_MODEST_LEVEL 19
#define MODEST_WINDOW_LOG 23
/* The default would give a whole segment to one thread. */
#define JOB_SIZE (1 * MIB)

static void *open_encoder(struct compression options)
{
    ZSTD_CCtx *context = ZSTD_createCCtx();
    if (!context)
        return NULL;
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, options.level);
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
    if (options.level > LAST_MODEST_LEVEL)
        ZSTD_CCtx_setParameter(context, ZSTD_c_windowLog, MODEST_WINDOW_LOG);
    /* A library that was built without threads refuses these, and does the work itself. */
    if (options.threads > 1) {
        ZSTD_CCtx_setParameter(context, ZSTD_c_nbWorkers, options.threads);
        ZSTD_CCtx_setParameter(context, ZSTD_c_jobSize, JOB_SIZE);
    }
    return context;
}

static const char *encode(void *context, struct codec_step *step)
{
    ZSTD_inBuffer in = {step->in, step->in_left, 0};
    ZSTD_outBuffer out = {step->out, step->out_left, 0};
    size_t pending =
        ZSTD_compressStream2(context, &out, &in, step->last ? ZSTD_e_end : ZSTD_e_continue);
    if (ZSTD_isError(pending))
        return ZSTD_getErrorName(pending);
    codec_step_advance(step, in.pos, out.pos);
    step->ended = step->last && pending == 0;
    return NULL;
}

static void close_encoder(void *context)
{
    ZSTD_freeCCtx(context);
}

static void *open_decoder(struct compression options)
{
    (void)options;
    return ZSTD_createDCtx();
}

static const char *decode(void *context, struct codec_step *step)
{
    ZSTD_inBuffer in = {step->in, step->in_left, 0};
    ZSTD_outBuffer out = {step->out, step->out_left, 0};
    size_t pending = ZSTD_decompressStream(context, &out, &in);
    if (ZSTD_isError(pending))
        return ZSTD_getErrorName(pending);
    codec_step_advance(step, in.pos, out.pos);
    step->ended = pending == 0;
    return NULL;
}

static void close_decoder(void *context)
{
    ZSTD_freeDCtx(context);
}

const struct codec_method zstd_method = {
    .encode = {open_encoder, encode, close_encoder},
    .decode = {open_decoder, decode, close_decoder},
};
