/* The least that a synchronous standby can do: poll without pause, store nothing, and acknowledge
 * whatever arrives. No real receiver can beat it, so it shows what the rest of a commit costs. */
#include <endian.h>
#include <libpq-fe.h>
#include <poll.h>
#include <stdio.h>

#include "util/base.h"

#define WAL_MESSAGE_HEADER_SIZE 25
#define REPLY_SIZE 34
#define DIRECT_REPLY_SIZE 42
/* It sleeps between a benchmark's rounds, so that it leaves the core to the other contenders. */
#define IDLE_AFTER_MS 20

static bool is_direct(const PGconn *connection)
{
    return PQparameterStatus(connection, "direct_commit_protocol");
}

static bool start_streaming(PGconn *connection)
{
    char command[120] = "";
    if (is_direct(connection))
        PQclear(PQexec(connection, "IDENTIFY_RUN"));
    PGresult *result = PQexec(connection, "IDENTIFY_SYSTEM");
    if (PQresultStatus(result) == PGRES_TUPLES_OK)
        snprintf(command, sizeof(command), "START_REPLICATION %s%s", PQgetvalue(result, 0, 2),
                 is_direct(connection) ? " DIRECT '00000000000000000000000000000000'" : "");
    PQclear(result);
    if (!command[0])
        return false;
    result = PQexec(connection, command);
    bool started = PQresultStatus(result) == PGRES_COPY_BOTH;
    PQclear(result);
    return started;
}

/* Moves the end past all that has arrived. False once the stream is over. */
static bool receive(PGconn *connection, uint64_t *end)
{
    if (!PQconsumeInput(connection))
        return false;
    char *message;
    int size;
    while ((size = PQgetCopyData(connection, &message, 1)) > 0) {
        uint64_t start;
        if (message[0] != 'p') {
            memcpy(&start, message + 1, sizeof(start));
            *end = max_u64(*end, be64toh(start) +
                                     (message[0] == 'w' ? size - WAL_MESSAGE_HEADER_SIZE : 0));
        }
        PQfreemem(message);
    }
    return size == 0;
}

static bool acknowledge(PGconn *connection, int size, uint64_t end)
{
    char reply[DIRECT_REPLY_SIZE] = {'r'};
    const uint64_t positions[] = {htobe64(end), htobe64(end), htobe64(end)};
    memcpy(reply + 1, positions, sizeof(positions));
    return PQputCopyData(connection, reply, size) == 1 && PQflush(connection) == 0;
}

static void follow(PGconn *connection)
{
    int reply_size = is_direct(connection) ? DIRECT_REPLY_SIZE : REPLY_SIZE;
    uint64_t end = 0;
    uint64_t acknowledged = 0;
    int64_t last_news = 0;
    while (receive(connection, &end)) {
        if (end != acknowledged) {
            if (!acknowledge(connection, reply_size, end))
                return;
            acknowledged = end;
            last_news = monotonic_ns();
        } else if (monotonic_ns() - last_news > IDLE_AFTER_MS * NS_PER_MS) {
            struct pollfd input = {.fd = PQsocket(connection), .events = POLLIN};
            if (poll(&input, 1, 1000) == 0 && !acknowledge(connection, reply_size, end))
                return;
        }
    }
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: floor CONNINFO\n");
        return 2;
    }
    const char *keys[] = {"dbname", "replication", NULL};
    const char *values[] = {argv[1], "true", NULL};
    PGconn *connection = PQconnectdbParams(keys, values, 1);
    if (start_streaming(connection))
        follow(connection);
    fprintf(stderr, "floor: the stream ended: %s\n", PQerrorMessage(connection));
    PQfinish(connection);
    return 1;
}
