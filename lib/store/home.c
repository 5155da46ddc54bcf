#include "store/home.h"

#include <sys/stat.h>

#include "store/table.h"

struct home {
    char path[DIRECTORY_MAX];
};

static const struct table_format home_format = {
    .name = "home",
    .magic = "pmwalhom",
    .version = 1,
    .row_size = sizeof(struct home),
    .rows_max = 1,
    .mode = FILE_MODE,
};

/* Empty if none is noted. */
static bool read_home(const char *directory, struct path *home, struct error *err)
{
    AUTO_FREE struct home *row = NULL;
    size_t count;
    if (!table_read(directory, &home_format, (void **)&row, &count, err))
        return false;
    *home = path_format("%.*s", DIRECTORY_MAX - 1, row->path);
    return true;
}

bool home_is_readable(const char *directory, struct error *err)
{
    struct path home;
    return read_home(directory, &home, err) ||
           (err->kind == ERROR_DAMAGE &&
            with_hint(err, "Unless this store is a copy of another, remove that file."));
}

static bool is_same_file(const char *a, const char *b)
{
    struct stat first;
    struct stat second;
    return strcmp(a, b) == 0 || (stat(a, &first) == 0 && stat(b, &second) == 0 &&
                                 first.st_dev == second.st_dev && first.st_ino == second.st_ino);
}

static bool uses_ring(const char *directory, const struct control *control, const char *ring)
{
    struct ring_paths paths = control_ring_paths(control, directory);
    for (size_t i = 0; i < paths.count; i++) {
        if (is_same_file(paths.copy[i].text, ring))
            return true;
    }
    return false;
}

bool home_may_use_ring(const char *directory, const struct control *control, const char *ring,
                       struct error *err)
{
    struct path home;
    struct control original;
    if (strcmp(ring, default_ring_path(directory).text) == 0)
        return true;
    if (!read_home(directory, &home, err))
        return false;
    if (!home.text[0] || strcmp(home.text, path_resolved(directory).text) == 0 ||
        is_same_file(home.text, directory))
        return true;
    if (!control_read(home.text, &original, err)) {
        if (err->kind == ERROR_ABSENT)
            return true;
        error_add_context(err, "store \"%s\" may be a copy, whose original uses ring \"%s\"",
                          directory, ring);
        err->kind = ERROR_CONFLICT;
        return with_hint(err, "If the store was moved, and no original is left, remove \"%s\".",
                         path_format("%s/pmwal/%s", directory, home_format.name).text);
    }
    if (strcmp(control_store_id(&original).text, control_store_id(control).text) != 0 ||
        !uses_ring(home.text, &original, ring))
        return true;
    fail_as(err, ERROR_CONFLICT, "store \"%s\" is a copy of \"%s\", which uses ring \"%s\"",
            directory, home.text, ring);
    return with_hint(err,
                     "To move the store, remove the original. To run both, copy the ring too, "
                     "and name that in ring_path, or mirror_ring_path. A restore from the copy "
                     "needs no daemon: give archive-get -D.");
}

bool home_record(const char *directory, struct error *err)
{
    struct path here = path_resolved(directory);
    struct path noted;
    struct home row = {0};
    if (read_home(directory, &noted, err) && strcmp(noted.text, here.text) == 0)
        return true;
    memcpy(row.path, here.text, strnlen(here.text, DIRECTORY_MAX - 1));
    return table_write(directory, &home_format, &row, 1, err);
}
