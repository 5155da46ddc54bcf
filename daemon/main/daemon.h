/* What the daemon's threads share. */
#pragma once

#include "base/problems.h"
#include "config/load.h"
#include "store/store.h"
#include "walreceiver/receiver.h"

struct daemon {
    struct store *store;
    struct problems *problems;
    struct receiver *receiver; /* NULL with stream = off */
    struct drainer *drainer;
    struct device_watch *device_watch;
    struct keeper *keeper;
    struct forwarder *forwarder;
    struct server *server;
    struct metrics *metrics;       /* NULL without metrics_listen */
    struct supervisor *supervisor; /* the main thread's */
    const struct conninfo_overrides *overrides;
    time_t started;

    pthread_mutex_t lock; /* guards the rest, and is never held across I/O */
    struct settings settings;
    char redirected_conninfo[SETTING_TEXT_MAX]; /* replaces primary_conninfo unless empty */
    char awaiting_restart[512]; /* the settings that a reload could not apply, or empty */
};

/* Runs the daemon until a signal or daemon_exit stops it, and returns the exit code. A reload
 * reads the source again. */
int daemon_run(const struct settings_source *source, const struct settings *settings,
               const struct receiver_options *options);
/* Applies what it can of the source's settings, or after an error none. Main thread only. */
void daemon_reload(struct daemon *daemon, const struct settings_source *source);
/* False unless some changed settings need a restart. The warning then names them. */
bool daemon_awaits_restart(struct daemon *daemon, struct error *warning);

/* A copy of the current settings. It never waits for I/O. */
void daemon_settings(struct daemon *daemon, struct settings *settings);
/* Asks the main thread to stop the daemon with this exit code. */
void daemon_exit(struct daemon *daemon, int code);
/* The ack thread calls this after each reply for new durable WAL, so it must be very cheap. */
void daemon_wal_arrived(struct daemon *daemon);
/* Called when a file has entered the archive. */
void daemon_file_archived(struct daemon *daemon);
