#include "crash/primary.h"

#include <stdio.h>

#include "crash/machine.h"
#include "unit/support.h"

#define PAGE (8 * KIB)
#define LONGEST_RECORD (6 * MIB)

static void note_record(struct timeline *timeline, bool is_switch)
{
    const struct wal_writer *writer = &timeline->writer;
    lsn_t start = writer->last_record;
    lsn_t end = writer->end;
    if (is_switch) {
        lsn_t page = align_down(start + 23, PAGE);
        end = start + 24 + (page <= start ? 0 : page % MIB == 0 ? 40 : 24);
    }
    timeline->records[timeline->record_count++] = (struct last_record){writer->end, start, end};
}

static void write_any(struct primary *primary, bool may_switch)
{
    UNWATCHED;
    struct timeline *timeline = &primary->timeline[primary->current];
    struct wal_writer *writer = &timeline->writer;
    uint64_t seed = (primary->seed + writer->end) * 0x9E3779B97F4A7C15U;
    uint64_t kind = primary->plain ? 99 : random_below(&seed, 100);
    kind = !may_switch && kind < 10 ? 99 : kind;
    lsn_t next_page = align_up(writer->end + 128, PAGE);
    lsn_t next_segment = align_up(writer->end + 128, MIB);
    bool at_edge = writer->end % MIB >= MIB - 32;
    if (writer->end + LONGEST_RECORD + MIB > primary->start + SEGMENTS_MAX * MIB ||
        timeline->record_count == RECORDS_MAX)
        return;

    bool is_switch = may_switch && kind < (at_edge ? 50 : 10);
    if (is_switch) {
        write_switch(writer);
    } else if (kind < 12) {
        write_record(writer, (uint32_t)(2 * MIB + random_below(&seed, LONGEST_RECORD - 3 * MIB)));
    } else if (kind < 15) {
        write_abandoned_record(writer, kind == 12 ? next_segment + MIB * random_below(&seed, 3)
                                                  : next_page + PAGE * random_below(&seed, 4));
        write_record(writer, 42);
    } else if (kind < 23) {
        write_record_until(writer,
                           (kind < 18 ? next_segment : next_page) - 8 * random_below(&seed, 4));
    } else {
        uint64_t bound = kind < 28 ? 500 * KIB : kind < 50 ? 20 * KIB : 400;
        write_record(writer, (uint32_t)(24 + random_below(&seed, bound)));
    }
    note_record(timeline, is_switch);
}

void primary_write(struct primary *primary)
{
    write_any(primary, true);
}

void primary_abandon_record(struct primary *primary)
{
    UNWATCHED;
    struct timeline *timeline = &primary->timeline[primary->current];
    write_abandoned_record(&timeline->writer, align_up(timeline->writer.end, PAGE) + 2 * PAGE);
    write_record(&timeline->writer, 42);
    note_record(timeline, false);
}

void primary_start(struct primary *primary, uint64_t seed, bool plain)
{
    UNWATCHED;
    /* Some stories cross 4 GB, where a segment's name carries. */
    lsn_t start = (random_below(&seed, 4) == 0 ? 4090 : 1) * MIB + random_below(&seed, 6) * MIB;
    *primary = (struct primary){
        .current = 1, .start = start, .oldest = start, .seed = seed, .plain = plain};
    primary->timeline[1].writer = wal_writer_new(start, SEGMENTS_MAX);
    primary->timeline[1].run = start;
    primary_write(primary);
    primary_flush(primary, UINT64_MAX);
}

void primary_free(struct primary *primary)
{
    for (uint32_t id = 1; id <= primary->current; id++)
        wal_writer_free(&primary->timeline[id].writer);
}

static void end_at(struct timeline *timeline, struct last_record last)
{
    timeline->writer.end = last.end;
    timeline->writer.last_record = last.record_start;
    timeline->flushed = min_u64(timeline->flushed, last.end);
    while (timeline->records[timeline->record_count - 1].end > last.end)
        timeline->record_count--;
}

void timeline_switchpoint(const struct timeline *parent, struct last_record switchpoint,
                          uint32_t id, struct timeline *child)
{
    UNWATCHED;
    lsn_t start = align_down(switchpoint.end, MIB);
    *child = *parent;
    child->begin = switchpoint.end;
    child->writer = wal_writer_new(start, SEGMENTS_MAX);
    child->writer.timeline = id;
    child->writer.seed = ~parent->writer.seed;
    memcpy(child->writer.bytes, wal_writer_at(&parent->writer, start), switchpoint.end - start);
    end_at(child, switchpoint);
    size_t used = strlen(child->history);
    snprintf(child->history + used, sizeof(child->history) - used, "%u\t" LSN_FORMAT "\tpromoted\n",
             parent->writer.timeline, LSN_ARGS(switchpoint.end));
}

void timeline_roll_back(struct timeline *timeline, struct last_record last)
{
    memset(wal_writer_at(&timeline->writer, last.end), 0, timeline->writer.end - last.end);
    end_at(timeline, last);
}

void primary_promote(struct primary *primary, struct last_record switchpoint)
{
    primary_flush(primary, switchpoint.end);
    uint32_t id = ++primary->current;
    timeline_switchpoint(&primary->timeline[id - 1], switchpoint, id, &primary->timeline[id]);
    primary->timeline[id].run = switchpoint.end;
    primary_write(primary);
    primary_flush(primary, UINT64_MAX);
}

void primary_flush(struct primary *primary, lsn_t lsn)
{
    struct timeline *timeline = &primary->timeline[primary->current];
    lsn = min_u64(lsn, timeline->writer.end);
    if (!timeline_record_ending(timeline, lsn))
        lsn = min_u64(align_up(lsn, PAGE), timeline->writer.end);
    timeline->flushed = max_u64(timeline->flushed, lsn);
}

/* Inside a record, the next one overwrites the rest of it. Either way the new records tend to line
 * up with the lost ones. */
void primary_crash(struct primary *primary, lsn_t kept)
{
    struct timeline *timeline = &primary->timeline[primary->current];
    struct wal_writer *writer = &timeline->writer;
    struct last_record last = *timeline_record_before(timeline, kept);
    memset(wal_writer_at(writer, kept), 0, writer->end - kept);
    end_at(timeline, last);
    writer->end = timeline->run = kept;
    writer->overwriting = kept != last.end;
    if (writer->overwriting)
        timeline_write(timeline, 42);
    /* A real run begins with a checkpoint. A switch would be the same as a lost one. */
    write_any(primary, false);
    primary_flush(primary, UINT64_MAX);
}

void timeline_copy(const struct timeline *original, struct timeline *copy)
{
    UNWATCHED;
    const struct wal_writer *writer = &original->writer;
    *copy = *original;
    copy->writer.bytes = wal_writer_new(writer->start, SEGMENTS_MAX).bytes;
    memcpy(copy->writer.bytes, writer->bytes, writer->end - writer->start);
}

void timeline_write(struct timeline *timeline, uint32_t size)
{
    UNWATCHED;
    write_record(&timeline->writer, size);
    note_record(timeline, false);
}

lsn_t timeline_pick_end(const struct timeline *timeline, lsn_t from, uint64_t *seed)
{
    size_t first = 0;
    while (timeline->records[first].end < from)
        first++;
    const struct last_record *record =
        &timeline->records[first + random_below(seed, timeline->record_count - first)];
    lsn_t page =
        align_up(record == timeline->records ? record->end : max_u64(from, record[-1].end), PAGE);
    if (page >= record->record_end || random_below(seed, 2))
        return record->end;
    return page + align_down(random_below(seed, record->record_end - page), PAGE);
}

const struct last_record *timeline_record_before(const struct timeline *timeline, lsn_t lsn)
{
    for (size_t i = timeline->record_count; i-- > 0;) {
        if (timeline->records[i].end <= lsn)
            return &timeline->records[i];
    }
    return NULL;
}

lsn_t timeline_content_end(const struct timeline *timeline, lsn_t start, lsn_t limit)
{
    const struct last_record *last = timeline_record_ending(timeline, start + MIB);
    return min_u64(limit, last ? last->record_end : start + MIB);
}

lsn_t primary_end_of(const struct primary *primary, uint32_t timeline)
{
    return timeline == primary->current ? primary->timeline[timeline].writer.end
                                        : primary->timeline[timeline + 1].begin;
}

uint32_t primary_file_timeline(const struct primary *primary, lsn_t lsn)
{
    uint32_t id = primary->current;
    while (id > 1 && primary->timeline[id].writer.start > lsn)
        id--;
    return id;
}

const struct last_record *timeline_record_ending(const struct timeline *timeline, lsn_t end)
{
    for (size_t i = timeline->record_count; i-- > 0;) {
        if (timeline->records[i].end == end || timeline->records[i].record_end == end)
            return &timeline->records[i];
    }
    return NULL;
}

const struct last_record *timeline_pick(const struct timeline *timeline, lsn_t after, lsn_t until,
                                        uint64_t *seed)
{
    const struct last_record *picked = NULL;
    for (size_t i = timeline->record_count; i-- > 0 && timeline->records[i].end > after;) {
        if (timeline->records[i].end > until)
            continue;
        picked = &timeline->records[i];
        if (random_below(seed, 4) == 0)
            break;
    }
    return picked;
}
