#include "config/load.h"

#include <dirent.h>
#include <sys/stat.h>

#include "config/conninfo.h"
#include "config/syntax.h"

#define FILE_SIZE_MAX MIB
#define INCLUDE_DEPTH_MAX 10

struct loader {
    struct settings *settings;
    int depth;
    bool located; /* the error names its line already */
};

static bool load_file(struct loader *loader, const char *path, struct error *err);

static int is_settings_file(const struct dirent *entry)
{
    return is_conf_name(entry->d_name);
}

static bool load_directory(struct loader *loader, const char *directory, struct error *err)
{
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(directory, &entries, is_settings_file, alphasort);
    if (count < 0)
        return fail_errno(err, "could not read directory \"%s\"", directory);
    bool loaded = true;
    for (int i = 0; i < count; i++) {
        struct path path = path_format("%s/%s", directory, entries[i]->d_name);
        struct stat status;
        if (loaded && (stat(path.text, &status) != 0 || !S_ISDIR(status.st_mode)))
            loaded = load_file(loader, path.text, err);
        free(entries[i]);
    }
    return loaded;
}

static bool apply(struct loader *loader, struct assignment line, const char *base,
                  struct error *err)
{
    bool optional = strcasecmp(line.name, "include_if_exists") == 0;
    bool directory = strcasecmp(line.name, "include_dir") == 0;
    if (!optional && !directory && strcasecmp(line.name, "include") != 0) {
        const struct setting *setting;
        return setting_find(line.name, &setting, err) &&
               setting_assign(setting, line.value, base, loader->settings, err);
    }
    if (!line.value[0])
        return fail(err, "\"%s\" needs a path", line.name);
    if (loader->depth > INCLUDE_DEPTH_MAX) {
        fail(err, "includes are nested more than %d deep", INCLUDE_DEPTH_MAX);
        return with_hint(err, "Look for a file that includes itself.");
    }
    struct path path = line.value[0] == '/' ? path_format("%s", line.value)
                                            : path_format("%s/%s", base, line.value);
    if (optional && access(path.text, F_OK) != 0 && errno == ENOENT)
        return true;
    return (directory ? load_directory : load_file)(loader, path.text, err);
}

/* Cuts off the first line, which ends with LF, CRLF or CR. */
static char *take_line(char **rest)
{
    char *line = *rest;
    char *end = line + strcspn(line, "\r\n");
    *rest = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
    *end = '\0';
    return line;
}

static bool load_file(struct loader *loader, const char *path, struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t size;
    struct path absolute;
    if (!path_absolute(path, &absolute, err) ||
        !file_read_text(path, FILE_SIZE_MAX, &text, &size, err))
        return false;
    if (strlen(text) != size) {
        fail(err, "\"%s\" holds zero bytes, as UTF-16 or binary files do", path);
        return with_hint(err, "Save it as UTF-8 text.");
    }
    struct path base = path_parent(absolute.text);
    char *rest = text;
    loader->depth++;
    for (int number = 1; *rest; number++) {
        struct assignment line;
        if (syntax_parse_line(take_line(&rest), &line, err) &&
            (!line.name || apply(loader, line, base.text, err)))
            continue;
        if (!loader->located)
            error_add_context(err, "%s:%d", path, number);
        loader->located = true;
        return false;
    }
    loader->depth--;
    return true;
}

static void settings_default(struct settings *settings)
{
    struct error err;
    memset(settings, 0, sizeof(*settings));
    for (const struct setting *row = setting_table; row->name; row++)
        if (row->initial && !setting_assign(row, row->initial, NULL, settings, &err)) {
            log_report(LEVEL_ERROR, &err);
            abort();
        }
}

/* libpq lets the connection string win, so that is the name by which the primary knows the daemon.
 */
static void take_name_from_conninfo(struct settings *settings)
{
    AUTO_FREE char *name = conninfo_value(settings->primary_conninfo, "application_name");
    if (!name)
        return;
    memset(settings->application_name, 0, sizeof(settings->application_name));
    snprintf(settings->application_name, sizeof(settings->application_name), "%s", name);
}

bool settings_load(const struct settings_source *source, struct settings *settings,
                   struct error *err)
{
    struct loader loader = {.settings = settings};
    settings_default(settings);
    if (source->file && !load_file(&loader, source->file, err)) {
        err->kind = ERROR_OTHER; /* a missing settings file must never pass for missing WAL */
        return false;
    }
    for (size_t i = 0; i < source->override_count; i++) {
        const struct setting_override *override = &source->overrides[i];
        if (!setting_assign(override->setting, override->value, NULL, settings, err))
            return false;
    }
    take_name_from_conninfo(settings);
    if (!settings->socket_dir[0])
        memcpy(settings->socket_dir, settings->archive_dir, sizeof(settings->socket_dir));
    return true;
}

static void log_notice(const struct error *what)
{
    log_report(LEVEL_WARNING, what);
}

struct store_options settings_store_options(const struct settings *settings, enum store_mode mode)
{
    return (struct store_options){
        .directory = settings->archive_dir,
        .mode = mode,
        .stream = settings->stream,
        .ring_path = settings->ring_path,
        .mirror_path = settings->mirror_ring_path,
        .ring_size = settings->ring_size,
        .persist = settings->persist,
        .compression = settings->compression,
        .notice = log_notice,
    };
}
