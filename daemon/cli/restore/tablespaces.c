/* Where each tablespace goes. No location is used unless it is empty, so nothing is ever written
 * into the original's. */
#include <sys/stat.h>

#include "base/text.h"
#include "cli/restore/restore.h"

#define MAPPING "tablespace-mapping"

/* As pg_basebackup takes it: OLD=NEW, with \= for an equals sign in a name. */
static bool parse_mapping(const char *text, struct path *old, struct path *new, struct error *err)
{
    struct path parts[2] = {0};
    size_t part = 0;
    size_t length = 0;
    for (const char *c = text; *c && part < COUNT_OF(parts) && length < DIRECTORY_MAX; c++) {
        if (*c == '=') {
            part++;
            length = 0;
            continue;
        }
        c += c[0] == '\\' && c[1] == '=';
        parts[part].text[length++] = *c;
    }
    if (part != 1 || parts[0].text[0] != '/' || !parts[1].text[0])
        return fail(err, "--" MAPPING " takes OLD=NEW, where OLD is absolute, not \"%.200s\"",
                    text);
    return path_absolute(parts[0].text, old, err) && path_absolute(parts[1].text, new, err);
}

/* The location stays empty if no option names the original. */
static bool find_mapping(const struct invocation *call, const char *original, struct path *location,
                         struct error *err)
{
    for (size_t i = 0; i < call->option_count; i++) {
        struct path old;
        struct path new;
        if (strcmp(call->options[i].option->name, MAPPING) != 0)
            continue;
        if (!parse_mapping(call->options[i].value, &old, &new, err))
            return false;
        if (strcmp(old.text, original) == 0)
            *location = new;
    }
    return true;
}

bool tablespaces_check_options(const struct invocation *call, struct error *err)
{
    struct path ignored;
    return find_mapping(call, "", &ignored, err);
}

const struct tablespace *tablespace_find(const struct restore *restore, uint32_t oid)
{
    FOR_EACH (tablespace, &restore->tablespaces)
        if (tablespace->oid == oid)
            return tablespace;
    return NULL;
}

/* The first part of a location that lies in the directory is the run's own, if it is new. */
static bool note_if_inside(const struct restore *restore, const char *location, struct error *err)
{
    size_t length = strlen(restore->directory.text);
    if (strncmp(location, restore->directory.text, length) != 0 || location[length] != '/')
        return true;
    const char *rest = location + length + 1;
    struct path name = path_format("%.*s", (int)strcspn(rest, "/"), rest);
    return !path_is_missing(path_format("%s/%s", restore->directory.text, name.text).text) ||
           directory_note(restore, name.text, err);
}

/* Two tablespaces may share a location only if they had the same original one, as when one replaced
 * the other. */
static bool check_unshared(const struct restore *restore, const struct tablespace *tablespace,
                           struct error *err)
{
    struct path location = path_resolved(tablespace->location.text);
    FOR_EACH (other, &restore->tablespaces)
        if (strcmp(other->original.text, tablespace->original.text) != 0 &&
            strcmp(path_resolved(other->location.text).text, location.text) == 0)
            return fail(err, "tablespace %u goes there already, to \"%s\"", other->oid,
                        other->location.text);
    return true;
}

static bool claim(const struct restore *restore, const char *location, struct error *err)
{
    struct path mark = path_format("%s/%s", location, restore->mark.text);
    /* A tablespace that was dropped has had it before. */
    if (access(mark.text, F_OK) == 0)
        return true;
    return directory_is_empty(location, err) && note_if_inside(restore, location, err) &&
           directory_note(restore, mark.text, err) && directory_create(location, err) &&
           (chmod(location, S_IRWXU) == 0 ||
            fail_errno(err, "could not set the mode of \"%s\"", location)) &&
           directory_create(mark.text, err);
}

bool tablespace_place(struct restore *restore, uint32_t oid, const char *original,
                      struct error *err)
{
    struct tablespace tablespace = {.oid = oid};
    struct stat found;
    if (tablespace_find(restore, oid))
        return true;
    if (original[0] != '/' || strlen(original) >= DIRECTORY_MAX)
        return fail_as(err, ERROR_DAMAGE, "tablespace %u has the location \"%.200s\"", oid,
                       original);
    tablespace.original = path_format("%s", original);
    tablespace.location = restore->copy
                              ? path_format("%s/tablespace_%u", restore->directory.text, oid)
                              : path_format("%s", original);
    if (!find_mapping(restore->call, original, &tablespace.location, err))
        return false;
    tablespace.existed = path_existing_length(tablespace.location.text);
    tablespace.mode = stat(tablespace.location.text, &found) == 0 ? found.st_mode : 0;
    if (!check_unshared(restore, &tablespace, err) ||
        !claim(restore, tablespace.location.text, err)) {
        err->kind = option_given(restore->call, MAPPING) ? ERROR_OPTION : err->kind;
        error_add_context(err, "could not place tablespace %u", oid);
        return with_hint(err,
                         "It needs an empty directory that belongs to the server's user. To name "
                         "another, give --" MAPPING " '%.300s=NEW'.",
                         original);
    }
    say_to(restore->out, "Tablespace %u, of \"%s\", goes to \"%s\".", oid, original,
           tablespace.location.text);
    return array_add(&restore->tablespaces, tablespace, err);
}

bool tablespace_link(const char *data, uint32_t oid, const char *location, struct error *err)
{
    struct path link = path_format("%s/pg_tblspc/%u", data, oid);
    return file_remove(link.text, err) &&
           (symlink(location, link.text) == 0 ||
            fail_errno(err, "could not create link \"%s\"", link.text));
}
