/* The ack thread, which does what lib/receiver asks for, and how other threads reach it.
 * For a commit it allocates nothing, takes no lock and logs nothing. */
#include <sys/eventfd.h>

#include "base/log.h"
#include "config/redirect.h"
#include "util/thread.h"
#include "walreceiver/internal.h"
#include "walreceiver/slot.h"

struct feedback receiver_take_news(struct receiver *receiver)
{
    const struct settings *settings = &receiver->settings;
    struct feedback feedback;
    eventfd_t ignored;
    {
        HOLD(&receiver->mutex);
        receiver->has_news = false;
        eventfd_read(receiver->news_fd, &ignored);
        feedback = receiver->feedback;
    }
    live_settings_get(receiver->env.settings, &receiver->settings);
    receiver->facts.settings.status_interval = settings->status_interval;
    receiver->facts.settings.stall_timeout = settings->stall_timeout;
    receiver->facts.settings.primary_timeout = settings->primary_timeout;
    receiver->poller.setting = settings->busy_poll;
    return feedback;
}

static enum event sleep_until(struct receiver *receiver, int64_t until)
{
    struct pollfd fds[] = {{receiver->interrupt_fd, POLLIN, 0}, {receiver->news_fd, POLLIN, 0}};
    int ready = connection_poll(&receiver->conn, fds, COUNT_OF(fds), until - receiver->facts.now);
    receiver_take_news(receiver);
    return ready > 0 ? EVENT_WAKE : EVENT_DONE;
}

static void answer(struct receiver *receiver, bool succeeded)
{
    HOLD(&receiver->mutex);
    struct receiver_command *command = TAKE(receiver->command);
    if (command->event == EVENT_FOLLOW) {
        receiver->named_host = command->host + 1;
        receiver->named_host_is_barred = false;
    }
    command->succeeded = succeeded;
    command->fence = receiver->facts.fence;
    command->gap = receiver->fsm.gap;
    *command->err = receiver->fsm.err;
    pthread_cond_broadcast(&receiver->answered);
}

static int drain_ring(struct receiver *receiver)
{
    struct error err;
    if (!store_drain_all(receiver->env.store, &err)) {
        log_report(LEVEL_ERROR, &err);
        return EXIT_FAILURE;
    }
    log_message(LEVEL_INFO, "reached " LSN_FORMAT, LSN_ARGS(receiver->options.end_position));
    return EXIT_SUCCESS;
}

static enum event dispatch(struct receiver *receiver, const struct action *action)
{
    switch (action->type) {
    case ACTION_PUBLISH:
    case ACTION_ANNOUNCE:
    case ACTION_REPORT:
        return EVENT_DONE;
    case ACTION_SLEEP:
        return sleep_until(receiver, action->until);
    case ACTION_ANSWER:
        answer(receiver, action->success);
        return EVENT_DONE;
    case ACTION_EXIT:
        receiver->env.exit(receiver->env.context,
                           action->success ? drain_ring(receiver) : EXIT_FAILURE);
        return EVENT_DONE;
    case ACTION_DISCONNECT:
        server_disconnect(receiver);
        break;
    default:
        if (!action_is_on_store(action->type))
            return perform_on_server(receiver, action);
    }
    return perform_on_store(receiver->env.store, &receiver->backlog, action, &receiver->facts);
}

static enum event perform(struct receiver *receiver, const struct action *action)
{
    enum action_type type = action->type;
    COUNT(receiver->heartbeat.beats, 1);
    announce_intent(receiver, action);
    enum event event = dispatch(receiver, action);
    /* These come between a commit's other steps, and nothing depends on how long they take. */
    if (type != ACTION_RECEIVE && type != ACTION_APPEND && type != ACTION_PUBLISH)
        receiver->facts.now = monotonic_ns();
    announce_outcome(receiver, action, event);
    return event;
}

/* After an interrupted wait, the command takes the place of the event. False if there is none,
 * and it is time to stop. */
static bool take_command(struct receiver *receiver, enum event *event)
{
    eventfd_t ignored;
    HOLD(&receiver->mutex);
    if (!receiver->command)
        return false;
    *event = receiver->command->event;
    receiver->facts.fence = receiver->command->fence;
    receiver->interrupted = receiver->stopping;
    if (!receiver->stopping)
        eventfd_read(receiver->interrupt_fd, &ignored);
    return true;
}

static void *run(void *argument)
{
    struct receiver *receiver = argument;
    pthread_setname_np(pthread_self(), "pmwal ack");
    thread_progress = &receiver->heartbeat.beats;
    for (enum event event = EVENT_DONE;;) {
        enum fsm_state before = receiver->fsm.state;
        const struct action *action = receiver_step(&receiver->fsm, event, &receiver->facts);
        if (receiver->fsm.state == STATE_STREAM && before != STATE_STREAM)
            poller_open(&receiver->poller);
        event = perform(receiver, action);
        if ((event == EVENT_WAKE || event == EVENT_SERVER_FAILED) && receiver->interrupted &&
            receiver->fsm.command == EVENT_DONE && !take_command(receiver, &event))
            break;
    }
    perform(receiver, &(struct action){.type = ACTION_DISCONNECT});
    poller_close(&receiver->poller);
    facts_free(&receiver->facts);
    return NULL;
}

static void destroy(struct receiver **receiver)
{
    if (!*receiver)
        return;
    cleanup_close(&(*receiver)->interrupt_fd);
    cleanup_close(&(*receiver)->news_fd);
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
        .news_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .facts.settings = {.end_position =
                               options->end_position ? options->end_position : UINT64_MAX,
                           .no_loop = options->no_loop},
        .named_host = redirect_is_active(env->settings, &(struct error){0}) ? 1 : 0,
        .poller = POLLER_INIT,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .answered = PTHREAD_COND_INITIALIZER,
    };
    receiver->conn.interrupt_fd = receiver->interrupt_fd;
    receiver->conn.heartbeat = &receiver->heartbeat;
    if (receiver->interrupt_fd < 0 || receiver->news_fd < 0)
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
static void signal_thread(atomic_bool *flag, int fd)
{
    *flag = true;
    eventfd_write(fd, 1);
}

void receiver_stop(struct receiver **receiver)
{
    {
        HOLD(&(*receiver)->mutex);
        (*receiver)->stopping = true;
        signal_thread(&(*receiver)->interrupted, (*receiver)->interrupt_fd);
    }
    pthread_join((*receiver)->thread, NULL);
    destroy(receiver);
}

void receiver_wake(struct receiver *receiver)
{
    HOLD(&receiver->mutex);
    signal_thread(&receiver->has_news, receiver->news_fd);
}

void receiver_set_feedback(struct receiver *receiver, struct feedback feedback)
{
    HOLD(&receiver->mutex);
    if (memcmp(&receiver->feedback, &feedback, sizeof(feedback)) == 0)
        return;
    receiver->feedback = feedback;
    signal_thread(&receiver->has_news, receiver->news_fd);
}

static bool run_command(struct receiver *receiver, struct receiver_command *command)
{
    HOLD(&receiver->mutex);
    while (receiver->command)
        pthread_cond_wait(&receiver->answered, &receiver->mutex);
    receiver->command = command;
    signal_thread(&receiver->interrupted, receiver->interrupt_fd);
    while (receiver->command == command)
        pthread_cond_wait(&receiver->answered, &receiver->mutex);
    return command->succeeded;
}

bool receiver_fence(struct receiver *receiver, struct fence *fence, struct error *err)
{
    struct receiver_command command = {.event = EVENT_FENCE, .fence = *fence, .err = err};
    bool fenced = run_command(receiver, &command);
    *fence = command.fence;
    return fenced;
}

bool receiver_release_tail(struct receiver *receiver, uint32_t timeline, lsn_t lsn,
                           struct error *err)
{
    struct receiver_command command = {.event = EVENT_RELEASE_TAIL,
                                       .fence = {.requested_timeline = timeline, .release_to = lsn},
                                       .err = err};
    return run_command(receiver, &command);
}

bool receiver_follow(struct receiver *receiver, size_t host, struct error *err)
{
    return run_command(receiver,
                       &(struct receiver_command){.event = EVENT_FOLLOW, .host = host, .err = err});
}

bool receiver_skip_gap(struct receiver *receiver, bool dry_run, struct receiver_gap *gap,
                       struct error *err)
{
    struct receiver_command command = {.event = dry_run ? EVENT_FIND_GAP : EVENT_SKIP_GAP,
                                       .err = err};
    struct receiver_status status;
    /* A command would interrupt a healthy stream. */
    receiver_status(receiver, &status);
    if (status.state == RECEIVER_STREAMING)
        return fail_as(err, ERROR_ABSENT, "there is no gap to skip: pmwal is streaming");
    if (!run_command(receiver, &command))
        return false;
    *gap = command.gap;
    if (!dry_run)
        log_message(LEVEL_WARNING, "skipped the gap from " LSN_FORMAT " to " LSN_FORMAT,
                    LSN_ARGS(gap->from), LSN_ARGS(gap->to));
    return true;
}

bool receiver_retire(struct receiver *receiver, bool *dropped, struct error *err)
{
    struct settings settings;
    live_settings_get(receiver->env.settings, &settings);
    bool retired =
        run_command(receiver, &(struct receiver_command){.event = EVENT_RETIRE, .err = err});
    *dropped = retired && slot_drop_on_primary(store_cluster(receiver->env.store), &settings,
                                               &receiver->options.overrides, err);
    return retired;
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
    LOAD(tails_taken_back);
    LOAD(persist.total_ns);
    LOAD(ack.total_ns);
    for (size_t i = 0; i < LATENCY_BUCKETS; i++) {
        LOAD(persist.buckets[i]);
        LOAD(ack.buckets[i]);
    }
    HOLD(&receiver->mutex);
    status->state = from->state;
    status->direct = from->direct;
    status->from_standby = from->from_standby;
    status->live_timeline = from->live_timeline;
    status->met_timeline = from->met_timeline;
    memcpy(status->server, from->server, sizeof(status->server));
}

/* An action may wait for another thread to archive the ring, so each segment of that counts too. */
uint64_t receiver_heartbeat(struct receiver *receiver)
{
    if (__atomic_load_n(&receiver->heartbeat.waiting, __ATOMIC_RELAXED))
        return 0;
    return __atomic_load_n(&receiver->heartbeat.beats, __ATOMIC_RELAXED) +
           store_drained_position(receiver->env.store);
}
