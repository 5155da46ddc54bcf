/* What the files of daemon/main share. No other folder knows all the parts. */
#pragma once

#include "admin/request.h"
#include "jobs/job.h"
#include "main/daemon.h"

struct daemon {
    struct live_settings settings;
    struct store *store;
    struct problems *problems;
    struct receiver *receiver; /* NULL with stream = off */
    struct drainer *drainer;
    struct device_watch *device_watch;
    struct keeper *keeper;
    struct forwarder *forwarder;
    struct walsender *walsender;
    struct server *server;
    struct metrics *metrics; /* NULL without metrics_listen */
    struct supervisor *supervisor;

    struct job_env jobs;
    struct admin_env admin;
};

/* Applies what it can of the source's settings, or after an error none. Main thread only. */
void daemon_reload(struct daemon *daemon, const struct settings_source *source);
