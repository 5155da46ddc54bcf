/* The `peers` setting: the quorum's other daemons, as connection strings separated by ";".
 *
 *     struct peers peers;
 *     if (peers_parse(settings->peers, &peers, err))
 *         for (size_t i = 0; i < peers.count; i++)
 *             ... conninfo_of_daemon(peers_at(&peers, i)) ...
 */
#pragma once

#include "config/settings.h"

/* The most daemons in a quorum, and so in one command. */
#define DAEMONS_MAX 16

/* A plain value, which may be copied. */
struct peers {
    size_t count;
    size_t starts[DAEMONS_MAX - 1];
    char text[SETTING_TEXT_MAX];
};

/* It cannot fail for a setting that was loaded, unless memory runs out. */
bool peers_parse(const char *text, struct peers *peers, struct error *err);
bool peers_check(const char *text, struct error *err);
/* The caller frees it. */
char *peers_without_secrets(const char *text);

/* As it was written, which is what --server takes. It may hold a password. */
static inline const char *peers_at(const struct peers *peers, size_t index)
{
    return peers->text + peers->starts[index];
}
