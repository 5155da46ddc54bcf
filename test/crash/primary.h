/* The WAL that a simulated cluster has written, on every timeline: the truth that a store is held
 * against. Timeline n + 1 branches off timeline n. */
#pragma once

#include "unit/wal_writer.h"

#define TIMELINES_MAX 5
#define SEGMENTS_MAX 40
#define RECORDS_MAX 1024

struct timeline {
    struct wal_writer writer; /* from the start of the segment in which the timeline begins */
    lsn_t begin;
    lsn_t run;     /* the last on this timeline */
    lsn_t flushed; /* a crash loses nothing before this: a record's end, or a page's */
    struct last_record records[RECORDS_MAX];
    size_t record_count;
    char history[256];
};

struct primary {
    struct timeline timeline[TIMELINES_MAX + 1]; /* from 1 */
    uint32_t current;
    lsn_t start;
    lsn_t oldest; /* it no longer streams what comes before */
    uint64_t seed;
    bool direct; /* it offers direct commit */
    bool plain;  /* it writes only short records, so that a script can count its barriers */
};

void primary_start(struct primary *primary, uint64_t seed, bool plain);
void primary_free(struct primary *primary);
/* Writes a record, if there is room. Its size depends only on its position, so the WAL that
 * replaces an abandoned tail lines up with that tail, and stale records look as if they follow. */
void primary_write(struct primary *primary);
/* Crashes inside a record, and writes another over the rest of it. */
void primary_abandon_record(struct primary *primary);
/* Starts the next timeline at the end of one of the current timeline's records. */
void primary_promote(struct primary *primary, struct last_record switchpoint);
/* Flushes at least this far, and at most to the end. */
void primary_flush(struct primary *primary, lsn_t lsn);
/* Starts a new run with the WAL before a position, which timeline_pick_end has chosen. */
void primary_crash(struct primary *primary, lsn_t kept);
/* Where the primary's history leaves this timeline. */
lsn_t primary_end_of(const struct primary *primary, uint32_t timeline);
/* The timeline in the name of the file that holds this position. */
uint32_t primary_file_timeline(const struct primary *primary, lsn_t lsn);

/* The copy's writer must be freed. */
void timeline_copy(const struct timeline *original, struct timeline *copy);
/* Writes a record of this size. */
void timeline_write(struct timeline *timeline, uint32_t size);
/* A position from this one on at which a flush, or the WAL that survives a crash, may end. */
lsn_t timeline_pick_end(const struct timeline *timeline, lsn_t from, uint64_t *seed);
/* The last record that ends at or before a position, or NULL. */
const struct last_record *timeline_record_before(const struct timeline *timeline, lsn_t lsn);
/* Where the bytes that matter end in this segment: before a switch's padding, or at the limit. */
lsn_t timeline_content_end(const struct timeline *timeline, lsn_t start, lsn_t limit);
/* The same WAL up to a record's end, and ready for other records after it. */
void timeline_switchpoint(const struct timeline *parent, struct last_record switchpoint,
                          uint32_t id, struct timeline *child);
/* Forgets all after a record's end. What is written next differs from what was there. */
void timeline_roll_back(struct timeline *timeline, struct last_record last);
/* The record that ends here, with or without its padding, or NULL. */
const struct last_record *timeline_record_ending(const struct timeline *timeline, lsn_t end);
/* One of the last few records that end in (after, until], or NULL. */
const struct last_record *timeline_pick(const struct timeline *timeline, lsn_t after, lsn_t until,
                                        uint64_t *seed);
