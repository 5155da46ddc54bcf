/* The limit on failed logins. An address may fail `limit` times a minute as one user, and ten times
 * as often in all, so one client's wrong password does not lock out the other accounts of its host.
 * A limit of 0 is none. Any thread may call these. */
#pragma once

#include <netinet/in.h>

#include "config/settings.h"

#define THROTTLE_ENTRIES 1024

struct login_key {
    struct in6_addr network;
    bool any_user;
    char user[SETTING_NAME_MAX];
};

struct throttle {
    pthread_mutex_t mutex;
    struct throttle_entry {
        struct login_key key;
        int64_t forgiven; /* each failure puts this off by a minute divided by the limit */
    } entries[THROTTLE_ENTRIES];
};

void throttle_init(struct throttle *throttle);
struct login_key login_key_of(const struct sockaddr_storage *peer, const char *user);

/* How long the client must wait before a password is looked at. If it need not, and its password
 * was wrong, that is counted in the same step, so that parallel sessions get no extra guesses. */
int64_t throttle_attempt(struct throttle *throttle, struct login_key key, int limit, bool wrong,
                         int64_t now);
