/* What the files that stand in for libc and libpmem share. */
#pragma once

#include "crash/machine.h"

/* Defines the function that the linker's --wrap puts in place of this one. CMakeLists.txt finds
 * the names by this macro. */
#define STAND_IN(type, name, ...)                                                                  \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

/* Asks the watcher. An outcome above zero is an error, and is in errno too. */
int call_outcome(enum call call);
struct descriptor *descriptor_of(int fd);

static inline int refuse(int code)
{
    errno = code;
    return -1;
}
