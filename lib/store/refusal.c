#include "store/refusal.h"

#include <stdio.h>

#include "store/control.h"
#include "store/table.h"

struct refusal_record {
    char message[1024];
    char hint[512];
};
_Static_assert(sizeof(struct refusal_record) == 1536, "a stored format");

static const struct table_format format = {
    .name = "refusal",
    .magic = "pmwalrfs",
    .version = 1,
    .row_size = sizeof(struct refusal_record),
    .rows_max = 1,
    .mode = FILE_MODE,
};

bool refusal_record(const char *directory, const struct error *reason, struct error *err)
{
    struct refusal_record record = {0};
    snprintf(record.message, sizeof(record.message), "%s", reason->message);
    snprintf(record.hint, sizeof(record.hint), "%s", reason->hint);
    return path_is_missing(control_path(directory).text) ||
           table_write(directory, &format, &record, 1, err);
}

bool refusal_forget(const char *directory, struct error *err)
{
    return file_remove(path_format("%s/pmwal/%s", directory, format.name).text, err);
}

bool refusal_find(const char *directory, struct error *reason)
{
    AUTO_FREE struct refusal_record *record = NULL;
    size_t count;
    if (!table_read(directory, &format, (void **)&record, &count, reason) || count == 0)
        return false;
    error_set(reason, ERROR_OTHER, "%.*s", (int)sizeof(record->message) - 1, record->message);
    error_set_hint(reason, "%.*s", (int)sizeof(record->hint) - 1, record->hint);
    return true;
}
