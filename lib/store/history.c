/* Reads and stores history files. */
#include "store/internal.h"
#include "store/writer.h"
#include "util/digest.h"

bool read_history(struct store *store, const struct stored_copy *copy, struct wal_history *history,
                  struct error *err)
{
    AUTO_STORE_FILE struct store_file *file = NULL;
    size_t size = copy->info.size;
    if (size > WAL_TEXT_FILE_MAX)
        return fail_as(err, ERROR_DAMAGE, "the catalog gives \"%s\" an impossible size",
                       wal_name_format(copy->name).text);
    AUTO_FREE char *text = malloc(size + 1);
    if (!text)
        return fail_memory(err);
    return (!copy->exists ||
            (open_copy(store, copy, &file, err) && store_file_read(file, text, size, err))) &&
           wal_history_parse(copy->name.timeline, text, size, history, err);
}

bool check_history_text(uint32_t timeline, const char *text, size_t size, struct error *err)
{
    AUTO_HISTORY struct wal_history history = {0};
    return wal_history_parse(timeline, text, size, &history, err) &&
           (history.count > 1 || fail_as(err, ERROR_DAMAGE, "it names no parent timeline"));
}

bool snapshot_history(struct snapshot *snapshot, uint32_t timeline, struct wal_history *history,
                      struct error *err)
{
    struct stored_copy copy = {.name = wal_history_name(timeline)};
    return (timeline == 1 || find_copy(snapshot, copy.name, &copy, err)) &&
           read_history(snapshot->store, &copy, history, err);
}

bool store_history(struct store *store, uint32_t timeline, struct wal_history *history,
                   struct error *err)
{
    return ON_SNAPSHOT(store, snapshot, snapshot_history(snapshot, timeline, history, err), err);
}

static bool install_history(struct store *store, uint32_t timeline, const char *text, size_t size,
                            uint16_t flags, struct error *err)
{
    AUTO_STAGED struct archive_file staged = {0};
    if (!store_stage_text(store, wal_history_name(timeline), text, size, &staged, err))
        return false;
    staged.entry.flags = flags;
    return store_install(store, &staged, err);
}

bool store_put_history(struct store *store, uint32_t timeline, const char *text, size_t size,
                       struct error *err)
{
    AUTO_ARCHIVE_READER struct archive_reader *reader = NULL;
    struct archive_file file;
    if (store_find_listed(store, wal_history_name(timeline), &file)) {
        if (file.entry.content_digest != digest_add(0, text, size)) {
            /* A malformed file is not another history. */
            if (!check_history_text(timeline, text, size, err) ||
                !store_set_aside_namesake(store, timeline, err))
                return false;
        } else if ((file.entry.flags & ENTRY_STREAMED) &&
                   archive_reader_open(&file, &reader, err)) {
            return true;
        }
    }
    return install_history(store, timeline, text, size, ENTRY_STREAMED, err);
}

bool store_fill_history(struct store *store, uint32_t timeline, const char *text, size_t size,
                        struct error *err)
{
    return install_history(store, timeline, text, size, 0, err);
}

bool store_repair_history(struct store *store, uint32_t timeline, const char *text, size_t size,
                          struct error *err)
{
    struct archive_file file;
    if (!store_find_listed(store, wal_history_name(timeline), &file) ||
        file.entry.content_digest != digest_add(0, text, size))
        return fail_as(err, ERROR_CONFLICT, "that is another history of timeline %u", timeline);
    return install_history(store, timeline, text, size, file.entry.flags & ENTRY_STREAMED, err);
}

uint32_t store_primary_timeline(struct store *store)
{
    AUTO_LISTING const struct listing *listing = archive_listing(store->archive);
    uint32_t newest = 0;
    FOR_EACH (entry, listing) {
        if (entry->name.kind != WAL_HISTORY)
            break;
        if (entry->flags & ENTRY_STREAMED)
            newest = entry->name.timeline;
    }
    return newest;
}
