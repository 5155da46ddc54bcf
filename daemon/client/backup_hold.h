/* Keeps a backup, its parents and its WAL against retention and "backup delete", on a thread and a
 * connection of its own. The hold ends with the process, and is taken again after a daemon's
 * restart. It works with the daemon down too. */
#pragma once

#include "client/client.h"

struct backup_hold;
#define AUTO_BACKUP_HOLD CLEANUP(backup_release)

/* Asks the daemon that the client would, and returns once the backup is held. The client's
 * conninfo and settings must outlive the hold. */
bool backup_hold(const struct client *client, const char *id, struct backup_hold **hold,
                 struct error *err);
void backup_release(struct backup_hold **hold);
