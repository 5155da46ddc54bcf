#include "config/live.h"

#include <stdio.h>

void live_settings_init(struct live_settings *live, const struct settings *settings,
                        const struct conninfo_overrides *overrides)
{
    *live = (struct live_settings){
        .overrides = *overrides, .lock = PTHREAD_MUTEX_INITIALIZER, .configured = *settings};
}

void live_settings_get(struct live_settings *live, struct settings *settings)
{
    HOLD(&live->lock);
    *settings = live->configured;
    if (live->redirected_conninfo[0])
        memcpy(settings->primary_conninfo, live->redirected_conninfo, SETTING_TEXT_MAX);
}

static void add_name(struct setting_names *names, const char *name)
{
    size_t used = strlen(names->text);
    snprintf(names->text + used, sizeof(names->text) - used, "%s%s", used ? ", " : "", name);
}

void live_settings_update(struct live_settings *live, struct settings *next,
                          struct setting_names changed[static CHANGE_ON_RESTART + 1])
{
    HOLD(&live->lock);
    for (const struct setting *row = setting_table; row->name; row++) {
        const void *current = setting_field(row, &live->configured);
        if (memcmp(current, setting_field(row, next), row->size) == 0)
            continue;
        add_name(&changed[row->change], row->name);
        if (row->change == CHANGE_ON_RESTART)
            memcpy(setting_field(row, next), current, row->size);
    }
    live->configured = *next;
    live->awaiting_restart = changed[CHANGE_ON_RESTART];
}

bool live_settings_await_restart(struct live_settings *live, struct error *warning)
{
    HOLD(&live->lock);
    if (!live->awaiting_restart.text[0])
        return false;
    error_set(warning, ERROR_OTHER, "these changed settings need a restart: %s",
              live->awaiting_restart.text);
    error_set_hint(warning, "Restart pmwal, or change them back and reload.");
    return true;
}
