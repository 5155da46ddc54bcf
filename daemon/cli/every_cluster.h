/* pmwal status --all. */
#pragma once

#include "cli/command.h"

/* Shows each cluster of this host. One that fails hides no other. Returns the exit code. */
int status_of_every_cluster(const struct invocation *call);
