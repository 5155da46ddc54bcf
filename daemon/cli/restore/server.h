/* The private server. It has none of the backup's configuration, and no socket that another user
 * can reach. It runs no worker, archives nothing, and syncs nothing. It stops if this process dies.
 */
#pragma once

#include "cli/restore/restore.h"

struct private_server {
    const struct restore *restore;
    pid_t pid; /* 0 unless it runs */
    /* Its restore_command writes a file's name here, and exits with the number that it reads back.
     * Each ends with a newline. */
    int requests;
};

#define AUTO_PRIVATE_SERVER CLEANUP(private_server_kill)

/* It recovers to this timeline's end, if the directory has recovery.signal. */
bool private_server_configure(const struct restore *restore, uint32_t timeline, struct error *err);
bool private_server_start(const struct restore *restore, struct private_server *server,
                          struct error *err);
/* Never waits. Fails, with the reason from its log, if the server has stopped. */
bool private_server_is_ready(struct private_server *server, bool *ready, struct error *err);
/* Waits for a clean shutdown. */
bool private_server_stop(struct private_server *server, struct error *err);
void private_server_kill(struct private_server *server);

/* Runs a statement while the server is stopped. */
bool private_server_execute(const struct restore *restore, const char *statement,
                            struct error *err);
/* Runs one of PostgreSQL's clients, for which the running server is the default and the only one.
 * The caller frees the start of what it printed. */
bool private_server_run_client(const struct private_server *server, const char *const *words,
                               int *code, char **output, struct error *err);
