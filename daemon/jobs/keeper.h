/* The thread that keeps the archive in order. It sweeps for files that the catalog lacks, at the
 * start and after a reload, and it prunes by retain_time and retain_size. */
#pragma once

#include "jobs/job.h"

struct keeper;

/* The part of the sweep that cannot wait, on the main thread and before the receiver starts.
 * SIGINT or SIGTERM makes it fail with interrupted set. */
bool keeper_import(struct store *store, void (*report)(const char *progress), bool *interrupted,
                   struct error *err);

bool keeper_start(const struct job_env *env, struct keeper **keeper, struct error *err);
void keeper_reload(struct keeper *keeper);
void keeper_stop(struct keeper **keeper);
