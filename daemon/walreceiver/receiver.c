/* The receiver's thread: connect, join, stream, and after a setback wait and start over. */
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "walreceiver/internal.h"

#define RETRY_MIN (25 * NS_PER_MS)
#define RETRY_MAX NS_PER_S
/* What only an operator can mend is tried less often, to spare the server's log. */
#define RETRY_MAX_REFUSED (5 * NS_PER_S)

const char *const receiver_state_names[] = {"connecting", "streaming", "stalled", "refused",
                                            "gap",        "fenced",    "retired"};

void receiver_enter_streaming(struct receiver *receiver, const struct stream_start *start)
{
    uint32_t newest = wal_history_last(&start->server.history)->timeline;
    log_message(LEVEL_INFO, "streaming timeline %u from %s, and durable up to " LSN_FORMAT,
                start->timeline, receiver->conn.server,
                LSN_ARGS(store_last_record(receiver->env.store).end));
    if (start->unchecked)
        log_message(LEVEL_WARNING, "the last stored WAL could not be compared with the server's; "
                                   "a weaker check applies, that the next record links to it");
    problem_clear(receiver->env.problems, TOPIC_STREAM);
    receiver->met_gap = false;
    HOLD(&receiver->mutex);
    receiver->status.state = RECEIVER_STREAMING;
    receiver->status.live_timeline = receiver->conn.standby ? 0 : newest;
    memcpy(receiver->status.server, receiver->conn.server, sizeof(receiver->status.server));
}

bool receiver_ring_is_full(struct setback *setback)
{
    fail(&setback->err, "the ring is full, so commits are waiting");
    error_set_hint(&setback->err, "pmwal goes on by itself once it can archive again.");
    return set_back(setback, RECEIVER_STALLED);
}

static void leave_streaming(struct receiver *receiver, enum receiver_state state)
{
    HOLD(&receiver->mutex);
    receiver->status.state = state;
    receiver->status.live_timeline = receiver->status.met_timeline = 0;
    receiver->status.server[0] = '\0';
}

static bool is_interrupted(struct receiver *receiver)
{
    HOLD(&receiver->mutex);
    return receiver->pausing || receiver->stopping;
}

bool receiver_attend(struct receiver *receiver, struct feedback *feedback)
{
    eventfd_t ignored;
    {
        HOLD(&receiver->mutex);
        receiver->attention = false;
        eventfd_read(receiver->wake_fd, &ignored);
        *feedback = receiver->feedback;
    }
    live_settings_get(receiver->env.settings, &receiver->settings);
    return !is_interrupted(receiver);
}

/* Parks for as long as someone else is the ring's writer. False once it is time to stop. */
static bool take_turn(struct receiver *receiver)
{
    eventfd_t ignored;
    HOLD(&receiver->mutex);
    while (receiver->pausing) {
        receiver->paused = true;
        pthread_cond_broadcast(&receiver->changed);
        pthread_cond_wait(&receiver->changed, &receiver->mutex);
    }
    receiver->paused = receiver->stopping;
    eventfd_read(receiver->interrupt_fd, &ignored);
    eventfd_read(receiver->wake_fd, &ignored);
    return !receiver->stopping;
}

/* Staying connected without acknowledging would block the primary's shutdown, and another
 * receiver's turn. So whatever keeps the store from taking WAL is settled first. */
static bool is_fit(struct receiver *receiver, struct setback *setback)
{
    struct store *store = receiver->env.store;
    struct store_status status;
    if (!store_status(store, &status, &setback->err))
        return set_back(setback, RECEIVER_STALLED);
    if (status.control.retired) {
        fail(&setback->err, "the store is retired, and takes no more WAL");
        error_set_hint(&setback->err, "It still serves restores. Give new WAL a new archive_dir.");
        return set_back(setback, RECEIVER_RETIRED);
    }
    if (status.ring_paths.count == 0)
        return true;
    if (!store_attach(store, &status.control.owner.cluster, &setback->err))
        return set_back(setback, RECEIVER_STALLED);
    receiver->env.wake_drainer(receiver->env.context);
    return ring_is_empty(status.ring.phase) || store_ring_room(receiver->env.store) > 0 ||
           receiver_ring_is_full(setback);
}

static bool report_gap(struct receiver *receiver, struct setback *setback)
{
    error_add_context(&setback->err, "gap in the WAL: pmwal needs it from " LSN_FORMAT,
                      LSN_ARGS(store_insert_position(receiver->env.store)));
    error_set_hint(&setback->err, "Give the missing segments to \"pmwal archive-push\", or accept "
                                  "the loss with \"pmwal skip-gap\" and take a new base backup.");
    receiver->met_gap = true;
    return set_back(setback, RECEIVER_GAP);
}

static bool pass_missing_wal(struct receiver *receiver, const struct stream_start *start,
                             bool *moved, struct error *err)
{
    struct store *store = receiver->env.store;
    return store_skip_archived(store, &start->server.history, moved, err) &&
           (*moved || (detour_to_fork(receiver, start, err) &&
                       store_skip_archived(store, &start->server.history, moved, err)));
}

static bool has_reached_goal(const struct receiver *receiver)
{
    return ring_takes_wal(store_ring_phase(receiver->env.store)) &&
           store_last_record(receiver->env.store).end >= receiver_goal(receiver);
}

/* Streams one timeline. True if the connection is fit for the next. */
static bool follow_once(struct receiver *receiver, struct setback *setback)
{
    struct stream_start start = {0};
    bool moved = false;
    bool ended_well = join_server(receiver, &start, setback) &&
                      take_backlog(receiver, &start, setback) &&
                      stream_run(receiver, &start, setback);
    if (!ended_well && start.timeline != 0 &&
        connection_failed_with(&receiver->conn, SQLSTATE_WAL_REMOVED)) {
        struct error err;
        if (!pass_missing_wal(receiver, &start, &moved, &err))
            *setback = (struct setback){RECEIVER_STALLED, err};
        else if (!moved)
            report_gap(receiver, setback);
        else
            log_message(LEVEL_INFO, "pushed segments fill in up to " LSN_FORMAT,
                        LSN_ARGS(store_insert_position(receiver->env.store)));
    }
    feed_close(&start.feed);
    survey_free(&start.server);
    return ended_well || moved;
}

static void follow(struct receiver *receiver, struct setback *setback)
{
    struct error unrecorded;
    *setback = (struct setback){.state = RECEIVER_CONNECTING};
    live_settings_get(receiver->env.settings, &receiver->settings);
    if (!is_fit(receiver, setback) || has_reached_goal(receiver) ||
        !connection_open(&receiver->conn, &receiver->settings, &receiver->options.overrides, NULL,
                         &setback->err))
        return;
    COUNT(receiver->status.connections, 1);
    while (follow_once(receiver, setback) && !has_reached_goal(receiver) &&
           connection_find_role(&receiver->conn, &setback->err))
        PUBLISH(receiver->status.heartbeat, 0);
    PUBLISH(receiver->status.heartbeat, 0);
    connection_close(&receiver->conn);
    receiver->conn.first_host++;
    if (!store_record_end(receiver->env.store, &unrecorded))
        log_report(LEVEL_ERROR, &unrecorded);
}

static int archive_finished_segments(struct receiver *receiver)
{
    struct error err;
    if (!store_drain_all(receiver->env.store, &err)) {
        log_report(LEVEL_ERROR, &err);
        return EXIT_FAILURE;
    }
    log_message(LEVEL_INFO, "reached " LSN_FORMAT, LSN_ARGS(receiver->options.end_position));
    return EXIT_SUCCESS;
}

/* Damage outranks whatever keeps it from being repaired. */
static void mention_lost_range(struct receiver *receiver, struct setback *setback)
{
    struct store_status status;
    struct error ignored;
    struct ring_view view =
        store_status(receiver->env.store, &status, &ignored) ? status.ring : (struct ring_view){0};
    if (view.lost_end != 0)
        error_add_context(&setback->err,
                          "acknowledged WAL from " LSN_FORMAT " to " LSN_FORMAT
                          " is damaged, and could not be fetched again",
                          LSN_ARGS(view.end), LSN_ARGS(view.lost_end));
}

static void *run(void *argument)
{
    struct receiver *receiver = argument;
    struct setback setback;
    bool finished = false;
    pthread_setname_np(pthread_self(), "pmwal ack");
    for (int64_t delay = RETRY_MIN; take_turn(receiver);) {
        struct pollfd fds[] = {{receiver->interrupt_fd, POLLIN, 0}, {receiver->wake_fd, POLLIN, 0}};
        if (finished) {
            poll(fds, 1, -1);
            continue;
        }
        follow(receiver, &setback);
        bool streamed = receiver->status.state == RECEIVER_STREAMING;
        if (has_reached_goal(receiver)) {
            finished = true;
            receiver->env.exit(receiver->env.context, archive_finished_segments(receiver));
            continue;
        }
        if (is_interrupted(receiver)) {
            leave_streaming(receiver, streamed ? RECEIVER_CONNECTING : receiver->status.state);
            delay = RETRY_MIN;
            continue;
        }
        COUNT(receiver->status.errors, 1);
        mention_lost_range(receiver, &setback);
        problem_set(receiver->env.problems, TOPIC_STREAM, &setback.err);
        leave_streaming(receiver, setback.state);
        if (receiver->options.no_loop) {
            finished = true;
            receiver->env.exit(receiver->env.context, EXIT_FAILURE);
            continue;
        }
        bool passing = setback.state == RECEIVER_CONNECTING || setback.state == RECEIVER_STALLED ||
                       setback.state == RECEIVER_FENCED;
        delay = streamed ? RETRY_MIN
                         : (int64_t)min_u64(2 * delay, passing ? RETRY_MAX : RETRY_MAX_REFUSED);
        poll(fds, 2, (int)(delay / NS_PER_MS));
    }
    return NULL;
}

static void destroy(struct receiver **receiver)
{
    if (!*receiver)
        return;
    cleanup_close(&(*receiver)->interrupt_fd);
    cleanup_close(&(*receiver)->wake_fd);
    free(TAKE(*receiver));
}

bool receiver_start(const struct receiver_env *env, const struct receiver_options *options,
                    struct receiver **started, struct error *err)
{
    CLEANUP(destroy) struct receiver *receiver = malloc(sizeof(*receiver));
    if (!receiver)
        return fail_memory(err);
    *receiver = (struct receiver){
        .env = *env,
        .options = *options,
        .interrupt_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .turn = PTHREAD_MUTEX_INITIALIZER,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    receiver->conn.interrupt_fd = receiver->interrupt_fd;
    if (receiver->interrupt_fd < 0 || receiver->wake_fd < 0)
        return fail_errno(err, "could not start the receiver");
    /* Set first: the thread's own calls into the daemon may look at it. */
    *started = receiver;
    if ((errno = pthread_create(&receiver->thread, NULL, run, receiver)) != 0) {
        *started = NULL;
        return fail_errno(err, "could not start the receiver");
    }
    receiver = NULL;
    return true;
}

/* The caller holds the mutex. */
static void signal_thread(struct receiver *receiver, int fd)
{
    receiver->attention = true;
    eventfd_write(fd, 1);
}

void receiver_stop(struct receiver **receiver)
{
    {
        HOLD(&(*receiver)->mutex);
        (*receiver)->stopping = true;
        signal_thread(*receiver, (*receiver)->interrupt_fd);
    }
    pthread_join((*receiver)->thread, NULL);
    destroy(receiver);
}

void receiver_wake(struct receiver *receiver)
{
    HOLD(&receiver->mutex);
    signal_thread(receiver, receiver->wake_fd);
}

void receiver_set_feedback(struct receiver *receiver, struct feedback feedback)
{
    HOLD(&receiver->mutex);
    if (memcmp(&receiver->feedback, &feedback, sizeof(feedback)) == 0)
        return;
    receiver->feedback = feedback;
    signal_thread(receiver, receiver->wake_fd);
}

void receiver_pause(struct receiver *receiver)
{
    pthread_mutex_lock(&receiver->turn);
    HOLD(&receiver->mutex);
    receiver->pausing = true;
    signal_thread(receiver, receiver->interrupt_fd);
    while (!receiver->paused)
        pthread_cond_wait(&receiver->changed, &receiver->mutex);
}

void receiver_resume(struct receiver *receiver)
{
    {
        HOLD(&receiver->mutex);
        receiver->pausing = false;
        pthread_cond_broadcast(&receiver->changed);
    }
    pthread_mutex_unlock(&receiver->turn);
}

#define LOAD(field) (status->field = __atomic_load_n(&from->field, __ATOMIC_RELAXED))

void receiver_status(struct receiver *receiver, struct receiver_status *status)
{
    const struct receiver_status *from = &receiver->status;
    LOAD(acked_lsn);
    LOAD(received_lsn);
    LOAD(primary_lsn);
    LOAD(received_bytes);
    LOAD(acks);
    LOAD(connections);
    LOAD(errors);
    LOAD(heartbeat);
    LOAD(persist.total_ns);
    LOAD(ack.total_ns);
    for (size_t i = 0; i < LATENCY_BUCKETS; i++) {
        LOAD(persist.buckets[i]);
        LOAD(ack.buckets[i]);
    }
    HOLD(&receiver->mutex);
    status->state = from->state;
    status->live_timeline = from->live_timeline;
    status->met_timeline = from->met_timeline;
    memcpy(status->server, from->server, sizeof(status->server));
}
