/* The one table of settings. It drives parsing, defaults and reload, and conf/pmwal.conf,
 * pmwal.conf(5) and docs/settings.md are written from it. */
#pragma once

#include "config/settings.h"

enum setting_type {
    SETTING_BOOL,
    SETTING_INTEGER, /* an int */
    SETTING_SIZE,    /* a uint64_t of bytes */
    SETTING_TIME,    /* an int64_t of nanoseconds */
    SETTING_CHOICE,  /* an enum that indexes choices */
    SETTING_TEXT,    /* a char array */
    SETTING_PATH,    /* a char array; empty, or made absolute */
    SETTING_BUSY_POLL,
    SETTING_COMPRESSION,
};

enum setting_change {
    CHANGE_ON_RELOAD,
    CHANGE_ON_RECONNECT,
    CHANGE_ON_RESTART,
};

struct setting {
    const char *section; /* set on the first row of each section of the manual */
    const char *name;
    size_t offset;
    size_t size;
    enum setting_type type;
    const char *initial; /* the default, as it would be written; NULL for an empty text */
    enum setting_change change;
    const char *unit; /* of a size or a time that is written without one */
    int64_t min;
    int64_t max; /* 0 for no limit */
    const char *const *choices;
    /* A further check of a text, which may be empty. */
    bool (*check)(const char *text, struct error *err);
    const char *help; /* sentences, with `code` in backquotes and "\n" between paragraphs */
};

/* Ended by a row without a name. */
extern const struct setting setting_table[];

/* Ignores case, and takes "-" for "_". Fails with the nearest name as a hint. */
bool setting_find(const char *name, const struct setting **setting, struct error *err);
/* A relative path is taken from the base directory, or from the working directory if that is NULL.
 * After a failure the settings are as before. No message repeats a text's value. */
bool setting_assign(const struct setting *setting, const char *text, const char *base,
                    struct settings *settings, struct error *err);
/* The value as setting_assign takes it. */
void setting_format(const struct setting *setting, const struct settings *settings,
                    char text[static SETTING_TEXT_MAX]);

static inline void *setting_field(const struct setting *setting, const struct settings *settings)
{
    return (char *)settings + setting->offset;
}
