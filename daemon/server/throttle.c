#include "server/throttle.h"

#include <stdio.h>

#define MINUTE (60 * NS_PER_S)
#define USERS_PER_ADDRESS 10
#define IPV6_NETWORK_BYTES 8

void throttle_init(struct throttle *throttle)
{
    memset(throttle->entries, 0, sizeof(throttle->entries));
    pthread_mutex_init(&throttle->mutex, NULL);
}

struct login_key login_key_of(const struct sockaddr_storage *peer, const char *user)
{
    struct login_key key = {0};
    uint8_t *bytes = key.network.s6_addr;
    snprintf(key.user, sizeof(key.user), "%s", user);
    if (peer->ss_family == AF_INET) {
        bytes[10] = bytes[11] = 0xFF; /* as a dual-stack socket would show it */
        memcpy(bytes + 12, &((const struct sockaddr_in *)peer)->sin_addr, sizeof(struct in_addr));
        return key;
    }
    key.network = ((const struct sockaddr_in6 *)peer)->sin6_addr;
    return key;
}

/* One IPv6 host may use every address of its /64, but so may all the hosts of a site. So the /64
 * has only the wider limit, which one host with a stale password cannot reach. */
static struct login_key widened(struct login_key key)
{
    struct login_key wide = {.network = key.network, .any_user = true};
    if (!IN6_IS_ADDR_V4MAPPED(&key.network))
        memset(wide.network.s6_addr + IPV6_NETWORK_BYTES, 0,
               sizeof(wide.network) - IPV6_NETWORK_BYTES);
    return wide;
}

/* The key's entry, or else the one that is nearest to being forgiven. */
static struct throttle_entry *find_entry(struct throttle *throttle, const struct login_key *key,
                                         bool *found)
{
    struct throttle_entry *mildest = throttle->entries;
    for (struct throttle_entry *entry = mildest; entry < throttle->entries + THROTTLE_ENTRIES;
         entry++) {
        *found = IN6_ARE_ADDR_EQUAL(&entry->key.network, &key->network) &&
                 entry->key.any_user == key->any_user && strcmp(entry->key.user, key->user) == 0;
        if (*found)
            return entry;
        if (entry->forgiven < mildest->forgiven)
            mildest = entry;
    }
    return mildest;
}

static uint64_t time_to_wait(struct throttle *throttle, const struct login_key *key, int64_t cost,
                             int64_t now)
{
    bool found;
    const struct throttle_entry *entry = find_entry(throttle, key, &found);
    int64_t excess = entry->forgiven + cost - (now + MINUTE);
    return found && excess > 0 ? (uint64_t)excess : 0;
}

static void count_failure(struct throttle *throttle, const struct login_key *key, int64_t cost,
                          int64_t now)
{
    bool found;
    struct throttle_entry *entry = find_entry(throttle, key, &found);
    int64_t from = found && entry->forgiven > now ? entry->forgiven : now;
    *entry = (struct throttle_entry){*key, from + cost};
}

int64_t throttle_attempt(struct throttle *throttle, struct login_key key, int limit, bool wrong,
                         int64_t now)
{
    if (limit == 0)
        return 0;
    struct login_key address = widened(key);
    int64_t cost = MINUTE / limit;
    HOLD(&throttle->mutex);
    uint64_t wait = max_u64(time_to_wait(throttle, &key, cost, now),
                            time_to_wait(throttle, &address, cost / USERS_PER_ADDRESS, now));
    if (wait == 0 && wrong) {
        count_failure(throttle, &address, cost / USERS_PER_ADDRESS, now);
        count_failure(throttle, &key, cost, now);
    }
    return (int64_t)wait;
}
