/* The clusters of this host. Each has a file NAME.conf in the settings directory, and a service. */
#pragma once

#include "util/array.h"
#include "util/file.h"

#define DEFAULT_CLUSTER "pmwal"
/* No cluster has this name: rclone's own file lies in the same directory. */
#define RCLONE_NAME "rclone"

struct cluster_name {
    char text[NAME_MAX + 1];
};

struct cluster_names {
    ARRAY_MEMBERS(struct cluster_name);
};

/* $PMWAL_CONFIG_DIR, or else the directory that the program was built for. */
const char *settings_directory(void);
/* The suffix is "conf" or "pgpass". */
struct path cluster_file(const char *name, const char *suffix);
/* The default cluster's settings file. */
const char *default_settings_file(void);
/* The default cluster comes first. A file that others only include is listed too. */
bool clusters_list(struct cluster_names *names, struct error *err);
