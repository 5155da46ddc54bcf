/* What codec.c needs of a compression library: one step of a stream, in memory. */
#pragma once

#include "archive/codec.h"

/* An compressor's step always has this much room, which holds any chunk in any format. */
#define ENCODE_ROOM (2 * CHUNK_SIZE)

/* A step advances both buffers by what it used. */
struct codec_step {
    const char *in;
    size_t in_left;
    char *out;
    size_t out_left;
    bool last;  /* for an compressor: no more input follows, so close the frame */
    bool ended; /* set by the step: a frame is complete, and all of it has been put out */
};

struct codec_direction {
    /* NULL if out of memory. A decompressor ignores the options. */
    void *(*open)(struct compression options);
    /* NULL, or the library's words for the fault. A decompressor goes on to any next frame. */
    const char *(*step)(void *state, struct codec_step *step);
    void (*close)(void *state);
};

struct codec_method {
    struct codec_direction encode;
    struct codec_direction decode;
};

extern const struct codec_method zstd_method, lz4_method, gzip_method;
/* NULL for CODEC_NONE. */
const struct codec_method *codec_method(enum codec codec);

static inline void codec_step_advance(struct codec_step *step, size_t consumed, size_t produced)
{
    step->in += consumed;
    step->in_left -= consumed;
    step->out += produced;
    step->out_left -= produced;
}
