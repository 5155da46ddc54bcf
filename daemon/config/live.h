/* The running daemon's settings, which a reload or a redirect changes. Any thread may read them,
 * and none waits for I/O to do so. */
#pragma once

#include "config/conninfo.h"
#include "config/load.h"

/* Such as "port, ring_size". */
struct setting_names {
    char text[512];
};

struct server_address {
    char host[256];
    char port[8];
};

struct live_settings {
    struct conninfo_overrides overrides; /* these never change */

    pthread_mutex_t lock; /* guards the rest, which only daemon/config touches */
    struct settings configured;
    char redirected_conninfo[SETTING_TEXT_MAX]; /* replaces primary_conninfo unless empty */
    struct server_address candidate;            /* see redirect_offer; its host is empty for none */
    struct setting_names awaiting_restart;
};

void live_settings_init(struct live_settings *live, const struct settings *settings,
                        const struct conninfo_overrides *overrides);
/* Copies the settings that are in effect. */
void live_settings_get(struct live_settings *live, struct settings *settings);
/* Puts next into effect. A setting that needs a restart keeps its old value, in next too. Lists
 * what differed by when it takes effect. */
void live_settings_update(struct live_settings *live, struct settings *next,
                          struct setting_names changed[static CHANGE_ON_RESTART + 1]);
/* False unless some changed settings need a restart. The warning then names them. */
bool live_settings_await_restart(struct live_settings *live, struct error *warning);
