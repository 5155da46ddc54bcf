#include "main/supervisor.h"

#include <ev.h>
#include <signal.h>
#include <stdatomic.h>
#include <systemd/sd-daemon.h>

#include "base/text.h"

#define NO_EXIT (-1)

static const int handled_signals[] = {SIGINT, SIGTERM, SIGHUP};

struct supervisor {
    struct daemon *daemon;
    const struct settings_source *source;
    struct ev_loop *loop;
    ev_signal signals[COUNT_OF(handled_signals)];
    ev_async exit_request;
    ev_timer tick;
    atomic_int exit_code;
    int64_t watchdog;   /* systemd's limit, or 0 */
    uint64_t heartbeat; /* the receiver's, at the last tick */
    int64_t alive_at;
    bool hang_reported;
};

static void notify_status(const char *text)
{
    char escaped[1024];
    escape_controls(escaped, sizeof(escaped), text);
    sd_notifyf(0, "STATUS=%s", escaped);
}

static void describe(struct daemon *daemon, const struct receiver_status *receiver)
{
    struct error problem;
    bool troubled = false;
    for (enum topic topic = 0; topic < TOPIC_COUNT && !troubled; topic++)
        troubled = problem_get(daemon->problems, topic, &problem);
    const char *state = daemon->receiver ? receiver_state_names[receiver->state] : "archiving";
    char line[sizeof(problem.message) + 64];
    if (troubled)
        snprintf(line, sizeof(line), "%s: %s", state, problem.message);
    else if (daemon->receiver && receiver->state == RECEIVER_STREAMING)
        snprintf(line, sizeof(line), "streaming from %s, acknowledged " LSN_FORMAT,
                 receiver->server, LSN_ARGS(receiver->acked_lsn));
    else
        snprintf(line, sizeof(line), "%s", state);
    notify_status(line);
}

/* systemd counts its limit from the last notification, so each one needs new progress. */
static void notify_watchdog(struct supervisor *supervisor)
{
    struct receiver *receiver = supervisor->daemon->receiver;
    uint64_t heartbeat = receiver ? receiver_heartbeat(receiver) : 0;
    int64_t now = monotonic_ns();
    if (heartbeat == 0 || heartbeat != supervisor->heartbeat) {
        supervisor->alive_at = now;
        sd_notify(0, "WATCHDOG=1");
    }
    supervisor->heartbeat = heartbeat;
    int64_t silence = now - supervisor->alive_at;
    bool hung = silence >= supervisor->watchdog / 2;
    if (hung && !supervisor->hang_reported)
        log_message(LEVEL_ERROR,
                    "the thread that acknowledges commits has been stuck for %s; unless it goes "
                    "on, the watchdog will end pmwal",
                    format_duration(silence).text);
    supervisor->hang_reported = hung;
}

static void on_tick(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)timer, (void)events;
    struct supervisor *supervisor = ev_userdata(loop);
    struct receiver_status receiver = {0};
    if (supervisor->daemon->receiver)
        receiver_status(supervisor->daemon->receiver, &receiver);
    describe(supervisor->daemon, &receiver);
    if (supervisor->watchdog)
        notify_watchdog(supervisor);
}

static void on_signal(struct ev_loop *loop, ev_signal *watcher, int events)
{
    (void)events;
    struct supervisor *supervisor = ev_userdata(loop);
    if (watcher->signum != SIGHUP) {
        log_message(LEVEL_INFO, "stopping on %s", watcher->signum == SIGINT ? "SIGINT" : "SIGTERM");
        supervisor_exit(supervisor, EXIT_SUCCESS);
        return;
    }
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRId64, monotonic_ns() / NS_PER_US);
    daemon_reload(supervisor->daemon, supervisor->source);
    sd_notify(0, "READY=1");
}

static void on_exit_request(struct ev_loop *loop, ev_async *watcher, int events)
{
    (void)watcher, (void)events;
    ev_break(loop, EVBREAK_ALL);
}

bool supervisor_open(struct daemon *daemon, const struct settings_source *source,
                     struct supervisor **result, struct error *err)
{
    AUTO_FREE struct supervisor *supervisor = malloc(sizeof(*supervisor));
    if (!supervisor)
        return fail_memory(err);
    *supervisor = (struct supervisor){.daemon = daemon, .source = source, .exit_code = NO_EXIT};
    /* Not the default loop, which would reap other threads' children. With a signalfd, libev
     * blocks the signals, and the threads that start later inherit that. */
    supervisor->loop = ev_loop_new(EVFLAG_SIGNALFD | EVFLAG_NOENV);
    if (!supervisor->loop)
        return fail_errno(err, "could not create the main loop");
    ev_set_userdata(supervisor->loop, supervisor);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    for (size_t i = 0; i < COUNT_OF(handled_signals); i++) {
        ev_signal_init(&supervisor->signals[i], on_signal, handled_signals[i]);
        ev_signal_start(supervisor->loop, &supervisor->signals[i]);
    }
    ev_async_init(&supervisor->exit_request, on_exit_request);
    ev_async_start(supervisor->loop, &supervisor->exit_request);
    *result = TAKE(supervisor);
    return true;
}

int supervisor_run(struct supervisor *supervisor)
{
    uint64_t microseconds;
    int64_t interval = NS_PER_S;
    if (sd_watchdog_enabled(0, &microseconds) > 0) {
        supervisor->watchdog = (int64_t)microseconds * NS_PER_US;
        interval = (int64_t)min_u64(interval, supervisor->watchdog / 4);
    }
    ev_timer_init(&supervisor->tick, on_tick, 0, (double)interval / NS_PER_S);
    if (sd_notify(0, "READY=1") != 0)
        ev_timer_start(supervisor->loop, &supervisor->tick);
    ev_run(supervisor->loop, 0);
    sd_notify(0, "STOPPING=1\nSTATUS=stopping");
    return supervisor->exit_code;
}

void supervisor_exit(struct supervisor *supervisor, int code)
{
    atomic_compare_exchange_strong(&supervisor->exit_code, &(int){NO_EXIT}, code);
    ev_async_send(supervisor->loop, &supervisor->exit_request);
}

bool supervisor_stop_is_pending(void)
{
    sigset_t pending;
    sigpending(&pending);
    return sigismember(&pending, SIGINT) || sigismember(&pending, SIGTERM);
}

void supervisor_report_progress(const char *text)
{
    sd_notifyf(0, "EXTEND_TIMEOUT_USEC=%d\nSTATUS=%s", 90 * 1000 * 1000, text);
}

void supervisor_report_failure(const struct error *err)
{
    notify_status(err->message);
}

/* The signals stay blocked, so that a second one cannot change the exit code. */
void supervisor_close(struct supervisor **supervisor)
{
    if (*supervisor)
        ev_loop_destroy((*supervisor)->loop);
    free(TAKE(*supervisor));
}
