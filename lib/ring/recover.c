/* Finds where a ring's WAL ends, after a crash or a failure, and makes that the truth.
 *
 * Valid records beyond the recorded end are kept, since a block device records its end late. They
 * may be only in a cache, so they are written again. Valid WAL that stops short of the recorded
 * end is damage, never a torn tail. */
#include "ring/internal.h"

/* Poison is reported for no less than this. */
#define PAGE (4 * KIB)
/* A source of WAL is a copy, or the two laid over each other. A cleared block holds zeros, so that
 * repairs a record which has lost one block in this copy and another in that. */
#define OVERLAY RING_COPIES_MAX

enum stop {
    STOP_INVALID, /* the bytes are not the next WAL */
    STOP_LAPPED,  /* they, or some soon after, are WAL that the state has no room for */
    STOP_LOST,    /* they are poisoned, or were given up */
    STOP_IO_ERROR,
};

struct scanner {
    struct ring *ring;
    struct ring_state state;
    struct ring_scan *scan;
    uint8_t *good; /* these two have room for a chunk and a block */
    uint8_t *other;
    enum stop stop[OVERLAY + 1]; /* of the last scan of each source */
    struct error read_error;     /* of a scan that stopped at an I/O error */
};

/* Fills s->good. */
static bool read_source(struct scanner *s, size_t source, lsn_t lsn, size_t size, struct error *err)
{
    struct medium *const *copy = s->ring->copy;
    uint64_t offset = ring_offset(s->ring, lsn);
    if (source != OVERLAY)
        return copy[source]->ops->read(copy[source], offset, s->good, size, err);
    if (!copy[0]->ops->read(copy[0], offset, s->good, size, err) ||
        !copy[1]->ops->read(copy[1], offset, s->other, size, err))
        return false;
    for (size_t i = 0; i < size; i++)
        s->good[i] |= s->other[i];
    return true;
}

/* A page of a switch's padding that is given up held nothing, so the WAL after it still counts. */
static bool replace_padding(struct scanner *s, size_t source, const struct decoder_state *decoder,
                            size_t size, struct error *err)
{
    if (source == OVERLAY || !s->ring->writable || !s->ring->copy[source]->salvaging ||
        err->kind != ERROR_DAMAGE || decoder->phase != WAL_SWITCHING || size != PAGE)
        return false;
    memset(s->good, 0, size);
    return ring_write(s->ring, decoder->position, s->good, size, err) && ring_barrier(s->ring, err);
}

/* Whether the bytes in s->good have a page of a later lap. The state is recorded before any such
 * page is written, so this state was read earlier than the WAL, as by a slow copy. */
static bool has_later_lap(const struct scanner *s, lsn_t lsn, size_t size)
{
    uint64_t capacity = ring_capacity(s->ring);
    uint32_t page_size = s->ring->identity.owner.cluster.page_size;
    for (lsn_t page = align_up(lsn, page_size); page + WAL_LONG_HEADER_SIZE <= lsn + size;
         page += page_size) {
        lsn_t address = wal_page_address(s->good + (page - lsn));
        if (address > page && (address - page) % capacity == 0)
            return true;
    }
    return false;
}

/* Follows valid WAL in one source. Why it ends goes to scan->cause. */
static struct last_record scan_source(struct scanner *s, size_t source, struct decoder_state from)
{
    struct wal_checker checker =
        wal_checker_at(&s->ring->identity.owner.cluster, s->state.timeline, from);
    lsn_t bound =
        s->state.base.position + (ring_resumes_unchecked(&s->state) ? 0 : ring_capacity(s->ring));
    size_t step = CHUNK_SIZE;
    struct error err;
    /* Only up to there are the copies known to have been alike. */
    if (source == OVERLAY)
        bound = min_u64(bound, s->state.last.end);

    fail_as(&s->scan->cause, ERROR_DAMAGE, "a record has no end");
    s->stop[source] = STOP_INVALID;
    while (checker.decoder.position < bound) {
        lsn_t lsn = checker.decoder.position;
        size_t size = min_u64(step - lsn % step, bound - lsn);
        if (read_source(s, source, lsn, size, &err) ||
            (step == PAGE && replace_padding(s, source, &checker.decoder, size, &err))) {
            if (wal_check(&checker, s->good, size, &s->scan->cause))
                continue;
            if (source != OVERLAY && has_later_lap(s, lsn, size))
                s->stop[source] = STOP_LAPPED;
            break;
        } else if (step > PAGE) {
            step = PAGE;
        } else {
            s->stop[source] = err.kind == ERROR_DAMAGE ? STOP_LOST : STOP_IO_ERROR;
            *(err.kind == ERROR_DAMAGE ? &s->scan->cause : &s->read_error) = err;
            if (s->stop[source] == STOP_LOST && s->ring->copy[0]->salvaging)
                s->scan->erase_to = max_u64(s->scan->erase_to, lsn + size);
            break;
        }
    }
    return checker.decoder.last;
}

static size_t copies_stopped_by(const struct scanner *s, enum stop stop)
{
    size_t count = 0;
    for (size_t copy = 0; copy < s->ring->copies; copy++)
        count += s->stop[copy] == stop;
    return count;
}

/* An I/O error is no end of WAL, and no proof of damage: the next try may get past it. Only another
 * copy that is sound to its own end makes up for it. */
static bool end_is_known(const struct scanner *s, struct error *err)
{
    size_t unread = copies_stopped_by(s, STOP_IO_ERROR);
    if (unread == 0 || (unread < s->ring->copies && s->scan->last.end >= s->state.last.end))
        return true;
    *err = s->read_error;
    return with_context(err, "the ring's WAL cannot be followed past " LSN_FORMAT,
                        LSN_ARGS(s->scan->last.end));
}

/* Writes s->good to a copy. What follows in the last block may be this copy's alone, and stays.
 * But a disk repairs a bad sector only when all of it is written. So the rest may be the other
 * copy's if that has all the recorded WAL, and two tries have failed to read it, as in a scan. */
static bool patch(struct scanner *s, size_t copy, uint64_t offset, size_t size,
                  bool may_replace_rest, struct error *err)
{
    struct medium *medium = s->ring->copy[copy];
    struct medium *donor = ring_medium(s->ring, 1 - copy);
    uint64_t end = offset + size;
    size_t rest = medium->mapped ? 0 : align_up(end, medium->block_size) - end;
    for (int tries = 1; rest > 0 && !medium->ops->read(medium, end, s->good + size, rest, err);
         tries++) {
        if (!(may_replace_rest || medium->salvaging) || errno != EIO)
            return false;
        if (tries < 2)
            continue;
        memset(s->good + size, 0, rest);
        if (donor && !donor->ops->read(donor, end, s->good + size, rest, err) &&
            err->kind != ERROR_DAMAGE)
            return false;
        break;
    }
    return medium->ops->write(medium, offset, s->good, size + rest, err);
}

/* A repair that is cut short may be only in a cache, where the next scan would find no fault. */
static bool note_repair(struct scanner *s, struct error *err)
{
    struct ring_state state = s->state;
    state.repairing = true;
    return s->ring->recorded.repairing || ring_store_state(s->ring, state, err);
}

/* Makes a range that is valid in one source durable in all copies. */
static bool settle(struct scanner *s, size_t source, lsn_t from, lsn_t to, struct error *err)
{
    struct ring *ring = s->ring;
    if (ring->copies == 1)
        from = max_u64(from, s->state.last.end);
    for (lsn_t lsn = from; lsn < to; lsn = align_down(lsn, CHUNK_SIZE) + CHUNK_SIZE) {
        size_t size = min_u64(to - lsn, CHUNK_SIZE - lsn % CHUNK_SIZE);
        uint64_t offset = ring_offset(ring, lsn);
        size_t recorded = min_u64(size, max_u64(s->state.last.end, lsn) - lsn);
        if (!read_source(s, source, lsn, size, err))
            return false;
        for (size_t i = 0; i < ring->copies; i++) {
            struct medium *medium = ring->copy[i];
            bool differs = i != source && recorded > 0 &&
                           (!medium->ops->read(medium, offset, s->other, recorded, err) ||
                            memcmp(s->good, s->other, recorded) != 0);
            if (differs && !note_repair(s, err))
                return false;
            if ((differs || recorded < size || s->state.repairing) &&
                !patch(s, i, offset, size, i != source && to >= s->state.last.end, err))
                return false;
            s->scan->repaired += differs ? recorded : 0;
        }
    }
    return ring_barrier(ring, err);
}

/* Takes turns between the sources, so that each may bridge the others' damage. */
static bool scan_and_repair(struct scanner *s, struct error *err)
{
    struct ring *ring = s->ring;
    struct decoder_state decoder = s->state.base;
    size_t sources = ring->copies == 1 ? 1 : OVERLAY + 1;
    /* A medium may still hold a batch that was cut short. Whether it lands does not matter. */
    ring_barrier(ring, err);
    for (size_t source = 0, stuck = 0; stuck < sources; source = (source + 1) % sources) {
        struct last_record last = scan_source(s, source, decoder);
        stuck++;
        if (last.end > decoder.position) {
            if (!settle(s, source, decoder.position, last.end, err))
                return false;
            decoder = decoder_after_record(&ring->identity.owner.cluster, last);
            s->scan->last = last;
            stuck = 1;
        }
    }
    return end_is_known(s, err);
}

static bool scan_read_only(struct scanner *s, struct error *err)
{
    struct ring *ring = s->ring;
    for (size_t copy = 0; copy < ring->copies; copy++) {
        struct medium *medium = ring->copy[copy];
        medium_forget_cache(medium);
        struct last_record last = scan_source(s, copy, s->state.base);
        /* A killed daemon may have left WAL or the state in a cache. A reader cannot write them
         * again, but it can sync. */
        if (!medium->mapped && !file_sync(medium->fd, medium->path.text, err) && errno != EROFS &&
            errno != EINVAL)
            return false;
        if (last.end > s->scan->last.end) {
            s->scan->last = last;
            ring->best_copy = copy;
        }
    }
    struct ring_state now;
    if (!ring_load_state(ring->copy, ring->copies, &ring->identity, &now, err))
        return false;
    if (now.epoch != s->state.epoch || now.sequence < s->state.sequence ||
        now.limit > s->state.base.position + ring_capacity(ring))
        return fail_as(err, ERROR_MOVED, "ring \"%s\" changed while it was being read",
                       ring->copy[0]->path.text);
    return end_is_known(s, err);
}

static void find_damage(const struct scanner *s)
{
    const struct ring *ring = s->ring;
    struct ring_scan *scan = s->scan;
    bool below = scan->last.end < s->state.last.end;
    /* A disk records its end late, so acknowledged WAL may follow a sector beyond that. */
    scan->damaged =
        below || (!ring->mapped && ring->copy[0]->salvaging && copies_stopped_by(s, STOP_LOST) > 0);
    size_t lapped = copies_stopped_by(s, STOP_LAPPED);
    if (lapped > 0)
        scan->erase_to = s->state.base.position + ring_capacity(ring);
    /* Whatever was acknowledged when the state was read lies below its limit. */
    if (lapped == ring->copies && scan->last.end < s->state.limit) {
        scan->damaged = true;
        scan->lost_end = s->state.limit;
        fail(&scan->cause, "later WAL has overwritten it, as in a slow copy of a running store");
    }
    scan->cause.kind = ERROR_DAMAGE;
    error_add_context(
        &scan->cause, "ring \"%s\" is damaged after " LSN_FORMAT ", %s end " LSN_FORMAT,
        ring->copy[0]->path.text, LSN_ARGS(scan->last.end),
        below ? "below its durable" : "at or beyond its recorded", LSN_ARGS(s->state.last.end));
}

static struct ring_state scanned_state(struct ring *ring, const struct ring_scan *scan)
{
    struct ring_state state = ring_current_state(ring);
    if (scan->damaged)
        state.lost_end = max_u64(state.lost_end, max_u64(state.last.end, scan->lost_end));
    state.last = scan->last;
    lsn_t reach = max_u64(state.last.end, scan->erase_to);
    state.limit = max_u64(state.limit, align_up(reach, MEDIUM_BLOCK_MAX));
    return state;
}

bool ring_scan(struct ring *ring, struct ring_scan *scan, struct error *err)
{
    struct ring_state state = ring_current_state(ring);
    *scan = (struct ring_scan){.last = state.empty ? state.last : state.base.last};
    if (state.empty)
        return true;
    AUTO_FREE uint8_t *good = aligned_alloc(MEDIUM_BLOCK_MAX, CHUNK_SIZE + MEDIUM_BLOCK_MAX);
    AUTO_FREE uint8_t *other = aligned_alloc(MEDIUM_BLOCK_MAX, CHUNK_SIZE + MEDIUM_BLOCK_MAX);
    struct scanner scanner = {
        .ring = ring, .state = state, .scan = scan, .good = good, .other = other};
    /* Nothing may be appended until ring_recover has run. */
    ring_note(ring, RING_UNSOUND);
    if (!good || !other)
        return fail_memory(err);
    if (!(ring->writable ? scan_and_repair : scan_read_only)(&scanner, err))
        return false;

    find_damage(&scanner);
    if (!ring->writable) {
        state = scanned_state(ring, scan);
        ring_assume(ring, &state, RING_RECOVERED);
    }
    return true;
}

bool ring_recover(struct ring *ring, const struct ring_scan *scan, struct error *err)
{
    struct ring_state state = scanned_state(ring, scan);
    state.epoch += scan->damaged;
    state.repairing = false;
    /* The lost range is recorded before the bytes after the damage are erased. */
    if (!ring_store_state(ring, state, err))
        return false;
    ring_assume(ring, &state, RING_UNSOUND);
    if (!state.empty && !ring_erase(ring, ring->written, state.limit, err))
        return false;
    ring_note(ring, RING_RECOVERED);
    return true;
}

bool ring_verify(const struct path *path, const struct ring_owner *owner, struct error *err)
{
    AUTO_RING struct ring *ring = NULL;
    struct ring_scan scan;
    if (!ring_open(&(struct ring_paths){{*path}, 1}, owner, PERSIST_AUTO, RING_READ, &ring, err))
        return false;
    for (int tries = 1; !ring_scan(ring, &scan, err); tries++) {
        if (err->kind != ERROR_MOVED || tries == RING_READ_TRIES || !ring_refresh(ring, err))
            return false;
    }
    *err = scan.cause;
    return !scan.damaged;
}
