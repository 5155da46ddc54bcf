/* Unpacks one of a backup's tar files into a directory, from bytes that are handed to it in order.
 *
 * Nothing is written outside the directory: it makes no links, and replaces no file. It leaves out
 * the links in pg_tblspc, which are the caller's to make. It starts the writing of each file to
 * disk, but syncs nothing. Only the owner can read what it makes, unless the cluster allowed its
 * group to. */
#pragma once

#include "util/base.h"
#include "util/error.h"

struct unpacker;
#define AUTO_UNPACKER CLEANUP(unpacker_free)

/* The name, such as "base.tar.zst", tells the compression. The directory must exist. */
bool unpacker_open(const char *name, const char *directory, struct unpacker **unpacker,
                   struct error *err);
/* Has the signature of an exchange's on_data. Bad content is ERROR_DAMAGE. */
bool unpacker_write(void *unpacker, const void *data, size_t size, struct error *err);
bool unpacker_finish(struct unpacker *unpacker, struct error *err);
void unpacker_free(struct unpacker **unpacker);
