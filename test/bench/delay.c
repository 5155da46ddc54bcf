/* A TCP proxy on loopback that holds each reply back for a while, as a long link would. It delays
 * one direction only, by the whole round trip. Not every kernel has netem. */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>

#include "util/base.h"

#define HELD_MAX 1024

struct held {
    int64_t due;
    ssize_t size;
    char data[512];
};

static struct sockaddr_in loopback(const char *port)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)strtol(port, NULL, 10)),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

/* Until either side closes. The sockets block, so a write is whole. */
static void carry(int client, int server, int64_t delay)
{
    static struct held held[HELD_MAX];
    static char chunk[256 * KIB];
    for (size_t first = 0, last = 0;;) {
        struct pollfd fds[] = {{server, POLLIN, 0},
                               {client, last - first < HELD_MAX ? POLLIN : 0, 0}};
        struct held *oldest = &held[first % HELD_MAX];
        int64_t left = first < last ? oldest->due - monotonic_ns() : NS_PER_S - 1;
        if (left <= 0) {
            if (write(server, oldest->data, (size_t)oldest->size) != oldest->size)
                return;
            first++;
            continue;
        }
        ppoll(fds, COUNT_OF(fds), &(struct timespec){.tv_nsec = left}, NULL);
        if (fds[0].revents) {
            ssize_t size = read(server, chunk, sizeof(chunk));
            if (size <= 0 || write(client, chunk, (size_t)size) != size)
                return;
        }
        if (fds[1].revents) {
            struct held *newest = &held[last++ % HELD_MAX];
            newest->due = monotonic_ns() + delay;
            if ((newest->size = read(client, newest->data, sizeof(newest->data))) <= 0)
                return;
        }
    }
}

int main(int argc, char **argv)
{
    if (argc != 4)
        errx(2, "usage: delay PORT SERVER_PORT MICROSECONDS");
    struct sockaddr_in here = loopback(argv[1]);
    struct sockaddr_in there = loopback(argv[2]);
    const int on = 1;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    /* Accepted sockets inherit it. */
    if (listener < 0 || setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) != 0 ||
        bind(listener, (struct sockaddr *)&here, sizeof(here)) != 0 || listen(listener, 8) != 0)
        err(1, "could not listen");
    signal(SIGCHLD, SIG_IGN);
    prctl(PR_SET_TIMERSLACK, 1);
    for (;;) {
        AUTO_CLOSE int client = accept(listener, NULL, NULL);
        if (client < 0 || fork() != 0)
            continue;
        AUTO_CLOSE int server = socket(AF_INET, SOCK_STREAM, 0);
        if (server < 0 || setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) != 0 ||
            connect(server, (struct sockaddr *)&there, sizeof(there)) != 0)
            err(1, "could not connect");
        carry(client, server, strtol(argv[3], NULL, 10) * 1000);
        return 0;
    }
}
