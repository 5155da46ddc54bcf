/* What the files that carry out lib/receiver's actions share. */
#pragma once

#include <stdatomic.h>

#include "walreceiver/poller.h"
#include "walreceiver/receiver.h"
#include "walreceiver/store_actions.h"

/* An admin command. It is the thread's own from when it is posted until it is answered. */
struct receiver_command {
    enum event event;
    struct fence fence;
    struct receiver_gap gap;
    size_t host; /* to follow */
    struct error *err;
    bool succeeded;
};

struct receiver {
    struct receiver_env env;
    struct receiver_options options;
    pthread_t thread;
    atomic_bool interrupted; /* a command or a stop is waiting */
    int interrupt_fd;        /* readable meanwhile */
    atomic_bool has_news;    /* the settings or the feedback may have changed */
    int news_fd;             /* readable meanwhile */

    /* The thread's own. */
    struct receiver_fsm fsm;
    struct facts facts;
    struct settings settings;
    struct connection conn;
    size_t named_host; /* by the last failover, counted from 1; 0 for none */
    bool named_host_is_barred;
    char *message;    /* libpq's buffer, which facts.message points into */
    bool read_failed; /* what came before it is still taken, since it may end with the reason */
    struct feedback relayed;
    struct backlog backlog;
    struct poller poller;
    struct {
        lsn_t previous_end;
        int64_t began;
        int64_t took;
    } barrier;               /* the last one */
    lsn_t announced_flushed; /* the flush point's limit, when readers were last woken for it */

    /* Only the thread writes these numbers, with COUNT and PUBLISH; the rest is under mutex. */
    struct receiver_status status;
    struct heartbeat heartbeat;

    pthread_mutex_t mutex;
    pthread_cond_t answered;
    struct receiver_command *command;
    bool stopping;
    struct feedback feedback;
};

#define PUBLISH(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELAXED)
#define COUNT(field, amount) PUBLISH(field, (field) + (amount))

/* receiver.c: reads the settings again, and gives the feedback to relay. */
struct feedback receiver_take_news(struct receiver *receiver);

/* server_actions.c */
enum event perform_on_server(struct receiver *receiver, const struct action *action);
void server_disconnect(struct receiver *receiver);

/* announce.c: tells the log, the status and the other threads of an action and of how it ended. */
void announce_intent(struct receiver *receiver, const struct action *action);
void announce_outcome(struct receiver *receiver, const struct action *action, enum event event);
