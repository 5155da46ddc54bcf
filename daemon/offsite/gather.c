/* Finds what the remote lacks, and stages it. */
#include "offsite/round.h"

#define BATCH_OBJECTS 1000

static bool stage_whole(struct round *round, const struct catalog_entry *entry, struct error *err)
{
    struct path source;
    struct path object = wal_object_name(entry->name, 0, entry->stored_digest, entry->codec);
    if (!store_check_listed(round->store, entry, &source, err) || !stage_open(&round->stage, err))
        return false;
    if (symlink(source.text, stage_path(&round->stage, object.text).text) != 0)
        return fail_errno(err, "could not create a link in \"%s\"", round->stage.directory.text);

    struct wal_name_text name = wal_name_format(entry->name);
    struct short_text digest = backup_digest_text(entry->content_digest);
    Pmwal__OffsiteObject part = PMWAL__OFFSITE_OBJECT__INIT;
    Pmwal__OffsiteFile file = PMWAL__OFFSITE_FILE__INIT;
    part.name = object.text;
    part.size = entry->stored_size;
    part.length =
        entry->name.kind == WAL_SEGMENT ? round_cluster(round)->segment_size : entry->length;
    file.name = name.text;
    file.length = entry->length;
    file.digest = digest.text;
    file.time = entry->time;
    file.parts = &(Pmwal__OffsiteObject *){&part};
    file.n_parts = 1;
    return stage_add(&round->stage, object.text, part.size, err) &&
           ledger_put(round->ledger, &file, err);
}

static bool stage_entry(struct round *round, const struct catalog_entry *entry, struct error *err)
{
    struct ledger *ledger = round->ledger;
    struct wal_name name = entry->name;
    if (name.kind == WAL_PARTIAL)
        return round_add_piece(round, wal_name_as(name, WAL_SEGMENT), entry->length, NULL, err);
    /* Another promotion has reused the timeline's number, so the old timeline's files must go. */
    if (name.kind == WAL_HISTORY && file_set_find(&ledger->files, name) &&
        store_has_set_aside(round->store, name.timeline))
        ledger_remove_timeline(ledger, name.timeline);
    if (name.kind != WAL_SEGMENT)
        return stage_whole(round, entry, err);

    struct wal_name unfinished = wal_name_as(name, WAL_PARTIAL);
    const Pmwal__OffsiteFile *partial = file_set_find(&ledger->files, unfinished);
    if (!(partial && is_worth_completing(partial, entry)
              ? round_add_piece(round, name, round_cluster(round)->segment_size, entry, err)
              : stage_whole(round, entry, err)))
        return false;
    ledger_remove(ledger, unfinished);
    return true;
}

static bool has_wal(const struct ledger *ledger, struct wal_name name, uint64_t length)
{
    const Pmwal__OffsiteFile *partial =
        file_set_find(&ledger->files, wal_name_as(name, WAL_PARTIAL));
    return partial ? partial->length >= length
                   : file_set_find(&ledger->files, wal_name_as(name, WAL_SEGMENT)) != NULL;
}

/* The guess is the place after the last match. It mostly saves a search, because the catalog and
 * the ledger have the same order. */
static bool is_sent(const struct ledger *ledger, const struct catalog_entry *entry, size_t *guess)
{
    const struct file_set *files = &ledger->files;
    struct wal_name_text name = wal_name_format(entry->name);
    if (*guess >= files->count || strcmp(files->items[*guess]->name, name.text) != 0)
        *guess = file_set_from(files, entry->name);
    const Pmwal__OffsiteFile *file = *guess < files->count ? files->items[*guess] : NULL;
    if (file && strcmp(file->name, name.text) == 0 && file->length == entry->length) {
        ++*guess;
        return offsite_file_digest(file) == entry->content_digest;
    }
    return entry->name.kind == WAL_PARTIAL && has_wal(ledger, entry->name, entry->length);
}

static bool is_wanted(const struct round *round, const struct catalog_entry *entry)
{
    struct wal_name name = entry->name;
    if (name.kind == WAL_PROVISIONAL || name.kind == WAL_SKIPPED ||
        (name.kind == WAL_PARTIAL && entry->length == 0))
        return false;
    return name.kind == WAL_HISTORY ||
           wal_name_start(round_cluster(round), name) >= round->ledger->kept;
}

static void hold(struct round *round, struct wal_name name)
{
    if (name.kind != WAL_HISTORY)
        round->unsent = min_u64(round->unsent, wal_name_start(round_cluster(round), name));
}

static bool has_room(struct round *round)
{
    round->more |=
        round->stage.bytes >= round->batch_bytes || round->stage.objects.count >= BATCH_OBJECTS;
    return !round->more;
}

/* An unreadable file must not keep later WAL from being sent. The remote then has a gap there. */
static void skip(struct round *round, struct wal_name name, const struct error *cause)
{
    hold(round, name);
    if (round->skipped.message[0])
        return;
    round->skipped = *cause;
    error_add_context(&round->skipped, "could not send \"%s\" off-site",
                      wal_name_format(name).text);
}

static bool gather_listed(struct round *round, struct error *err)
{
    size_t guess = 0;
    FOR_EACH (entry, round->contents.listing) {
        if (!is_wanted(round, entry) || is_sent(round->ledger, entry, &guess))
            continue;
        if (entry->name.timeline > round->end.timeline || !has_room(round))
            hold(round, entry->name);
        else if (stage_entry(round, entry, err))
            round->reached_time =
                entry->name.kind == WAL_SEGMENT ? entry->time : round->reached_time;
        else if (err->kind == ERROR_DAMAGE)
            skip(round, entry->name, err);
        else
            return false;
    }
    return true;
}

static bool gather_streamed(struct round *round, struct error *err)
{
    const struct store_contents *contents = &round->contents;
    uint64_t size = round_cluster(round)->segment_size;
    for (lsn_t start = contents->from; start < contents->to; start += size) {
        struct wal_name name =
            wal_name_at(round_cluster(round), contents->timeline, start, WAL_SEGMENT);
        uint64_t length = min_u64(contents->to - start, size);
        if (start < round->ledger->kept || has_wal(round->ledger, name, length))
            continue;
        if (name.timeline > round->end.timeline || !has_room(round))
            hold(round, name);
        else if (!round_add_piece(round, name, length, NULL, err))
            return false;
    }
    return true;
}

bool round_gather(struct round *round, struct error *err)
{
    if (!round_follow_store(round, err))
        return false;
    /* Send nothing while the store is behind its copy. It may get different WAL for the end that it
     * lost, and the copy's may be all that is left of some commits. The exception is a timeline
     * that was set aside, since another may have taken its number. */
    if (!store_has_set_aside(round->store, round->end.timeline) &&
        !check_store_reaches_copy(round, &round->skipped)) {
        round->unsent = 0;
        return true;
    }
    return gather_listed(round, err) && gather_streamed(round, err);
}
