#include "cli/restore/feeder.h"

#include <fcntl.h>
#include <sys/stat.h>

#define AHEAD (64 * MIB)
#define AHEAD_SEGMENTS_MIN 2

static struct path queued(const struct restore *restore, lsn_t lsn)
{
    return path_format("%s/%016" PRIX64, restore->work.text, segment_start(&restore->cluster, lsn));
}

static lsn_t first_segment(const struct restore *restore)
{
    return segment_start(&restore->cluster, restore->backup->facts->start_lsn);
}

static bool put_byte(const char *path, uint64_t offset, uint8_t byte, struct error *err)
{
    AUTO_CLOSE int fd = file_open(path, O_WRONLY, err);
    return fd >= 0 && file_write(fd, path, offset, &byte, 1, err);
}

static bool redirect_tablespace(struct feeder *feeder, const struct decoded_record *record,
                                struct error *err)
{
    struct restore *restore = feeder->restore;
    struct wal_edit edits[TABLESPACE_EDITS];
    if (!tablespace_place(restore, record->id, record->text, err))
        return false;
    const char *location = tablespace_find(restore, record->id)->location.text;
    if (strcmp(location, record->text) == 0)
        return true;
    record_walk_empty_location(&feeder->walk, record, edits);
    for (const struct wal_edit *edit = edits; edit < edits + COUNT_OF(edits); edit++)
        if (!array_add(&feeder->edits, *edit, err) ||
            !put_byte(queued(restore, edit->lsn).text, edit->lsn % restore->cluster.segment_size,
                      edit->after, err))
            return false;
    /* The backup has the link if it began before the record. The server may be using that. */
    return !path_is_missing(path_format("%s/pg_tblspc/%u", restore->data.text, record->id).text) ||
           tablespace_link(restore->data.text, record->id, location, err);
}

static bool look_at(void *context, const struct decoded_record *record, struct error *err)
{
    struct feeder *feeder = context;
    if (record->kind == RECORD_COMMIT)
        feeder->last_commit = (struct last_commit){record->id, record->time};
    return record->kind != RECORD_CREATE_TABLESPACE || !*record->text ||
           record->start < feeder->restore->backup->facts->start_lsn ||
           redirect_tablespace(feeder, record, err);
}

static bool fetch(struct feeder *feeder, lsn_t start, struct error *err)
{
    const struct restore *restore = feeder->restore;
    struct path path = queued(restore, start);
    struct stat data;
    AUTO_CLOSE int fd = file_open(path.text, O_RDWR | O_CREAT | O_EXCL, err);
    if (fd >= 0 && stat(restore->data.text, &data) == 0)
        fchmod(fd, S_IRUSR | S_IWUSR | (data.st_mode & S_IRGRP));
    return fd >= 0 && wal_walk_segment(restore, &restore->timeline->history, start, restore->end,
                                       fd, &feeder->walk, err);
}

static bool wait_for_turn(struct feeder *feeder, lsn_t start)
{
    uint64_t segment = feeder->restore->cluster.segment_size;
    for (;;) {
        {
            HOLD(&feeder->mutex);
            if (start <= feeder->wanted + max_u64(AHEAD, AHEAD_SEGMENTS_MIN * segment))
                return !worker_is_stopping(&feeder->worker);
        }
        if (!worker_wait(&feeder->worker, WORKER_FOREVER))
            return false;
    }
}

static void announce(struct feeder *feeder, lsn_t ready, const struct error *failure)
{
    HOLD(&feeder->mutex);
    feeder->ready = ready;
    feeder->failed = failure != NULL;
    if (failure)
        feeder->failure = *failure;
    pthread_cond_broadcast(&feeder->changed);
}

static void set_cancel(struct restore *restore, int fd)
{
    FOR_EACH_MEMBER (member, &restore->agreement.group)
        member->client.cancel_fd = fd;
}

/* A record that must be edited may begin in the segment before, so a segment is ready only once the
 * next has been fetched. */
static void *feed(void *context)
{
    struct feeder *feeder = context;
    struct restore *restore = feeder->restore;
    uint64_t segment = restore->cluster.segment_size;
    struct error err;
    set_cancel(restore, feeder->worker.stop_fd);
    for (lsn_t start = first_segment(restore); start < restore->end && wait_for_turn(feeder, start);
         start += segment) {
        if (!fetch(feeder, start, &err)) {
            announce(feeder, 0, &err);
            break;
        }
        announce(feeder, start + segment >= restore->end ? restore->end : start, NULL);
    }
    set_cancel(restore, -1);
    return NULL;
}

bool feeder_start(struct restore *restore, struct feeder *feeder, struct error *err)
{
    *feeder = (struct feeder){.restore = restore,
                              .walk = {.visit = look_at, .context = feeder},
                              .mutex = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER,
                              .wanted = first_segment(restore)};
    feeder->started = worker_start(&feeder->worker, "feeder", feed, feeder, err);
    return feeder->started;
}

bool feeder_take(struct feeder *feeder, lsn_t start, const char *path, struct error *err)
{
    const struct restore *restore = feeder->restore;
    struct path from = queued(restore, start);
    if (start < first_segment(restore) || start >= restore->end)
        return fail_as(err, ERROR_ABSENT, "the segment is not in the plan");
    HOLD(&feeder->mutex);
    feeder->wanted = max_u64(feeder->wanted, start);
    worker_wake(&feeder->worker);
    while (feeder->ready <= start && !feeder->failed)
        pthread_cond_wait(&feeder->changed, &feeder->mutex);
    if (feeder->failed) {
        *err = feeder->failure;
        err->kind = err->kind == ERROR_ABSENT ? ERROR_GAP : err->kind;
        return false;
    }
    if (rename(from.text, path) == 0)
        return true;
    return errno == ENOENT ? fail_as(err, ERROR_ABSENT, "the segment was taken before")
                           : fail_errno(err, "could not rename \"%s\" to \"%s\"", from.text, path);
}

static void stop(struct feeder *feeder)
{
    if (feeder->started)
        worker_stop(&feeder->worker);
    feeder->started = false;
}

bool feeder_finish(struct feeder *feeder, struct error *err)
{
    stop(feeder);
    return feeder->ready == feeder->restore->end ||
           fail(err, "replay ended short, before the segment at " LSN_FORMAT,
                LSN_ARGS(feeder->wanted + feeder->restore->cluster.segment_size));
}

bool feeder_undo_edits(const struct feeder *feeder, const char *path, lsn_t start, lsn_t end,
                       struct error *err)
{
    FOR_EACH (edit, &feeder->edits)
        if (edit->lsn >= start && edit->lsn < end &&
            !put_byte(path, edit->lsn - start, edit->before, err))
            return false;
    return true;
}

void feeder_free(struct feeder *feeder)
{
    stop(feeder);
    record_walk_free(&feeder->walk);
    free(feeder->edits.items);
}
