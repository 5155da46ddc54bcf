/* Reads a tar file, compressed or not, from bytes that are handed to it in order. The caller's
 * thread decompresses, and a second one visits the members, so the two overlap. Memory is fixed. */
#pragma once

#include "archive/codec.h"

enum member_type {
    MEMBER_FILE,
    MEMBER_DIRECTORY,
    MEMBER_LINK, /* a symbolic one */
};

struct member {
    const char *name; /* relative, with no ".." in it, no "./" before it and no "/" after it */
    enum member_type type;
    uint64_t size;
    mode_t mode;
};

/* Each member gets a begin, its data and an end. They are called on the reader's own thread. */
struct tar_visitor {
    bool (*begin)(void *context, const struct member *member, struct error *err);
    bool (*data)(void *context, const void *data, size_t size, struct error *err);
    bool (*end)(void *context, const struct member *member, struct error *err);
    void *context;
};

/* Whether the name ends in ".tar", or in that and a codec's suffix. */
bool tar_codec_of(const char *name, enum codec *codec);

struct tar_reader;
#define AUTO_TAR_READER CLEANUP(tar_reader_free)

/* The name tells the compression. A malformed file, a member of another type and a name that leads
 * outside are ERROR_DAMAGE, from a later call. */
bool tar_reader_open(const char *name, struct tar_visitor visitor, struct tar_reader **reader,
                     struct error *err);
bool tar_reader_write(struct tar_reader *reader, const void *data, size_t size, struct error *err);
/* Returns once every member has been visited. */
bool tar_reader_finish(struct tar_reader *reader, struct error *err);
void tar_reader_free(struct tar_reader **reader);
