/* After a failover, `pmwal promote` redirects the daemon to the new primary: its host and port
 * replace those of primary_conninfo. That lasts across restarts, in DIR/pmwal/redirect, until
 * primary_conninfo is edited. Any thread may call these. */
#pragma once

#include "config/live.h"

/* Redirects the settings, if the store says so. A redirect of other settings is removed. */
bool redirect_settings(struct settings *settings, struct error *err);
/* Does so for the daemon, when it has opened the store and after each reload. */
bool redirect_load(struct live_settings *live, struct error *err);
/* A server that primary_conninfo lists needs no redirect, and ends any other. */
bool redirect_set(struct live_settings *live, const char *host, const char *port,
                  struct error *err);
bool redirect_is_active(struct live_settings *live, struct error *warning);
