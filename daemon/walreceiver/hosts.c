#include "walreceiver/hosts.h"

#include "walreceiver/queries.h"

#define HOST_TIMEOUT (3 * NS_PER_S)

static bool identify(const struct host_tour *tour, struct host *host, struct error *err)
{
    CLEANUP(server_facts_free) struct server_facts facts = {0};
    if (!query_identity(host->conn, &facts, err))
        return false;
    host->timeline = wal_history_last(&facts.history)->timeline;
    return facts.cluster.system_id == tour->system_id ||
           fail_as(err, ERROR_CONFLICT, "%s is of another cluster", host->conn->server);
}

void hosts_visit(const struct host_tour *tour)
{
    struct settings settings = *tour->settings;
    settings.primary_timeout = (int64_t)min_u64(settings.primary_timeout, HOST_TIMEOUT);
    for (size_t visited = 0, count = 1; visited < count; visited++) {
        AUTO_CONNECTION struct connection conn = {.interrupt_fd = tour->interrupt_fd,
                                                  .first_host = tour->first_host + visited,
                                                  .only_first_host = true,
                                                  .application_name = tour->application_name};
        struct host host = {.conn = &conn};
        struct error err;
        bool found = connection_open(&conn, &settings, tour->overrides, NULL, &err) &&
                     identify(tour, &host, &err);
        if (!(found ? tour->visit(tour->context, &host) : tour->miss(tour->context, &err)))
            return;
        count = conn.hosts;
    }
}

bool host_supersedes(const struct host *host, const char *followed, uint32_t followed_timeline,
                     struct error *problem)
{
    if (host->conn->standby || host->timeline <= followed_timeline)
        return false;
    error_set(problem, ERROR_CONFLICT,
              "%s is a primary on timeline %u, but pmwal still follows %s on timeline %u",
              host->conn->server, host->timeline, followed, followed_timeline);
    error_set_hint(
        problem,
        "It lacks the old primary's commits since its promotion. If it was promoted by mistake, "
        "stop it before pmwal next connects. Otherwise run \"pmwal fence\", and pmwal follows it.");
    return true;
}
