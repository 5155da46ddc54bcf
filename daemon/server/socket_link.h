/* A symbolic link in the store to the running daemon's socket. With it, -D alone finds a daemon
 * whatever its socket_dir and port, and an edit of those strands no client before the restart. */
#pragma once

#include "config/settings.h"

/* A failure is only logged: clients can still go by the settings. */
void socket_link_create(const struct settings *settings);
void socket_link_remove(const struct settings *settings);
/* Sets socket_dir and port from the link. False if there is none. */
bool socket_link_follow(struct settings *settings);
