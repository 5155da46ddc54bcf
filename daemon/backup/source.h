/* The server that a backup is taken from. All that can be refused before copying is refused here.
 */
#pragma once

#include "backup/record.h"
#include "receiver/plan.h"
#include "walreceiver/connection.h"

/* The application_name of a backup's connections, so that none can pass for the daemon. */
#define BACKUP_NAME "pmwal backup"

struct backup_source {
    /* Copies, whose connection string names this server alone. */
    struct settings settings;
    struct conninfo_overrides overrides;
    int cancel_fd;

    struct server_facts facts;
    struct path name; /* host and port */
    bool local;
    char *conninfo; /* for pg_basebackup; it has no secret */
    char *password;
};

/* Logs in as the receiver does, to the order's host, to backup_source, or else to the primary. It
 * leaves no connection open. The source starts as zeros. */
bool backup_source_find(const struct backup_env *env, const struct conninfo_overrides *overrides,
                        const Pmwal__BackupOrder *order, int cancel_fd,
                        struct backup_source *source, struct error *err);
/* As connection_open, to that same server. */
bool backup_source_connect(const struct backup_source *source, const char *database,
                           struct connection *conn, struct error *err);
/* SHOW. It is empty if the setting cannot be seen. */
struct path server_setting(struct connection *conn, const char *name);
void backup_source_free(struct backup_source *source);

static inline int backup_source_version(const struct backup_source *source)
{
    return (int)(source->facts.version / 10000);
}
