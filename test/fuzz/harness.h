/* What the fuzz targets share. A target defines the two functions below, and states what must hold
 * with assert(). Its input must never choose a path outside fuzz_path(), or an address. */
#pragma once

#include <assert.h>

#include "util/file.h"

/* Runs once: sets the target up, and offers its seeds. */
void fuzz_prepare(void);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Adds an input to the corpus that run.sh starts from. */
void fuzz_seed(const void *data, size_t size);
/* A path in a directory that is this process's own. */
struct path fuzz_path(const char *name);
/* Gives a file this content, without a sync. */
void fuzz_write(const char *path, const void *data, size_t size);
/* Makes a program of this name that prints the output, or that fails with it as its messages. It
 * ignores its arguments. PATH has no other programs. */
void fuzz_program(const char *name, const void *output, size_t size, bool fails);
struct path fuzz_program_path(const char *name);
/* Changes a file of settings so that what it includes lies in its own directory. */
void fuzz_confine_includes(char *text);
/* Takes the input's first bytes, with zeros for those that it lacks. */
void fuzz_take(const uint8_t **data, size_t *size, void *into, size_t wanted);
/* Aborts with the error unless the call succeeded. */
void fuzz_require(bool succeeded, const struct error *err);
