/* Keeps the primary's timelines, and no others, where a restore finds them. A promoted copy that
 * inherited archive_command would otherwise send every restore down its own timeline. */
#include "store/internal.h"
#include "store/wal_reader.h"
#include "store/writer.h"
#include "util/digest.h"

#define STRAY_HINT                                                                                 \
    "Turn archiving off on a promoted copy. After a real failover, point primary_conninfo at the " \
    "new primary."

/* Of later timelines the history files go first, so that restores are safe from the first step on.
 * A rival of the primary's own timeline is known only by its history file, so there it goes last.
 */
static bool walk_timelines(struct store *store, uint32_t first, uint32_t last, size_t *moved,
                           struct error *err)
{
    const struct wal_name starts[] = {{.timeline = first - 1, .kind = WAL_HISTORY},
                                      {.timeline = first}};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        struct catalog_entry entry = {.name = starts[first == last ? 1 - i : i]};
        bool histories = entry.name.kind == WAL_HISTORY;
        while (catalog_after(store->archive.catalog, entry.name, &entry) &&
               (entry.name.kind == WAL_HISTORY) == histories && entry.name.timeline <= last) {
            struct archive_file file = archive_listed(&store->archive, entry);
            if (entry.flags & ENTRY_STREAMED) {
                fail_as(err, ERROR_CONFLICT,
                        "pmwal has already followed another server onto timeline %u",
                        entry.name.timeline);
                return with_hint(err, "Point primary_conninfo at that server, or close this store "
                                      "with \"pmwal retire\" and start a new one.");
            }
            if (!moved)
                continue;
            if (!archive_set_aside(&store->archive, &file, err))
                return false;
            ++*moved;
        }
    }
    return true;
}

/* The first walk only looks, so that a server that is refused changes nothing. */
static bool set_aside_timelines(struct store *store, uint32_t first, uint32_t last, size_t *count,
                                struct error *err)
{
    HOLD(&store->archive.changing);
    return walk_timelines(store, first, last, NULL, err) &&
           walk_timelines(store, first, last, count, err);
}

/* A restore counts up from the primary's timeline, and is given unlisted files too. One may have
 * been copied in, or a crash may have come between unlisting it and moving it. */
static bool list_later_histories(struct store *store, uint32_t timeline, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    struct archive_file file;
    while (archive_find(&store->archive, &cluster, wal_history_name(++timeline), &file, err)) {
        HOLD(&store->archive.changing);
        struct catalog_entry listed;
        if (!catalog_find(store->archive.catalog, file.entry.name, &listed) &&
            !archive_place(&store->archive, &file, err))
            return false;
    }
    /* A file that fails its check is refused, and leads nobody astray. */
    return err->kind == ERROR_ABSENT || err->kind == ERROR_DAMAGE;
}

bool store_set_aside_foreign(struct store *store, uint32_t timeline, size_t *count,
                             struct error *err)
{
    struct catalog_entry last;
    struct catalog_entry history;
    *count = 0;
    if (!list_later_histories(store, timeline, err))
        return false;
    /* Usually there are none, and then a busy archive's lock is not worth waiting for. */
    bool any = (catalog_after(store->archive.catalog, wal_history_name(timeline), &history) &&
                history.name.timeline > timeline) ||
               (catalog_before(store->archive.catalog, CATALOG_END, &last) &&
                last.name.timeline > timeline);
    return !any || set_aside_timelines(store, timeline + 1, UINT32_MAX, count, err);
}

bool store_put_history(struct store *store, uint32_t timeline, const char *text, size_t size,
                       struct error *err)
{
    struct wal_name name = wal_history_name(timeline);
    AUTO_STAGED struct archive_file staged = {0};
    AUTO_ARCHIVE_READER struct archive_reader *reader = NULL;
    struct catalog_entry entry;
    size_t count = 0;
    if (catalog_find(store->archive.catalog, name, &entry)) {
        struct archive_file file = archive_listed(&store->archive, entry);
        if (entry.content_digest != digest_add(0, text, size)) {
            if (!set_aside_timelines(store, timeline, timeline, &count, err))
                return false;
            error_set(err, ERROR_CONFLICT, "set aside %zu files of another server's timeline %u",
                      count, timeline);
            store_notify(store, err);
        } else if ((entry.flags & ENTRY_STREAMED) && archive_reader_open(&file, &reader, err)) {
            return true;
        }
    }
    if (!store_stage_text(store, name, text, size, &staged, err))
        return false;
    staged.entry.flags = ENTRY_STREAMED;
    return store_install(store, &staged, err);
}

bool store_repair_history(struct store *store, uint32_t timeline, const char *text, size_t size,
                          struct error *err)
{
    AUTO_STAGED struct archive_file staged = {0};
    struct catalog_entry entry;
    if (!catalog_find(store->archive.catalog, wal_history_name(timeline), &entry) ||
        entry.content_digest != digest_add(0, text, size))
        return fail_as(err, ERROR_CONFLICT, "that is another history of timeline %u", timeline);
    if (!store_stage_text(store, entry.name, text, size, &staged, err))
        return false;
    staged.entry.flags = entry.flags & ENTRY_STREAMED;
    return store_install(store, &staged, err);
}

uint32_t store_primary_timeline(struct store *store)
{
    struct catalog_entry entry = {.name = CATALOG_START};
    uint32_t newest = 0;
    while (catalog_after(store->archive.catalog, entry.name, &entry) &&
           entry.name.kind == WAL_HISTORY) {
        if (entry.flags & ENTRY_STREAMED)
            newest = entry.name.timeline;
    }
    return newest;
}

bool store_fill_history(struct store *store, uint32_t timeline, const char *text, size_t size,
                        struct error *err)
{
    AUTO_STAGED struct archive_file staged = {0};
    return store_stage_text(store, wal_history_name(timeline), text, size, &staged, err) &&
           store_install(store, &staged, err);
}

static bool refuse_beside_primary(struct store *store, struct archive_file *staged,
                                  uint32_t live_timeline, struct error *err)
{
    HOLD(&store->archive.changing);
    if (!archive_set_aside(&store->archive, staged, err))
        return false;
    fail_as(err, ERROR_CONFLICT,
            "\"%s\" is of timeline %u, but the primary is still streaming timeline %u",
            wal_name_format(staged->entry.name).text, staged->entry.name.timeline, live_timeline);
    return with_hint(err, "It is set aside. " STRAY_HINT);
}

/* An archiver never gives up, so a copy's next try may come just after the primary has died. */
static bool admit_history(struct store *store, const struct archive_file *staged,
                          struct store_wal_end wal_end, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    struct store_place place = store_place_of(&cluster, staged);
    uint32_t timeline = staged->entry.name.timeline;
    AUTO_STORE_FILE struct store_file *file = NULL;
    AUTO_HISTORY struct wal_history theirs = {0};
    AUTO_HISTORY struct wal_history ours = {0};
    if (!archive_was_set_aside(&store->archive, staged))
        return true;
    if (!store_open_place(store, &place, &file, err) ||
        !store_read_history(file, timeline, &theirs, err) ||
        !store_history(store, wal_end.timeline, &ours, err))
        return false;
    lsn_t switchpoint = wal_history_switchpoint(&ours, &theirs);
    if (switchpoint >= wal_end.end)
        return true;
    fail_as(err, ERROR_CONFLICT,
            "timeline %u was set aside earlier, and would hide from restores what the primary "
            "wrote after " LSN_FORMAT,
            timeline, LSN_ARGS(switchpoint));
    return with_hint(err, STRAY_HINT);
}

bool store_admit(struct store *store, struct archive_file *staged, uint32_t live_timeline,
                 struct error *err)
{
    struct wal_name name = staged->entry.name;
    struct catalog_entry history;
    struct ring_view view;
    if (live_timeline != 0 && name.timeline > live_timeline)
        return refuse_beside_primary(store, staged, live_timeline, err);
    if (!store_view(store, &view, err))
        return false;
    struct store_wal_end wal_end = {view.timeline, max_u64(view.end, view.lost_end)};
    if (view.timeline == 0 && !store_wal_end(store, &wal_end, err))
        return false;
    if (!store->options.stream || wal_end.timeline == 0 || name.timeline <= wal_end.timeline ||
        catalog_find(store->archive.catalog, wal_history_name(name.timeline), &history))
        return true;
    if (name.kind == WAL_HISTORY)
        return admit_history(store, staged, wal_end, err);
    fail_as(err, ERROR_CONFLICT, "\"%s\" is of timeline %u, whose history file is not in the store",
            wal_name_format(name).text, name.timeline);
    return with_hint(err, STRAY_HINT);
}
