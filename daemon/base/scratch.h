/* A private directory under TMPDIR. A process of its own removes it, so that it also goes when the
 * command is killed, or ends at a closed pipe. */
#pragma once

#include "util/file.h"

/* Starts as zeros. */
struct scratch {
    struct path path;
    pid_t remover;
    int lifeline; /* the remover waits for this to close */
};

#define AUTO_SCRATCH CLEANUP(scratch_remove)

bool scratch_create(struct scratch *scratch, struct error *err);
void scratch_remove(struct scratch *scratch);
