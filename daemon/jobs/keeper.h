/* The thread that keeps the archive in order. It sweeps for files that the catalog lacks, at the
 * start and after a reload, and it prunes by retain_time and retain_size. */
#pragma once

#include "util/error.h"

struct daemon;
struct keeper;

/* The part of the sweep that cannot wait, on the main thread and before the receiver starts.
 * SIGINT or SIGTERM makes it fail with interrupted set. */
bool keeper_import(struct daemon *daemon, bool *interrupted, struct error *err);

/* The server must be open, since its slots hold back pruning. */
bool keeper_start(struct daemon *daemon, struct keeper **keeper, struct error *err);
void keeper_reload(struct keeper *keeper);
void keeper_stop(struct keeper **keeper);
