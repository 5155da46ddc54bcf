/* Fetches a run of segments. While one lane receives and checks a segment, the others sync theirs.
 * They then take turns, in the run's order, to link and install. */

#include "base/space.h"
#include "base/text.h"
#include "peers/internal.h"
#include "util/parallel.h"

#define LANES 3
/* A long run stops now and then, so that the peers are asked for news. */
#define ROUND_TIME_MAX (30 * NS_PER_S)

struct download {
    struct refill *refill;
    int64_t time;
};

static void download_close(struct download *download)
{
    refill_close(&download->refill);
}

static bool take_header(void *context, const Pmwal__Reply *reply, struct error *err)
{
    if (reply->kind_case != PMWAL__REPLY__KIND_FILE)
        return fail(err, "pmwal sent an unexpected reply");
    ((struct download *)context)->time = reply->file->time;
    return true;
}

static bool take_data(void *context, const void *data, size_t size, struct error *err)
{
    return refill_add(((struct download *)context)->refill, data, size, err);
}

static bool receive(struct round *round, struct client *client, struct wal_name theirs,
                    struct wal_name ours, uint64_t limit, struct download *download,
                    struct error *err)
{
    struct wal_name_text text = wal_name_format(theirs);
    Pmwal__FileName request = PMWAL__FILE_NAME__INIT;
    request.name = text.text;
    request.length = limit;
    request.flushed_only = true;
    struct exchange exchange = {.on_reply = take_header, .on_data = take_data, .context = download};
    return refill_open(round->store, ours, limit, &download->refill, err) &&
           client_call(client, REQUEST(GET, get, &request), &exchange, err);
}

static bool finish(struct download *download, struct refill **fetched, struct error *err)
{
    if (!refill_finish(download->refill, download->time, err))
        return false;
    *fetched = TAKE(download->refill);
    return true;
}

bool fetch_refill(struct round *round, struct client *client, struct wal_name theirs,
                  struct wal_name ours, uint64_t limit, struct refill **fetched, struct error *err)
{
    CLEANUP(download_close) struct download download = {0};
    return receive(round, client, theirs, ours, limit, &download, err) &&
           finish(&download, fetched, err);
}

void fetch_count(struct round *round, const struct refill *refill)
{
    struct healer *healer = round->healer;
    const struct catalog_entry *entry = refill_entry(refill);
    healer->job.env->file_archived(healer->job.env->context);
    HOLD(&healer->healing.mutex);
    struct healing_facts *facts = &healer->healing.facts;
    facts->fetched_files++;
    facts->fetched_bytes += entry->length;
    facts->remaining_bytes -= min_u64(facts->remaining_bytes, round->cluster.segment_size);
}

bool fetch_has_room(const struct round *round, uint64_t reserve, struct error *err)
{
    struct disk_space space = disk_space_of(round->settings.archive_dir);
    if (space.capacity == 0 || space.available >= reserve + round->cluster.segment_size)
        return true;
    return fail(err, "that would leave less than %s free on this daemon's archive",
                format_size(reserve).text);
}

struct pipeline {
    struct round *round;
    const struct peer *peer;
    const struct fetch_order *run;
    size_t count;

    /* For the peer's connection. With one each, the lanes would fall into step, and the network
     * and the disk would take turns to stand idle. */
    pthread_mutex_t receiving;

    pthread_mutex_t mutex;
    pthread_cond_t turned;
    size_t taken; /* so many segments have a lane */
    size_t turn;  /* the one that is to be installed next */

    /* These belong to the lane whose turn it is. */
    ARRAY_OF(struct refill *) waiting; /* each has part of a record that is not checked yet */
    atomic_size_t installed;
    bool ended;
    bool failed;
    struct error failure;
};

static lsn_t start_of(const struct pipeline *pipeline, size_t index)
{
    const struct fetch_order *run = pipeline->run;
    size_t place = run->order == RUN_BACKWARD ? pipeline->count - 1 - index : index;
    return run->from + place * pipeline->round->cluster.segment_size;
}

static struct wal_name name_of(const struct pipeline *pipeline, size_t index)
{
    const struct cluster_identity *cluster = &pipeline->round->cluster;
    lsn_t start = start_of(pipeline, index);
    uint32_t timeline = wal_history_file_timeline(pipeline->run->history, cluster, start);
    return wal_name_at(cluster, timeline, start, WAL_SEGMENT);
}

static bool receive_segment(struct pipeline *pipeline, size_t index, struct download *download,
                            struct error *err)
{
    struct round *round = pipeline->round;
    lsn_t start = start_of(pipeline, index);
    return fetch_has_room(round, pipeline->run->reserve, err) &&
           receive(round, &pipeline->peer->member->client,
                   remote_wal_name(&pipeline->peer->wal, start), name_of(pipeline, index),
                   min_u64(round->cluster.segment_size, pipeline->run->to - start), download, err);
}

static void drop_waiting(struct pipeline *pipeline)
{
    while (pipeline->waiting.count > 0)
        refill_close(&pipeline->waiting.items[--pipeline->waiting.count]);
}

static bool install_waiting(struct pipeline *pipeline, struct error *err)
{
    const struct fetch_order *run = pipeline->run;
    FOR_EACH (refill, &pipeline->waiting) {
        if (!(run->order == RUN_BACKWARD ? refill_prepend : refill_install)(*refill, run->history,
                                                                            err))
            return false;
        pipeline->installed++;
        fetch_count(pipeline->round, *refill);
    }
    drop_waiting(pipeline);
    return true;
}

static bool check_links(struct pipeline *pipeline, bool last, struct refill *refill,
                        struct error *err)
{
    const struct wal_history *history = pipeline->run->history;
    struct refill **waiting = pipeline->waiting.items;
    size_t count = pipeline->waiting.count;
    if (pipeline->run->order != RUN_BACKWARD)
        return refill_check_start(refill, count > 0 ? waiting[count - 1] : NULL, history, err);
    /* The last one may close a gap, so it must also go on from what is stored before it. */
    return (!last || refill_check_start(refill, NULL, history, err)) &&
           refill_check_end(refill, waiting, count, history, err);
}

static bool is_wanted(const struct pipeline *pipeline, const struct refill *refill)
{
    uint64_t bytes = refill_entry(refill)->stored_size;
    FOR_EACH (waiting, &pipeline->waiting)
        bytes += refill_entry(*waiting)->stored_size;
    return !pipeline->run->wants ||
           pipeline->run->wants(pipeline->round, refill_entry(refill), bytes);
}

/* A segment waits until the record that it shares with the next one has been checked. */
static bool take_turn(struct pipeline *pipeline, size_t index, struct refill **refill,
                      struct error *err)
{
    bool last = index + 1 == pipeline->count;
    if (!check_links(pipeline, last, *refill, err) ||
        (!refill_is_inside_record(*refill) && !install_waiting(pipeline, err)))
        return false;
    pipeline->ended = !is_wanted(pipeline, *refill);
    if (pipeline->ended)
        return true;
    /* NOLINTNEXTLINE(bugprone-sizeof-expression): the items are pointers */
    if (!array_add(&pipeline->waiting, *refill, err))
        return false;
    *refill = NULL;
    return !last || pipeline->run->order == RUN_FORWARD_BUT_LAST || install_waiting(pipeline, err);
}

static bool take_segment(struct pipeline *pipeline, size_t *index)
{
    HOLD(&pipeline->mutex);
    *index = pipeline->taken;
    pipeline->taken += *index < pipeline->count;
    return *index < pipeline->count;
}

static void take_no_more(struct pipeline *pipeline)
{
    HOLD(&pipeline->mutex);
    pipeline->taken = pipeline->count;
}

static void await_turn(struct pipeline *pipeline, size_t index)
{
    HOLD(&pipeline->mutex);
    while (pipeline->turn != index)
        pthread_cond_wait(&pipeline->turned, &pipeline->mutex);
}

static void pass_turn(struct pipeline *pipeline)
{
    HOLD(&pipeline->mutex);
    pipeline->turn++;
    pthread_cond_broadcast(&pipeline->turned);
}

/* False if no segment is left. After a failure none is, so only one lane waits for a hung peer. */
static bool receive_next(struct pipeline *pipeline, size_t *index, struct download *download,
                         struct error *err)
{
    HOLD(&pipeline->receiving);
    if (!take_segment(pipeline, index))
        return false;
    if (!receive_segment(pipeline, *index, download, err)) {
        download_close(download);
        take_no_more(pipeline);
    }
    return true;
}

/* A failure counts only in its turn, so that the segments before it are not wasted. */
static bool run_lane(void *context, size_t lane, struct error *err)
{
    struct pipeline *pipeline = context;
    (void)lane;
    for (;; pass_turn(pipeline)) {
        CLEANUP(download_close) struct download download = {0};
        AUTO_REFILL struct refill *refill = NULL;
        size_t index;
        if (!receive_next(pipeline, &index, &download, err))
            return true;
        bool fetched = download.refill && finish(&download, &refill, err);
        await_turn(pipeline, index);
        if (pipeline->ended)
            continue;
        if (!fetched || !take_turn(pipeline, index, &refill, err)) {
            error_add_context(err, "at \"%s\"", wal_name_format(name_of(pipeline, index)).text);
            pipeline->failure = *err;
            pipeline->ended = pipeline->failed = true;
        }
        if (pipeline->ended)
            take_no_more(pipeline);
    }
}

static bool watch(void *context, uint64_t done, uint64_t total, struct error *err)
{
    struct pipeline *pipeline = context;
    struct round *round = pipeline->round;
    (void)done, (void)total;
    round->interrupted |= pipeline->installed > 0 && monotonic_ns() - round->began > ROUND_TIME_MAX;
    if (!round_may_continue(round, err))
        take_no_more(pipeline);
    return true;
}

void fetch_show(struct round *round, const char *text, uint64_t bytes)
{
    struct healing *healing = &round->healer->healing;
    HOLD(&healing->mutex);
    snprintf(healing->facts.fetching, sizeof(healing->facts.fetching), "%.255s", text);
    healing->facts.remaining_bytes = bytes;
}

bool fetch_run(struct round *round, struct peer *peer, const struct fetch_order *run,
               struct error *err)
{
    uint64_t size = round->cluster.segment_size;
    struct pipeline pipeline = {.round = round,
                                .peer = peer,
                                .run = run,
                                .count = (run->to - run->from + size - 1) / size,
                                .receiving = PTHREAD_MUTEX_INITIALIZER,
                                .mutex = PTHREAD_MUTEX_INITIALIZER,
                                .turned = PTHREAD_COND_INITIALIZER};
    /* With room for the segments under way alone, it would fetch them again in every round. */
    if (!fetch_has_room(round, run->reserve + min_u64(pipeline.count - 1, LANES + 1) * size, err))
        return false;
    struct path what =
        path_format("%s, " LSN_FORMAT " to " LSN_FORMAT ", from peer %s", run->purpose,
                    LSN_ARGS(run->from), LSN_ARGS(run->to), peer->member->label.text);
    log_message(LEVEL_INFO, "fetching %s", what.text);
    fetch_show(round, what.text, run->to - run->from);
    int64_t began = monotonic_ns();
    bool ran = parallel_each(min_u64(LANES, pipeline.count), run_lane, &pipeline,
                             &(struct progress){watch, &pipeline}, err);
    drop_waiting(&pipeline);
    free(pipeline.waiting.items);
    fetch_show(round, "", 0);
    if (pipeline.installed > 0) {
        round->hurry = true;
        log_message(LEVEL_INFO, "fetched %zu segment%s from peer %s in %s",
                    (size_t)pipeline.installed, plural(pipeline.installed),
                    peer->member->label.text, format_duration(monotonic_ns() - began).text);
    }
    /* One of them may have replaced a file that the rescan had rejected. */
    if (pipeline.installed > 0 &&
        problem_get(round->healer->daemon->problems, TOPIC_RESCAN, &(struct error){0}))
        rescan_request(round->healer->rescan);
    if (pipeline.failed)
        *err = pipeline.failure;
    return ran && !pipeline.failed;
}
