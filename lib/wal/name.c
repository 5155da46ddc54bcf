#include "wal/name.h"

#include <stdio.h>

static bool take_group(const char **text, uint32_t *value)
{
    char digits[9] = "";
    if (strspn(*text, "0123456789ABCDEF") < 8)
        return false;
    memcpy(digits, *text, 8);
    *value = (uint32_t)strtoul(digits, NULL, 16);
    *text += 8;
    return true;
}

static uint32_t parse_kind(const char *text, struct wal_name *name)
{
    if (!take_group(&text, &name->timeline) || name->timeline == 0)
        return 0;
    if (strcmp(text, ".history") == 0)
        return WAL_HISTORY;
    if (!take_group(&text, &name->high) || !take_group(&text, &name->low))
        return 0;
    if (*text == '\0')
        return WAL_SEGMENT;
    if (strcmp(text, ".partial") == 0)
        return WAL_PARTIAL;
    if (*text++ == '.' && take_group(&text, &name->detail) && strcmp(text, ".backup") == 0)
        return WAL_BACKUP;
    return 0;
}

bool wal_name_parse(const char *text, struct wal_name *name, struct error *err)
{
    *name = (struct wal_name){0};
    name->kind = parse_kind(text, name);
    if (name->kind != 0)
        return true;
    fail(err, "\"%.200s\" is not the name of a WAL file", text);
    return with_hint(err, "Expected a segment, .partial, .history or .backup file name, such as "
                          "000000010000000000000001, with no directory.");
}

struct wal_name_text wal_name_format(struct wal_name name)
{
    struct wal_name_text out;
    char suffix[20] = "";
    if (name.kind == WAL_HISTORY) {
        snprintf(out.text, sizeof(out.text), "%08X.history", name.timeline);
        return out;
    }
    if (name.kind == WAL_BACKUP)
        snprintf(suffix, sizeof(suffix), ".%08X.backup", name.detail);
    else if (name.kind == WAL_PARTIAL || name.kind == WAL_PROVISIONAL)
        snprintf(suffix, sizeof(suffix), name.kind == WAL_PARTIAL ? ".partial" : ".provisional");
    snprintf(out.text, sizeof(out.text), "%08X%08X%08X%s", name.timeline, name.high, name.low,
             suffix);
    return out;
}

struct wal_name wal_name_at(const struct cluster_identity *cluster, uint32_t timeline, lsn_t lsn,
                            enum wal_kind kind)
{
    return (struct wal_name){.timeline = timeline,
                             .high = (uint32_t)(lsn >> 32),
                             .low = (uint32_t)lsn / cluster->segment_size,
                             .kind = kind};
}

struct wal_name wal_name_as(struct wal_name name, enum wal_kind kind)
{
    name.kind = kind;
    return name;
}

struct wal_name wal_history_name(uint32_t timeline)
{
    return (struct wal_name){.timeline = timeline, .kind = WAL_HISTORY};
}

bool wal_name_fits(const struct cluster_identity *cluster, struct wal_name name)
{
    return (uint64_t)name.low * cluster->segment_size <= UINT32_MAX && name.high != UINT32_MAX;
}

lsn_t wal_name_start(const struct cluster_identity *cluster, struct wal_name name)
{
    return ((lsn_t)name.high << 32) + (lsn_t)name.low * cluster->segment_size;
}

bool wal_name_holds_wal(struct wal_name name)
{
    return name.kind == WAL_SEGMENT || name.kind == WAL_PARTIAL || name.kind == WAL_PROVISIONAL;
}

int wal_name_compare(const struct wal_name *a, const struct wal_name *b)
{
    const uint32_t keys[][2] = {
        {a->kind != WAL_HISTORY, b->kind != WAL_HISTORY},
        {a->timeline, b->timeline},
        {a->high, b->high},
        {a->low, b->low},
        {a->kind, b->kind},
        {a->detail, b->detail},
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    }
    return 0;
}
