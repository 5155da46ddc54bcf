/* The daemon: starts its parts, connects them, and stops them. */
#pragma once

#include "config/load.h"
#include "walreceiver/receiver.h"

/* Runs until a signal or the receiver stops it, and returns the exit code. A reload reads the
 * source again. */
int daemon_run(const struct settings_source *source, const struct settings *settings,
               const struct receiver_options *options);
