/* Fetches the next segments while a server replays the one that it was given.
 *
 * Each gets a process, which writes it to a file without a name on the server's file system, and
 * offers that on an abstract socket. Both go with the process, however it ends, so nothing is ever
 * left in pg_wal. The socket's name says which segment it is for which directory, and binding it
 * keeps a second process from fetching the same.
 *
 * It is only a hint. If it goes wrong, the ordinary fetch does the work, and says what is wrong. */
#pragma once

#include "client/client.h"
#include "wal/name.h"

#define FETCH_AHEAD_DEFAULT 3
#define FETCH_AHEAD_MAX 16

/* Starts on this many segments after the given one, which the client has just fetched to the path.
 * The caller must be running no other thread. */
void fetch_ahead_start(struct client *client, struct wal_name given, uint32_t segment_size,
                       const char *path, int count);

/* Waits for the segment, if it is being fetched for this draft's directory. If the store still has
 * the very same, it gets the draft's name, and its descriptor and header are set. Otherwise the
 * descriptor stays -1. Fails only with ERROR_UNREACHABLE. */
bool fetch_ahead_take(struct client *client, const char *name, const char *draft, int *fd,
                      Pmwal__File *header, struct error *err);
