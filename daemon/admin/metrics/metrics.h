/* Prometheus's /metrics and a /health endpoint over HTTP, on a thread of their own. */
#pragma once

#include "admin/request.h"

struct metrics;

/* Binds the address. An empty one gives NULL, which the other functions accept. */
bool metrics_open(const struct admin_env *daemon, const char *address, struct metrics **metrics,
                  struct error *err);
/* Starts to answer, once the rest of the daemon is running. */
bool metrics_start(struct metrics *metrics, struct error *err);
void metrics_close(struct metrics **metrics);
