/* Runs an operator's shell command on one file. */
#pragma once

#include "util/base.h"
#include "util/error.h"

struct shell_job {
    const char *command; /* %p stands for the path, %f for the name, and %% for itself */
    const char *path;
    const char *name;
    int64_t timeout; /* 0 for none */
    int stop_fd;     /* the command is killed once this is readable */
};

/* Succeeds if the command exits 0. Otherwise the error holds the end of its output, but never the
 * command itself, which may hold a password. */
bool shell_run(const struct shell_job *job, struct error *err);
