/* After a failover, `pmwal promote` redirects the daemon to the new primary: its host and port
 * come before those of primary_conninfo. That lasts across restarts, in DIR/pmwal/redirect, until
 * primary_conninfo is edited. Any thread may call these. */
#pragma once

#include "config/live.h"

/* Makes these settings name this "host:port" alone. Nothing is stored. */
bool redirect_only_to(const char *server, struct settings *settings, struct error *err);

/* Applies the stored redirect, if any. One made for another primary_conninfo is removed. */
bool redirect_settings(struct settings *settings, struct error *err);
/* The same for the live settings. Call it once the store is open, and after each reload. */
bool redirect_load(struct live_settings *live, struct error *err);
/* A server that primary_conninfo lists needs no redirect, and ends any other. The place is its
 * index among the hosts that are then in effect. */
bool redirect_set(struct live_settings *live, const char *host, const char *port, size_t *place,
                  struct error *err);
/* The same for a standby that is yet to be promoted. It is only kept in memory, and comes before
 * any redirect, until a server has been accepted or the failover is called off. */
bool redirect_offer(struct live_settings *live, const char *host, const char *port, size_t *place,
                    struct error *err);
/* Makes the offer, if any, the redirect. Only then does it set the place. */
bool redirect_confirm(struct live_settings *live, size_t *place, struct error *err);
bool redirect_forget_offer(struct live_settings *live, struct error *err);
bool redirect_is_active(struct live_settings *live, struct error *warning);
/* Makes sure that redirect_set will work on a full disk. */
bool redirect_reserve(const char *directory, struct error *err);
