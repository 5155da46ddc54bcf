/* Decides between a staged file and what the store already has for that name or segment.
 *
 * If one is a prefix of the other, the longer stays. If they differ, what came through the ring
 * wins, since it may have been acknowledged; otherwise the first does. So a file that the ring has
 * passed over, and acknowledged, stays too. A loser is set aside. */
#include "store/internal.h"

enum verdict {
    NO_RIVAL,
    COVERS,  /* the rival is sound, and has all that the staged file has */
    PREFIX,  /* the staged file has all that the rival has, and more */
    DIFFERS, /* they are of different histories */
    RUINED,  /* the rival cannot be read, and nothing says that it differed */
};

struct conflicting {
    struct archive_file file;
    enum verdict verdict;
};

static bool is_streamed(const struct archive_file *file)
{
    return file->entry.flags & ENTRY_STREAMED;
}

static bool judge(struct store *store, const struct store_place *mine, struct wal_name name,
                  struct conflicting *conflicting, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    AUTO_ARCHIVE_READER struct archive_reader *reader = NULL;
    bool agree;
    conflicting->verdict = NO_RIVAL;
    if (!archive_find(&store->archive, &cluster, name, &conflicting->file, err)) {
        if (err->kind == ERROR_DAMAGE || err->kind == ERROR_CONFLICT)
            conflicting->verdict = RUINED;
        return conflicting->verdict == RUINED || err->kind == ERROR_ABSENT;
    }
    if (strcmp(conflicting->file.path.text, mine->file.path.text) == 0)
        return true;

    struct store_place theirs = store_place_of(&cluster, &conflicting->file);
    if (!store_places_agree(store, mine, &theirs, &agree, err)) {
        /* Only the longer of the two is read, and a finished file is no prefix of a longer one. */
        conflicting->verdict = mine->info.finished ? DIFFERS : RUINED;
        return err->kind == ERROR_DAMAGE && theirs.info.length > mine->info.length;
    }
    if (!agree)
        conflicting->verdict = DIFFERS;
    else if (!theirs.info.finished &&
             (mine->info.finished || mine->info.length > theirs.info.length))
        conflicting->verdict = PREFIX;
    else
        conflicting->verdict =
            archive_reader_open(&conflicting->file, &reader, err) ? COVERS : RUINED;
    return conflicting->verdict != RUINED || err->kind == ERROR_DAMAGE;
}

static bool agrees_with_ring(struct store *store, const struct store_place *mine, bool *agree,
                             struct error *err)
{
    struct ring_view view;
    struct store_place streamed;
    int tries = 0;
    do {
        *agree = true;
        if (!store_view(store, &view, err))
            return false;
        if (!store_locate_streamed(store, &view, mine->name, &streamed) ||
            store_places_agree(store, &streamed, mine, agree, err))
            return true;
    } while (store_should_retry(store, &tries, err));
    /* A damaged ring has no say, and this file may be what repairs it. */
    *agree = true;
    return err->kind == ERROR_DAMAGE;
}

static bool lose(struct store *store, struct archive_file *staged, struct error *err)
{
    if (!archive_set_aside(&store->archive, staged, err))
        return false;
    fail_as(err, ERROR_CONFLICT, "\"%s\" differs from the one that is stored",
            wal_name_format(staged->entry.name).text);
    return with_hint(err,
                     "Two servers may be writing the same timeline. This copy is kept as \"%s\".",
                     staged->path.text);
}

static bool find_pushed(struct store *store, uint32_t timeline, lsn_t lsn,
                        struct catalog_entry *entry)
{
    struct cluster_identity cluster = store_cluster(store);
    return catalog_find(store->archive.catalog, wal_name_at(&cluster, timeline, lsn, WAL_SEGMENT),
                        entry) &&
           !(entry->flags & ENTRY_STREAMED);
}

/* What was pushed after a segment of another history is of that history too. The last goes first,
 * so that a crash leaves the rest to be found again. */
static bool oust_followers(struct store *store, struct wal_name name, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    lsn_t start = wal_name_start(&cluster, name);
    struct catalog_entry entry;
    lsn_t last = start;
    while (find_pushed(store, name.timeline, last + cluster.segment_size, &entry))
        last += cluster.segment_size;
    for (; last > start && find_pushed(store, name.timeline, last, &entry);
         last -= cluster.segment_size) {
        struct archive_file file = archive_listed(&store->archive, entry);
        if (!archive_set_aside(&store->archive, &file, err))
            return false;
    }
    return true;
}

static bool oust(struct store *store, struct conflicting *conflicting, struct error *err)
{
    struct error notice;
    bool leads =
        conflicting->verdict == DIFFERS && conflicting->file.entry.name.kind == WAL_SEGMENT;
    if ((leads && !oust_followers(store, conflicting->file.entry.name, err)) ||
        !archive_set_aside(&store->archive, &conflicting->file, err))
        return false;
    error_set(&notice, conflicting->verdict == RUINED ? ERROR_DAMAGE : ERROR_CONFLICT,
              conflicting->verdict == RUINED
                  ? "\"%s\" was damaged, and is replaced by a good copy"
                  : "\"%s\" differs from what the primary sent, and is set aside",
              wal_name_format(conflicting->file.entry.name).text);
    store_notify(store, &notice);
    conflicting->verdict = NO_RIVAL;
    return true;
}

static bool keep(struct store *store, struct archive_file *conflicting, struct archive_file *staged,
                 struct error *err)
{
    bool promote = is_streamed(staged) && !is_streamed(conflicting);
    conflicting->entry.flags |= staged->entry.flags & ENTRY_STREAMED;
    if (!conflicting->listed)
        return archive_place(&store->archive, conflicting, err);
    return !promote || catalog_put(store->archive.catalog, &conflicting->entry, 1, err);
}

bool store_install(struct store *store, struct archive_file *staged, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    struct store_place mine = store_place_of(&cluster, staged);
    struct wal_name name = staged->entry.name;
    bool wal = wal_name_holds_wal(name);
    bool whole = name.kind == WAL_SEGMENT;
    struct conflicting same;
    struct conflicting other = {.verdict =
                                    NO_RIVAL}; /* the partial file of a segment, or the reverse */
    bool agree = true;

    HOLD(&store->archive.changing);
    if (!catalog_settle(store->archive.catalog, err) ||
        (wal && !is_streamed(staged) && !agrees_with_ring(store, &mine, &agree, err)) ||
        !judge(store, &mine, name, &same, err) ||
        (wal &&
         !judge(store, &mine, wal_name_as(name, whole ? WAL_PARTIAL : WAL_SEGMENT), &other, err)))
        return false;
    if (!is_streamed(staged) && (!agree || same.verdict == DIFFERS || other.verdict == DIFFERS))
        return lose(store, staged, err);
    if (((same.verdict == DIFFERS || same.verdict == RUINED) && !oust(store, &same, err)) ||
        (other.verdict == DIFFERS && !oust(store, &other, err)))
        return false;

    if (other.verdict == COVERS && is_streamed(staged))
        return keep(store, &other.file, staged, err);
    if (same.verdict == COVERS)
        return keep(store, &same.file, staged, err);
    if (same.verdict == PREFIX)
        staged->entry.flags |= same.file.entry.flags & ENTRY_STREAMED;
    if (other.verdict == PREFIX)
        staged->entry.flags |= other.file.entry.flags & ENTRY_STREAMED;
    /* An unlisted rival under another suffix would outlive its replacement. */
    bool leftover =
        same.verdict == PREFIX && !same.file.listed && same.file.entry.codec != staged->entry.codec;
    return archive_place(&store->archive, staged, err) &&
           (!leftover || archive_remove(&store->archive, &same.file, err)) &&
           (other.verdict != PREFIX || archive_remove(&store->archive, &other.file, err));
}
