/* The parts of `pmwal setup`.
 *
 * It first looks at everything, and refuses before it changes anything. Each step plans only what
 * is missing, so a run that was cut short can be repeated. Commits come to depend on the daemon
 * only after it streams and its service is enabled. */
#pragma once

#include "cli/command.h"
#include "walreceiver/connection.h"

#define SETUP_POLL_MS 50
#define SETUP_ANSWER_TIMEOUT (30 * NS_PER_S) /* for one question, to the primary or the daemon */

struct setup {
    const struct invocation *call;
    int64_t timeout;

    struct connection primary; /* as a superuser */
    uint64_t system_id;
    int major_version;
    struct path cluster_name; /* the primary's setting of that name */
    struct path bindir;       /* its programs, if they are on this host and in an unusual place */
    char *address;            /* how the daemon would reach it: a connection string with no user */

    struct cluster_name name;
    struct path file;
    struct path passfile;
    struct path unit;
    struct settings before; /* as the file has them */
    struct settings settings;
    bool running; /* a daemon answers for the file's store */
    bool streaming;
    bool established;   /* the file already serves this primary, and is not restarted */
    bool store_bound;   /* the store has met this cluster */
    bool store_retired; /* the file's; a new one takes its place */
    struct path role;

    bool creates_role;
    bool sets_password;
    bool saves_password;
    bool grants_monitor;
    char *password;
    bool writes_settings;
    struct path service_user; /* empty if it is unknown */
    const char *service_verb; /* for systemctl; NULL for none */
    char *old_rule;
    char *new_rule;
};

/* A step's plan function says what its apply function would do, and nothing if all is in place. */
struct setup_step {
    const char *title;
    bool (*plan)(struct setup *setup, FILE *plan, struct error *err);
    bool (*apply)(struct setup *setup, struct error *err);
};

extern const struct setup_step role_step, store_step, settings_step, service_step, synchronous_step,
    backup_step;

/* ---- primary.c ---- */

/* Connects, and refuses a server that pmwal cannot protect. */
bool setup_connect_primary(struct setup *setup, struct error *err);
/* connection_open. For peer authentication, root acts as the system user of the role's name. */
bool setup_connect(struct connection *conn, const char *conninfo, const char *role,
                   const char *password, const char *database, struct error *err);
/* Whether a connection string names the primary's address, be it in other words. */
bool setup_is_primary_address(const struct setup *setup, const char *conninfo);
/* Runs SQL whose one %s, if any, takes this text as a literal. The rows may be NULL. */
bool setup_sql(struct setup *setup, const char *sql, const char *text, PGresult **rows,
               struct error *err);

static inline bool column_is_true(const PGresult *rows, int column)
{
    return PQntuples(rows) > 0 && PQgetvalue(rows, 0, column)[0] == 't';
}

/* ---- choose.c ---- */

/* Finds the settings file that is for this primary, and works out what it should say. */
bool setup_choose_cluster(struct setup *setup, struct error *err);

/* ---- files.c ---- */

/* The caller frees it. A missing file is empty. */
bool setup_read_file(const char *path, char **text, struct error *err);
/* Atomically. A file that exists keeps its owner and mode, and a link stays a link. */
bool setup_write_file(const char *path, mode_t mode, const char *text, struct error *err);

/* ---- service.c ---- */

/* Refuses unless systemd has a unit that reads the settings file. */
bool setup_find_service(struct setup *setup, struct error *err);
/* Waits until the daemon and the primary agree that the one streams from the other. */
bool setup_await_streaming(struct setup *setup, struct error *err);
/* Whether they agree now. If not, the error says why; ERROR_BUSY if waiting may help. */
bool setup_is_streaming(struct setup *setup, struct error *err);
