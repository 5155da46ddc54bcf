/* The steps of everybody else: the archiver, the primary, the operator, and failing hardware. */
#include <stdio.h>

#include "crash/story.h"
#include "ring/internal.h"
#include "store/internal.h"
#include "store/prune.h"
#include "store/rescan.h"
#include "store/writer.h"

static struct primary *const primary = &story.primary;
static struct ledger *const ledger = &story.ledger;
static struct error *const err = &story.err;

static bool push(struct wal_name name, const void *content, size_t size)
{
    struct byte_span span = {content};
    narrate("  %s", wal_name_format(name).text);
    return is_heard(
        store_push(story.store, name, &(struct byte_source){span_read, &span, size}, 0, err));
}

/* The file may differ from a tail that the store has yet to take back. */
static bool is_postponed(void)
{
    return is_heard(strstr(err->message, "which the primary had not flushed"));
}

/* The start of the first segment in which the store may have stale WAL, or UINT64_MAX. */
static lsn_t first_stale_segment(void)
{
    for (uint32_t id = 1; id <= primary->current; id++) {
        if (ledger->stale[id].kept != 0 && !ledger->stale[id].abandoned)
            return align_down(ledger->stale[id].kept, MIB);
    }
    return UINT64_MAX;
}

static struct wal_name name_at(uint32_t timeline, lsn_t lsn, enum wal_kind kind)
{
    return wal_name_at(&primary->timeline[1].writer.cluster, timeline, lsn, kind);
}

/* At promotion, the old timeline's last segment is archived as far as it was replayed. */
static bool push_partial(uint32_t timeline)
{
    static uint8_t content[MIB];
    const struct timeline *child = &primary->timeline[timeline + 1];
    size_t length = child->begin - child->writer.start;
    if (length == 0)
        return true;
    memset(mempcpy(content, child->writer.bytes, length), 0, MIB - length);
    if (!push(name_at(timeline, child->writer.start, WAL_PARTIAL), content, MIB))
        return is_postponed() && first_stale_segment() != UINT64_MAX;
    ledger_promise(ledger, timeline, child->begin);
    return true;
}

/* In the archiver's order: history files, and then the oldest segment that the store lacks. */
bool step_push(void)
{
    lsn_t start = ledger->whole_from;
    if (story.skipping)
        return true;
    for (uint32_t id = 2; id <= primary->current; id++) {
        const char *text = primary->timeline[id].history;
        if (!ledger->history[id] && !push(wal_history_name(id), text, strlen(text)))
            return false;
        ledger_promise_history(ledger, id);
    }
    while (ledger_length(ledger, primary_file_timeline(primary, start), start) == MIB)
        start += MIB;
    start = max_u64(ledger->whole_from, min_u64(start, first_stale_segment()));
    if (start > ledger->whole_from && draw(3) == 0)
        start -= MIB;
    uint32_t id = primary_file_timeline(primary, start);
    const struct wal_writer *writer = &primary->timeline[id].writer;
    if (id > 1 && writer->start == start && draw(2) && !push_partial(id - 1))
        return false;
    for (int records = 0; id == primary->current && writer->end < start + MIB && records < 8;
         records++)
        primary_write(primary);
    if (writer->end < start + MIB)
        return true;
    story.pushed = max_u64(story.pushed, start + MIB);
    if (id == primary->current)
        primary_flush(primary, start + MIB);
    if (!push(name_at(id, start, WAL_SEGMENT), wal_writer_at(writer, start), MIB))
        return is_postponed() && start >= first_stale_segment();
    ledger_promise(ledger, id, start + MIB);
    return true;
}

/* A second server on the same timeline: its segment has other records than were acknowledged. */
bool step_push_conflicting(void)
{
    static struct timeline conflicting;
    uint32_t id = ledger->acked_timeline;
    const struct timeline *timeline = &primary->timeline[id];
    lsn_t after = max_u64(timeline->begin, ledger->whole_from);
    const struct last_record *switchpoint =
        id ? timeline_pick(timeline, after, ledger->acked - 1, &story.seed) : NULL;
    if (!switchpoint || switchpoint->end % MIB > MIB - KIB || ledger->damaged ||
        ledger->stale[id].kept != 0 ||
        ledger_length(ledger, id, switchpoint->end) <= switchpoint->end % MIB + KIB)
        return true;
    timeline_switchpoint(timeline, *switchpoint, id, &conflicting);
    {
        UNWATCHED;
        write_record(&conflicting.writer, 101);
        write_switch(&conflicting.writer);
    }
    bool accepted = push(name_at(id, switchpoint->end, WAL_SEGMENT), conflicting.writer.bytes, MIB);
    wal_writer_free(&conflicting.writer);
    if (accepted)
        violation("a segment that contradicts acknowledged WAL is accepted");
    if (!is_heard(err->kind == ERROR_CONFLICT))
        return is_postponed() && ledger->final[id] < switchpoint->end + KIB;
    ledger->set_aside = max_u64(ledger->set_aside, 1);
    return true;
}

bool step_push_foreign(void)
{
    char text[32];
    snprintf(text, sizeof(text), "1\t" LSN_FORMAT "\tclone\n",
             LSN_ARGS(primary->start + SEGMENTS_MAX * MIB));
    ledger->foreign = ledger->foreign == PRESENT ? PRESENT : MAYBE;
    if (!push(wal_history_name(FOREIGN_TIMELINE), text, strlen(text)))
        return is_heard(err->kind == ERROR_CONFLICT); /* it was set aside before */
    ledger->foreign = PRESENT;
    return true;
}

/* The operator copies a file into the directory with cp, which syncs nothing. It is the store's to
 * keep once a rescan has found it, or a push has. */
bool step_copy_in(void)
{
    struct rescan_result rescanned;
    struct wal_name name = name_at(1, primary->start + SEGMENTS_MAX * MIB, WAL_BACKUP);
    struct inode *inode = inode_new(INODE_FILE);
    name.detail = story.steps;
    inode_write(inode, 0, BACKUP_LABEL, strlen(BACKUP_LABEL), IN_PAGE_CACHE);
    machine_relink(NULL,
                   path_format("%s/%s", story.options.directory, wal_name_format(name).text).text,
                   inode);
    if (!(draw(2) ? push(name, BACKUP_LABEL, strlen(BACKUP_LABEL))
                  : store_rescan(story.store, NULL, &rescanned, err) && !machine->faulted))
        return false;
    ledger->label = name;
    return true;
}

/* The standby may be ahead of pmwal or behind it. */
bool step_promote(void)
{
    const struct timeline *timeline = &primary->timeline[primary->current];
    lsn_t after = max_u64(timeline->begin, max_u64(primary->oldest, ledger->whole_from));
    const struct last_record *switchpoint = timeline_pick(timeline, after, UINT64_MAX, &story.seed);
    if (!switchpoint || primary->current == TIMELINES_MAX || ledger->damaged ||
        story.tail_removed || story.met_impostor)
        return true;
    narrate("  timeline %u begins at " LSN_FORMAT, primary->current + 1,
            LSN_ARGS(switchpoint->end));
    primary_promote(primary, *switchpoint);
    story.ring = NULL;
    return true;
}

/* The primary runs on without pmwal, and recycles its segments. */
bool step_lose_wal(void)
{
    const struct wal_writer *writer = &primary->timeline[primary->current].writer;
    lsn_t goal = writer->end + draw(2 * MIB);
    if (ledger->damaged || story.skipping || ledger->acked_timeline == 0 || story.met_impostor ||
        (story.tail_timeline != 0 && story.tail_timeline != primary->current))
        return true;
    for (int records = 0; writer->end < goal && records < 20; records++)
        primary_write(primary);
    lsn_t oldest = max_u64(primary->oldest, align_down(writer->end - 1, MIB));
    /* Without the segment before it, one that holds only a switch's last bytes is not WAL. */
    if (oldest < writer->start || wal_opens_like_switch(wal_writer_at(writer, oldest), MIB))
        return true;
    primary_flush(primary, UINT64_MAX);
    primary->oldest = oldest;
    story.tail_removed = story.tail_timeline != 0;
    narrate("  it keeps WAL from " LSN_FORMAT, LSN_ARGS(primary->oldest));
    story.ring = NULL;
    for (uint64_t pushes = draw(2) * 6; pushes > 0; pushes--) {
        if (!step_push())
            return false;
    }
    return true;
}

/* Until the ring has recorded that a segment has left it, a crash has that one drained again. */
static bool note_pruned(void *context, const struct archive_file *file, struct error *unused)
{
    const struct ring *ring = story.store->ring;
    lsn_t start = wal_name_start(&primary->timeline[1].writer.cluster, file->entry.name);
    (void)context;
    (void)unused;
    if (!machine->halted && (!ring || ring->recorded.empty || start < ring->recorded.base.position))
        ledger->pruned = file->path;
    return true;
}

bool step_prune(void)
{
    struct prune_result result;
    if (ledger->acked_timeline != primary->current || story.skipping ||
        ledger->acked < ledger->whole_from + 3 * MIB)
        return true;
    struct prune_rules rules = {.before = align_down(ledger->acked, MIB) - 2 * MIB,
                                .consumed = UINT64_MAX,
                                .removed = note_pruned};
    ledger_forget_before(ledger, rules.before);
    return store_prune(story.store, &rules, &result, err);
}

/* As a fence does, and often on a disk that has filled since the daemon started. */
bool step_amend(void)
{
    uint32_t word = story.steps;
    if (draw(2)) {
        if (!control_reserve(story.options.directory, err))
            return false;
        machine->full = true;
    }
    bool recorded = store_record(story.store, server_version, word, err);
    machine->full = false;
    if (!is_heard(recorded))
        return false;
    ledger->control_word = word;
    return true;
}

void ruin(const char *path, uint64_t offset)
{
    struct inode *inode = machine_find(path);
    uint64_t word;
    narrate("  \"%s\" at offset %" PRIu64, path, offset);
    inode_read(inode, offset, &word, sizeof(word), true);
    word = ~word;
    inode_write(inode, offset, &word, sizeof(word), IN_DEVICE_CACHE);
    inode_settle(inode, IN_DEVICE_CACHE, offset, sizeof(word));
}

void spoil(const char *path, uint64_t offset)
{
    narrate("  \"%s\" has a bad sector at offset %" PRIu64, path, offset);
    inode_spoil(machine_find(path), offset);
}

/* The identity may be wrong, but must be readable: nothing else says whose file this is. */
static void harm_one_copy(const struct ring_paths *paths, uint64_t record, uint64_t end)
{
    const char *path = paths->copy[draw(paths->count)].text;
    uint64_t places[] = {record, record, end, (1 + draw(2)) * MEDIUM_BLOCK_MAX, 0};
    if (!path_is_pmem(path) && draw(2))
        spoil(path, places[draw(COUNT_OF(places) - 1)]);
    else
        ruin(path, places[draw(COUNT_OF(places))]);
}

/* After a clean stop, a word or a sector of one copy goes bad. A mirror must make up for it. A
 * single ring must own up to it, until the primary has sent that WAL again. */
bool step_damage(void)
{
    struct store_status status;
    if (!story.ring || ledger->damaged)
        return true;
    if (!ring_record(story.ring, err) || !is_heard(store_status(story.store, &status, err)))
        return false;
    const struct ring_view *view = &status.ring;
    const struct last_record *record = timeline_pick(&primary->timeline[story.timeline],
                                                     view->base.position, view->end, &story.seed);
    if (!record || record->record_start < max_u64(view->base.position, primary->oldest) ||
        view->base.last.end < primary->oldest || story.timeline != primary->current)
        return true;
    uint64_t offset = ring_offset(story.ring, record->record_start);
    uint64_t end = ring_offset(story.ring, view->end);
    close_store();
    if (status.ring_paths.count > 1) {
        harm_one_copy(&status.ring_paths, offset, end);
    } else {
        ruin(status.ring_paths.copy[0].text, offset);
        ledger->damaged = view->end;
    }
    return true;
}
