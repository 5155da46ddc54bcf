/* Where the daemon listens, and how a client on this host finds it. */
#pragma once

#include <netdb.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "config/settings.h"

#define LISTENERS_MAX 16
/* What libpq puts between a socket's directory and its port. */
#define SOCKET_PREFIX "/.s.PGSQL."

/* A Unix socket, under a name that is short enough for bind and plain enough for libpq. */
struct local_socket {
    struct path path;      /* the real one, for messages */
    struct path directory; /* for libpq's host */
    int port;
    struct sockaddr_un address;
    int directory_fd; /* keeps the short name valid; else -1 */
};

#define AUTO_LOCAL_SOCKET CLEANUP(local_socket_close)

struct local_socket local_socket_at(const char *directory, int port);
/* Whether it is certain that nothing listens there. */
bool local_socket_is_dead(const struct local_socket *local);
void local_socket_close(struct local_socket *local);

struct listeners {
    int fds[LISTENERS_MAX];
    size_t count;
    struct path socket_path; /* removed on closing */
};

/* The sockets are non-blocking. Close them after a failure too. */
bool listeners_open(const struct settings *settings, struct listeners *listeners,
                    struct error *err);
void listeners_close(struct listeners *listeners);

/* Returns a non-blocking socket, or -1 with errno set. */
int tcp_listen(const struct addrinfo *address, bool ipv6_only);
bool address_is_loopback(const struct sockaddr_storage *address);
