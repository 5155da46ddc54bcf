/* The listener: PostgreSQL's wire protocol on a Unix socket and optionally TCP, with a thread for
 * each session. Any thread may call these. */
#pragma once

#include "store/store.h"

struct daemon;
struct server;

/* Binds the sockets and loads slots and certificates. The store must be open. */
bool server_open(struct daemon *daemon, struct server **server, struct error *err);
/* Starts to accept sessions, once the rest of the daemon is running. */
bool server_start(struct server *server, struct error *err);
/* Ends every session. Call it before stopping the receiver. */
void server_stop(struct server *server);
/* Call it after stopping the receiver and the drainer. */
void server_close(struct server **server);
/* Reads the certificates again. After a failure the old ones stay in use. */
bool server_reload(struct server *server, struct error *err);

/* Wakes the consumers that wait for WAL. It takes no lock, and makes at most one system call. */
void server_wal_arrived(struct server *server);
/* The lowest position that a slot or a streaming consumer needs, or UINT64_MAX. While the daemon is
 * down the server is NULL, and the answer comes from the store's slots. */
bool server_oldest_needed(struct server *server, const char *archive_dir, lsn_t *lsn,
                          struct error *err);
