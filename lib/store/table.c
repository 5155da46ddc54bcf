#include "store/table.h"

#include "util/digest.h"
#include "util/swap.h"

struct table_header {
    char magic[8];
    uint32_t version;
    uint32_t count;
};
_Static_assert(sizeof(struct table_header) == 16, "a stored format");

#define TABLE_FILE_MAX (16 * MIB)
#define OVERHEAD (sizeof(struct table_header) + sizeof(uint64_t))

static struct path table_path(const char *directory, const struct table_format *format)
{
    return path_format("%s/pmwal/%s", directory, format->name);
}

static bool checksum_matches(const char *bytes, size_t size, const struct table_format *format)
{
    uint64_t digest;
    if (size < OVERHEAD || memcmp(bytes, format->magic, strlen(format->magic)) != 0)
        return false;
    memcpy(&digest, bytes + size - sizeof(digest), sizeof(digest));
    return digest == digest_add(0, bytes, size - sizeof(digest));
}

bool table_read(const char *directory, const struct table_format *format, void **rows,
                size_t *count, struct error *err)
{
    struct path path = table_path(directory, format);
    struct table_header header = {0};
    AUTO_FREE char *bytes = NULL;
    size_t size = 0;
    if (file_read_text(path.text, TABLE_FILE_MAX, &bytes, &size, err)) {
        bool intact = checksum_matches(bytes, size, format);
        if (intact)
            memcpy(&header, bytes, sizeof(header));
        if (intact && header.version != format->version) {
            fail(err, "\"%s\" has format version %u", path.text, header.version);
            return with_hint(err, "A later pmwal wrote it. Use that version.");
        }
        if (!intact || header.count > format->rows_max ||
            size != OVERHEAD + header.count * format->row_size) {
            fail_as(err, ERROR_DAMAGE, "\"%s\" is damaged", path.text);
            return with_hint(err, "Restore it from a copy of the store, or remove it and set up "
                                  "again what it held.");
        }
    } else if (err->kind != ERROR_ABSENT) {
        return false;
    }
    *rows = calloc(format->rows_max, format->row_size);
    if (!*rows)
        return fail_memory(err);
    *count = header.count;
    if (bytes)
        memcpy(*rows, bytes + sizeof(header), header.count * format->row_size);
    return true;
}

bool table_write(const char *directory, const struct table_format *format, const void *rows,
                 size_t count, struct error *err)
{
    struct table_header header = {.version = format->version, .count = (uint32_t)count};
    memcpy(header.magic, format->magic, sizeof(header.magic));
    size_t size = count * format->row_size;
    uint64_t digest = digest_add(digest_add(0, &header, sizeof(header)), rows, size);
    struct iovec parts[] = {
        {&header, sizeof(header)}, {(void *)rows, size}, {&digest, sizeof(digest)}};
    struct path path = table_path(directory, format);
    return format->swapped ? swap_replace(path.text, parts, COUNT_OF(parts), err)
                           : file_replace(path.text, format->mode, parts, COUNT_OF(parts), err);
}

/* The file must exist too, or the first write would use the spare up. */
bool table_reserve(const char *directory, const struct table_format *format, struct error *err)
{
    struct path path = table_path(directory, format);
    return (!path_is_missing(path.text) || table_write(directory, format, "", 0, err)) &&
           swap_reserve(path.text, OVERHEAD + format->rows_max * format->row_size, err);
}
