#include "backup/label.h"

#include "base/text.h"
#include "wal/position.h"

/* Offsets in ControlFileData. */
#define CONTROL_CHECKPOINT 32
#define CONTROL_CHECKPOINT_COPY 40

/* What follows the key on the first line that starts with it, or an empty text. */
static const char *value_of(const char *text, const char *key)
{
    for (const char *line = text; line; line = strchr(line, '\n')) {
        line += *line == '\n';
        if (starts_with(line, key))
            return line + strlen(key);
    }
    return "";
}

/* "0/2000028 (file 000000010000000000000002)" */
static bool parse_location(const char *value, uint32_t *timeline, lsn_t *lsn)
{
    static const char file[] = " (file ";
    const char *rest;
    if (!lsn_parse(value, lsn, &rest) || !starts_with(rest, file))
        return false;
    *timeline = (uint32_t)strtoul(path_format("%.8s", rest + strlen(file)).text, NULL, 16);
    return *timeline != 0 && *lsn != 0;
}

bool label_parse(const char *text, Pmwal__Backup *backup, struct error *err)
{
    const char *rest;
    if (!parse_location(value_of(text, "START WAL LOCATION: "), &backup->start_timeline,
                        &backup->start_lsn) ||
        !lsn_parse(value_of(text, "CHECKPOINT LOCATION: "), &backup->checkpoint_lsn, &rest) ||
        backup->checkpoint_lsn < backup->start_lsn)
        return fail_as(err, ERROR_DAMAGE, "its backup_label does not say where the backup starts");
    if (!parse_location(value_of(text, "STOP WAL LOCATION: "), &backup->end_timeline,
                        &backup->end_lsn)) {
        backup->end_timeline = backup->start_timeline;
        backup->end_lsn = backup->checkpoint_lsn + 1;
    }
    const char *parent = value_of(text, "INCREMENTAL FROM LSN: ");
    backup->parent_timeline = (uint32_t)strtoul(value_of(text, "INCREMENTAL FROM TLI: "), NULL, 10);
    if (*parent && (!lsn_parse(parent, &backup->parent_lsn, &rest) || backup->parent_lsn == 0))
        return fail_as(err, ERROR_DAMAGE, "its backup_label does not say what it builds on");
    backup->from_standby = starts_with(value_of(text, "BACKUP FROM: "), "standby");
    return true;
}

/* Each line is "OID PATH". A backslash escapes a line's end, or itself. */
struct path tablespace_map_find(const char *text, uint32_t oid)
{
    while (*text) {
        struct path location = {""};
        char *rest;
        bool wanted = strtoul(text, &rest, 10) == oid && *rest == ' ';
        text = rest + (*rest == ' ');
        for (size_t length = 0; *text && *text != '\n'; text++) {
            text += text[0] == '\\' && text[1] && strchr("\r\n\\", text[1]);
            if (length + 1 < sizeof(location.text))
                location.text[length++] = *text;
        }
        if (wanted)
            return location;
        text += *text == '\n';
    }
    return (struct path){""};
}

static uint64_t number_at(const struct control_file *control, size_t offset)
{
    uint64_t number;
    memcpy(&number, control->bytes + offset, sizeof(number));
    return number;
}

uint64_t control_file_system_id(const struct control_file *control)
{
    return number_at(control, 0);
}

uint64_t control_file_checkpoint(const struct control_file *control)
{
    return number_at(control, CONTROL_CHECKPOINT);
}

bool control_file_matches(const struct control_file *control, const void *data, size_t size)
{
    return size <= sizeof(control->bytes) - CONTROL_CHECKPOINT_COPY &&
           memcmp(control->bytes + CONTROL_CHECKPOINT_COPY, data, size) == 0;
}
