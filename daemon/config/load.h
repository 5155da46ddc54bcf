/* Reading the settings: defaults, then a file and its includes, then the command line. */
#pragma once

#include "config/table.h"
#include "store/store.h"

struct setting_override {
    const struct setting *setting;
    const char *value;
};

struct settings_source {
    const char *file; /* NULL for none */
    struct setting_override *overrides;
    size_t override_count;
};

/* An error names the file and the line, and leaves the values that came before it. socket_dir is
 * archive_dir unless it was set. */
bool settings_load(const struct settings_source *source, struct settings *settings,
                   struct error *err);
/* The options point into the settings. The store's notices go to the log. */
struct store_options settings_store_options(const struct settings *settings, enum store_mode mode);
