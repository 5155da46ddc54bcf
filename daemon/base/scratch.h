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

/* For a forked process that may outlive its parent: leaves the parent's session, and closes all of
 * its descriptors but this one, which becomes standard input. */
bool detach_with_input(int fd);
