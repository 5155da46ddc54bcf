/* While the daemon is down, a command such as fence takes the store's lock itself. A daemon that
 * starts meanwhile waits for that, but not for another daemon. */
#include <poll.h>

#include "base/log.h"
#include "main/supervisor.h"
#include "server/socket_link.h"
#include "server/sockets.h"

#define RETRY_MS 20

static bool has_daemon(const struct settings *settings)
{
    struct settings theirs = *settings;
    if (!socket_link_follow(&theirs))
        return false;
    AUTO_LOCAL_SOCKET struct local_socket local = local_socket_at(theirs.socket_dir, theirs.port);
    return !local_socket_is_dead(&local);
}

bool open_store_in_turn(const struct settings *settings, struct store **store, bool *interrupted,
                        struct error *err)
{
    static const char waiting[] = "waiting for another pmwal process to release the store";
    struct store_options options = settings_store_options(settings, STORE_CREATE);
    int64_t deadline = monotonic_ns() + STORE_WAIT_MAX;
    for (bool first = true; !store_open(&options, store, err); first = false) {
        if (err->kind != ERROR_BUSY || has_daemon(settings) || monotonic_ns() > deadline)
            return false;
        if ((*interrupted = supervisor_stop_is_pending()))
            return false;
        if (first)
            log_message(LEVEL_INFO, "%s", waiting);
        supervisor_report_progress(waiting);
        poll(NULL, 0, RETRY_MS);
    }
    return true;
}
