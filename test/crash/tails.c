/* The ledger's part for WAL that the primary had not flushed. */
#include "crash/ledger.h"
#include "crash/machine.h"
#include "store/internal.h"
#include "store/wal_reader.h"

/* The stream now ends with the last record, but files keep their bytes up to the other position. */
static void withdraw_promises(struct ledger *ledger, uint32_t timeline, lsn_t last, lsn_t from)
{
    for (uint32_t id = timeline; id <= ledger->primary->current; id++) {
        for (size_t i = 0; i < SEGMENTS_MAX; i++) {
            lsn_t start = ledger->primary->start + i * MIB;
            ledger->length[id][i] = min_u64(ledger->length[id][i], from - min_u64(from, start));
        }
    }
    if (ledger->acked_timeline == timeline)
        ledger->acked = min_u64(ledger->acked, last);
}

void ledger_note_crash(struct ledger *ledger, lsn_t kept)
{
    uint32_t id = ledger->primary->current;
    const struct timeline *timeline = &ledger->primary->timeline[id];
    struct stale *stale = &ledger->stale[id];
    /* What a lost range has beyond the primary's WAL is neither served nor fetched again. */
    if (ledger->damaged) {
        lsn_t end = timeline_record_before(timeline, kept)->end;
        ledger->damaged = min_u64(ledger->damaged, end);
        withdraw_promises(ledger, id, end, end);
    }
    /* The store has had nothing of a run that it never met. */
    if (stale->kept != 0)
        return;
    wal_writer_free(&stale->timeline.writer);
    *stale = (struct stale){.kept = kept};
    timeline_copy(timeline, &stale->timeline);
}

void ledger_allow_take_back(struct ledger *ledger, uint32_t timeline, lsn_t lsn, lsn_t lost_end)
{
    struct stale *stale = &ledger->stale[timeline];
    lsn_t acked = ledger->acked_timeline == timeline ? ledger->acked : 0;
    if (stale->kept == 0)
        violation("WAL is taken back, though the primary has not crashed");
    if (max_u64(lsn, lost_end) < min_u64(acked, stale->kept))
        violation("acknowledged WAL from " LSN_FORMAT " is given up, though the primary has it",
                  LSN_ARGS(max_u64(lsn, lost_end)));
    if (lsn < acked && !ledger->damaged) {
        stale->cut_from = lsn;
        stale->cut_to = max_u64(stale->cut_to, acked);
    }
    const struct last_record *last = timeline_record_before(&stale->timeline, lsn);
    lsn_t end = last ? last->end : 0;
    withdraw_promises(ledger, timeline, end, max_u64(end, align_down(lsn, MIB)));
    if (lost_end > lsn)
        ledger->damaged = max_u64(ledger->damaged, lost_end);
}

static bool is_set_aside(const char *directory, const struct timeline *timeline, lsn_t start,
                         lsn_t end)
{
    static uint8_t content[MIB];
    struct wal_name name =
        wal_name_at(&timeline->writer.cluster, timeline->writer.timeline, start, WAL_SEGMENT);
    struct path prefix =
        path_format("%s/pmwal/set-aside/%s", directory, wal_name_format(name).text);
    for (size_t i = 0; i < machine->visible.count; i++) {
        const struct name *file = &machine->visible.name[i];
        if (strncmp(file->path, prefix.text, strlen(prefix.text)) != 0 || file->inode->size != MIB)
            continue;
        inode_read(file->inode, 0, content, MIB, true);
        if (memcmp(content, wal_writer_at(&timeline->writer, start), end - start) == 0)
            return true;
    }
    return false;
}

static void check_cut_wal(const struct stale *stale, const char *directory,
                          const struct ring_view *ring)
{
    if (stale->kept != 0 && ring->end >= stale->cut_to)
        return;
    for (lsn_t start = align_down(stale->cut_from, MIB); start < stale->cut_to; start += MIB) {
        lsn_t end = timeline_content_end(&stale->timeline, start, stale->cut_to);
        if (!is_set_aside(directory, &stale->timeline, start, end))
            violation("WAL up to " LSN_FORMAT " was taken back, but not set aside", LSN_ARGS(end));
    }
}

/* Once a switch record is flushed, no crash can change the rest of its segment. */
static lsn_t final_end(const struct timeline *truth)
{
    lsn_t boundary = align_up(truth->flushed, MIB);
    const struct last_record *last = timeline_record_ending(truth, boundary);
    return last && last->record_end <= truth->flushed ? boundary : truth->flushed;
}

static void check_archive(const struct timeline *truth, struct store *store)
{
    AUTO_LISTING const struct listing *listing = archive_listing(store->archive);
    FOR_EACH (entry, listing) {
        if (entry->name.timeline == truth->writer.timeline && wal_name_holds_wal(entry->name) &&
            wal_name_start(&truth->writer.cluster, entry->name) + entry->length > final_end(truth))
            violation("%s is archived, but was not flushed", wal_name_format(entry->name).text);
    }
}

/* Reads as a standby does, through the last flushed segment and as far as it is let. */
static void check_standby(const struct ledger *ledger, const struct timeline *truth,
                          struct store *store, lsn_t from)
{
    static uint8_t chunk[CHUNK_SIZE];
    AUTO_WAL_READER struct wal_reader *reader = NULL;
    struct error err;
    size_t got = 1;
    bool read = wal_reader_open(store, truth->writer.timeline, from, &reader, &err);
    for (lsn_t lsn = from; read && got > 0; lsn += got) {
        lsn_t start = align_down(lsn, MIB);
        size_t room = min_u64(CHUNK_SIZE, start + MIB - lsn);
        if (!(read = wal_reader_read(reader, chunk, room, &got, &err)) || got == 0)
            break;
        lsn_t end = max_u64(lsn, timeline_content_end(truth, start, lsn + got));
        if (lsn + got > final_end(truth) ||
            memcmp(chunk, wal_writer_at(&truth->writer, lsn), end - lsn) != 0)
            violation("a standby gets unflushed WAL after " LSN_FORMAT, LSN_ARGS(lsn));
    }
    if (!read && err.kind != ERROR_GAP && !ledger_excuses(ledger, &err))
        violation("a standby is refused: %s", err.message);
}

void ledger_check_tail(const struct ledger *ledger, struct store *store,
                       const struct store_status *status)
{
    const struct ring_view *ring = &status->ring;
    const struct timeline *truth = &ledger->primary->timeline[ring->timeline];
    const struct stale *stale = &ledger->stale[ring->timeline];
    lsn_t flushed = flushed_limit(ring->flushed);
    if (!ledger->primary->direct && (ring->flushed.run != 0 || ring->flushed.lsn != 0))
        violation("the store has a run, though it never met direct commit");
    if (!ledger->primary->direct || ring->timeline == 0 || status->end_unknown)
        return;
    check_cut_wal(stale, store->directory.text, ring);
    if (flushed < ledger->final[ring->timeline])
        violation("WAL from " LSN_FORMAT " was final, and is a tail again", LSN_ARGS(flushed));
    if (ledger->acked_timeline == ring->timeline && ledger->acked > truth->flushed &&
        stale->kept == 0 && !ledger->released[ring->timeline] && ring->flushed.run != truth->run)
        violation("the run is forgotten, though it has not flushed all that was acknowledged");
    if (ledger->released[ring->timeline])
        return;
    if (min_u64(flushed, ring->end) > final_end(truth))
        violation("WAL after " LSN_FORMAT " is final, but not flushed", LSN_ARGS(truth->flushed));
    check_archive(truth, store);
    if (!ring_is_empty(ring->phase) && (ring->flushed.run != 0 || stale->kept != 0))
        check_standby(
            ledger, truth, store,
            max_u64(ring->base.position, align_down(min_u64(flushed, ring->end) - 1, MIB)));
}

void ledger_free(struct ledger *ledger)
{
    for (uint32_t id = 1; id <= TIMELINES_MAX; id++)
        wal_writer_free(&ledger->stale[id].timeline.writer);
}
