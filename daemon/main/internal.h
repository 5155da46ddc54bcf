/* What the files of daemon/main share. No other folder knows all the parts. */
#pragma once

#include "admin/request.h"
#include "jobs/backups.h"
#include "jobs/device_watch.h"
#include "jobs/drainer.h"
#include "jobs/forwarder.h"
#include "jobs/offsite.h"
#include "jobs/primary_watch.h"
#include "jobs/retention.h"
#include "main/daemon.h"
#include "peers/healer.h"

struct daemon {
    struct live_settings settings;
    struct store *store;
    struct problems *problems;
    struct receiver *receiver; /* NULL with stream = off */
    struct walsender *walsender;
    struct server *server;
    struct metrics *metrics; /* NULL without metrics_listen */
    struct supervisor *supervisor;
    struct admin_env admin;

    struct job_env jobs;
    struct drainer drainer;
    struct forwarder forwarder;
    struct rescan_job rescan;
    struct backup_job backups;
    struct offsite_job offsite;
    struct retention_job retention;
    struct device_watch device_watch;
    struct primary_watch primary_watch;
    struct healer healer;
};

/* These two fail with interrupted set on SIGINT or SIGTERM. Main thread only. */
bool open_store_in_turn(const struct settings *settings, struct store **store, bool *interrupted,
                        struct error *err);
bool import_archive(struct store *store, bool *interrupted, struct error *err);
/* Applies what it can of the source's settings, or after an error none. Main thread only. */
void daemon_reload(struct daemon *daemon, const struct settings_source *source);
