/* Decides between a staged file and what the archive already has of that name or segment.
 *
 * If one is a prefix of the other, the longer stays. If they differ, what came through the ring
 * wins, since it may have been acknowledged; otherwise the first does. So a file that the ring has
 * passed over, and acknowledged, stays too. A loser is set aside. */
#include "archive/internal.h"

/* How a stored file relates to the staged one. */
enum relation {
    MISSING,
    COVERS,  /* it is sound, and has all that the staged file has */
    SHORTER, /* the staged file has all that it has, and more */
    DIFFERS, /* they are of different histories */
    DAMAGED, /* it cannot be read, and nothing says that it differed */
    RELATIONS,
};

enum choice {
    IGNORE,
    KEEP,       /* it stays, and the staged file is not needed */
    SUPERSEDE,  /* the staged file takes its place */
    REPAIR,     /* the same, but it is set aside */
    QUARANTINE, /* it is set aside, with what was pushed after it */
    REFUSE,     /* the staged file is set aside */
};

enum origin {
    PUSHED,
    STREAMED
};
/* The other name is a segment's partial file, or a partial file's segment. */
enum slot {
    SAME_NAME,
    OTHER_NAME
};

/* clang-format off */
static const enum choice choices[2][2][RELATIONS] = {
    /*                           MISSING COVERS  SHORTER    DIFFERS     DAMAGED */
    [PUSHED]   = {[SAME_NAME]  = {IGNORE, KEEP,   SUPERSEDE, REFUSE,     REPAIR},
                  [OTHER_NAME] = {IGNORE, IGNORE, SUPERSEDE, REFUSE,     IGNORE}},
    [STREAMED] = {[SAME_NAME]  = {IGNORE, KEEP,   SUPERSEDE, QUARANTINE, REPAIR},
                  [OTHER_NAME] = {IGNORE, KEEP,   SUPERSEDE, QUARANTINE, IGNORE}},
};
/* clang-format on */

struct install {
    struct archive *archive;
    const struct cluster_identity *cluster;
    struct archive_file *staged;
};

struct stored {
    struct archive_file file;
    enum choice choice;
};

static bool is_partial(const struct archive_file *file)
{
    return file->entry.name.kind == WAL_PARTIAL;
}

static bool compare(const struct archive_file *staged, const struct archive_file *stored,
                    enum relation *relation, struct error *err)
{
    AUTO_ARCHIVE_READER struct archive_reader *reader = NULL;
    uint64_t length = min_u64(staged->entry.length, stored->entry.length);
    uint64_t digests[2];
    *relation = DIFFERS;
    if (!wal_name_holds_wal(staged->entry.name) && staged->entry.length != stored->entry.length)
        return true;
    if (!archive_prefix_digest(staged, length, &digests[0], err))
        return false;
    if (!archive_prefix_digest(stored, length, &digests[1], err)) {
        /* It was read because it is longer, and a finished file is no prefix of a longer one. */
        *relation = is_partial(staged) ? DAMAGED : DIFFERS;
        return err->kind == ERROR_DAMAGE;
    }
    if (digests[0] != digests[1])
        return true;
    if (is_partial(stored) && (!is_partial(staged) || staged->entry.length > length))
        *relation = SHORTER;
    else
        *relation = archive_reader_open(stored, &reader, err) ? COVERS : DAMAGED;
    return *relation != DAMAGED || err->kind == ERROR_DAMAGE;
}

static bool choose(const struct install *install, enum slot slot, struct stored *stored,
                   struct error *err)
{
    const struct archive_file *staged = install->staged;
    AUTO_LISTING const struct listing *listing = archive_listing(install->archive);
    struct wal_name name = staged->entry.name;
    enum relation relation = MISSING;
    if (slot == OTHER_NAME)
        name.kind = is_partial(staged) ? WAL_SEGMENT : WAL_PARTIAL;
    if (archive_find(install->archive, listing, install->cluster, name, &stored->file, err)) {
        if (!compare(staged, &stored->file, &relation, err))
            return false;
    } else if (err->kind == ERROR_DAMAGE || err->kind == ERROR_CONFLICT) {
        relation = DAMAGED;
    } else if (err->kind != ERROR_ABSENT) {
        return false;
    }
    stored->choice =
        choices[staged->entry.flags & ENTRY_STREAMED ? STREAMED : PUSHED][slot][relation];
    return true;
}

static bool refuse(struct archive *archive, struct archive_file *staged, struct error *err)
{
    if (!move_aside(archive, staged, err))
        return false;
    fail_as(err, ERROR_CONFLICT, "\"%s\" differs from the one that is stored",
            wal_name_format(staged->entry.name).text);
    return with_hint(err,
                     "Two servers may be writing the same timeline: set archive_mode = off on the "
                     "one that is not the primary. This copy is kept as \"%s\".",
                     staged->path.text);
}

bool archive_refuse(struct archive *archive, struct archive_file *staged, struct error *err)
{
    HOLD(&archive->lock);
    return refuse(archive, staged, err);
}

static bool find_pushed(const struct install *install, lsn_t lsn, struct catalog_entry *entry)
{
    uint32_t timeline = install->staged->entry.name.timeline;
    return catalog_find(install->archive->catalog,
                        wal_name_at(install->cluster, timeline, lsn, WAL_SEGMENT), entry) &&
           !(entry->flags & ENTRY_STREAMED);
}

/* What was pushed after a segment of another history is of that history too. The last goes first,
 * so that a crash leaves the rest to be found again. */
static bool quarantine_later_segments(const struct install *install, struct error *err)
{
    uint64_t size = install->cluster->segment_size;
    lsn_t start = wal_name_start(install->cluster, install->staged->entry.name);
    struct catalog_entry entry;
    lsn_t last = start;
    while (find_pushed(install, last + size, &entry))
        last += size;
    for (; last > start && find_pushed(install, last, &entry); last -= size) {
        struct archive_file file = archive_listed(install->archive, entry);
        if (!move_aside(install->archive, &file, err))
            return false;
    }
    return true;
}

static bool clear_away(const struct install *install, struct stored *stored, struct error *err)
{
    bool damaged = stored->choice == REPAIR;
    struct error notice;
    if (!damaged && stored->choice != QUARANTINE)
        return true;
    if ((!damaged && stored->file.entry.name.kind == WAL_SEGMENT &&
         !quarantine_later_segments(install, err)) ||
        !move_aside(install->archive, &stored->file, err))
        return false;
    error_set(&notice, damaged ? ERROR_DAMAGE : ERROR_CONFLICT,
              damaged ? "\"%s\" was damaged, and is replaced by a good copy"
                      : "\"%s\" differs from what the primary sent, and is set aside",
              wal_name_format(stored->file.entry.name).text);
    if (install->archive->notice)
        install->archive->notice(&notice);
    return true;
}

static bool keep(const struct install *install, struct archive_file *stored, struct error *err)
{
    uint16_t gained = install->staged->entry.flags & ENTRY_STREAMED & ~stored->entry.flags;
    stored->entry.flags |= gained;
    if (!archive_still_lists(install->archive, &stored->entry))
        return place_file(install->archive, stored, NULL, err);
    return !gained || catalog_put(install->archive->catalog, &stored->entry, 1, err);
}

bool archive_install(struct archive *archive, const struct cluster_identity *cluster,
                     struct archive_file *staged, struct error *err)
{
    const struct install install = {archive, cluster, staged};
    struct stored same;
    struct stored other = {.choice = IGNORE};
    HOLD(&archive->lock);
    if (!catalog_settle(archive->catalog, err) || !choose(&install, SAME_NAME, &same, err) ||
        (wal_name_holds_wal(staged->entry.name) && !choose(&install, OTHER_NAME, &other, err)))
        return false;
    if (same.choice == REFUSE || other.choice == REFUSE)
        return refuse(archive, staged, err);
    /* A damaged file's entry stays until it is replaced, so that the name never seems absent. */
    if (same.choice == REPAIR && other.choice != KEEP)
        same.file.listed = false;
    if (!clear_away(&install, &same, err) || !clear_away(&install, &other, err))
        return false;
    if (other.choice == KEEP || same.choice == KEEP)
        return keep(&install, other.choice == KEEP ? &other.file : &same.file, err);

    if (same.choice == SUPERSEDE)
        staged->entry.flags |= same.file.entry.flags & ENTRY_STREAMED;
    if (other.choice == SUPERSEDE)
        staged->entry.flags |= other.file.entry.flags & ENTRY_STREAMED;
    return place_file(archive, staged, other.choice == SUPERSEDE ? &other.file : NULL, err) &&
           (same.choice != SUPERSEDE || same.file.entry.codec == staged->entry.codec ||
            file_remove(same.file.path.text, err));
}
