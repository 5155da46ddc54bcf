#include "server/sockets.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/stat.h>

#define LISTEN_HINT "Set listen_addresses to addresses of this machine, and port to a free one."
#define SOCKET_MODE 0660
#define SOCKET_FLAGS (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)

struct local_socket local_socket_at(const char *directory, int port)
{
    struct local_socket local = {.path = path_format("%s" SOCKET_PREFIX "%d", directory, port),
                                 .directory = path_format("%s", directory),
                                 .port = port,
                                 .address.sun_family = AF_UNIX,
                                 .directory_fd = -1};
    /* To libpq, a comma separates hosts. */
    if (strlen(local.path.text) >= sizeof(local.address.sun_path) || strchr(directory, ',')) {
        local.directory_fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
        local.directory = path_format("/proc/self/fd/%d", local.directory_fd);
    }
    struct path name = path_format("%s" SOCKET_PREFIX "%d", local.directory.text, port);
    memcpy(local.address.sun_path, name.text, strlen(name.text));
    return local;
}

bool local_socket_is_dead(const struct local_socket *local)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCKET_FLAGS, 0);
    return fd >= 0 &&
           connect(fd, (const struct sockaddr *)&local->address, sizeof(local->address)) != 0 &&
           (errno == ENOENT || errno == ENOTDIR || errno == ECONNREFUSED);
}

void local_socket_close(struct local_socket *local)
{
    cleanup_close(&local->directory_fd);
    local->directory_fd = -1;
}

static bool has_room(const struct listeners *listeners, struct error *err)
{
    return listeners->count < LISTENERS_MAX ||
           fail(err, "listen_addresses has more than %d addresses", LISTENERS_MAX - 1);
}

static bool listen_locally(const struct settings *settings, struct listeners *listeners,
                           struct error *err)
{
    AUTO_LOCAL_SOCKET struct local_socket local =
        local_socket_at(settings->socket_dir, settings->port);
    const char *path = local.path.text;
    if (access(path, F_OK) == 0 && !local_socket_is_dead(&local)) {
        fail(err, "socket \"%s\" is in use by another process", path);
        return with_hint(err, "Give this daemon its own socket_dir or port.");
    }
    if (!file_remove(path, err) || !has_room(listeners, err))
        return false;
    int fd = socket(AF_UNIX, SOCKET_FLAGS, 0);
    if (fd < 0)
        return fail_errno(err, "could not create a socket");
    listeners->fds[listeners->count++] = fd;
    if (bind(fd, (struct sockaddr *)&local.address, sizeof(local.address)) != 0)
        return fail_errno(err, "could not create socket \"%s\"", path);
    listeners->socket_path = local.path;
    if (chmod(path, SOCKET_MODE) != 0 || listen(fd, SOMAXCONN) != 0)
        return fail_errno(err, "could not listen on \"%s\"", path);
    return true;
}

int tcp_listen(const struct addrinfo *address, bool ipv6_only)
{
    int fd = socket(address->ai_family, SOCKET_FLAGS, 0);
    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (address->ai_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ipv6_only}, sizeof(int));
    if (bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    cleanup_close(&fd);
    return -1;
}

static void free_addresses(struct addrinfo **addresses)
{
    if (*addresses)
        freeaddrinfo(*addresses);
}

static bool listen_on_host(const char *host, int port, struct listeners *listeners,
                           struct error *err)
{
    const struct addrinfo hints = {.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
    CLEANUP(free_addresses) struct addrinfo *addresses = NULL;
    size_t before = listeners->count;
    int code = getaddrinfo(strcmp(host, "*") == 0 ? NULL : host, path_format("%d", port).text,
                           &hints, &addresses);
    if (code != 0) {
        fail(err, "could not resolve \"%s\" in listen_addresses: %s", host, gai_strerror(code));
        return with_hint(err, LISTEN_HINT);
    }
    for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
        if (!has_room(listeners, err))
            return false;
        int fd = tcp_listen(address, true);
        if (fd >= 0) {
            listeners->fds[listeners->count++] = fd;
            continue;
        }
        fail_errno(err, "could not listen on \"%s\", port %d", host, port);
        error_set_hint(err, LISTEN_HINT);
        /* A name may have an IPv6 address on a host without IPv6. */
        if (errno != EAFNOSUPPORT && errno != EADDRNOTAVAIL)
            return false;
    }
    return listeners->count > before;
}

bool listeners_open(const struct settings *settings, struct listeners *listeners, struct error *err)
{
    AUTO_FREE char *hosts = strdup(settings->listen_addresses);
    if (!hosts)
        return fail_memory(err);
    char *rest = hosts;
    for (const char *host; (host = strsep(&rest, ", "));)
        if (*host && !listen_on_host(host, settings->port, listeners, err))
            return false;
    return listen_locally(settings, listeners, err);
}

void listeners_close(struct listeners *listeners)
{
    if (*listeners->socket_path.text)
        unlink(listeners->socket_path.text);
    for (size_t i = 0; i < listeners->count; i++)
        close(listeners->fds[i]);
    *listeners = (struct listeners){0};
}

bool address_is_loopback(const struct sockaddr_storage *address)
{
    if (address->ss_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 ==
               IN_LOOPBACKNET;
    return address->ss_family == AF_INET6 &&
           IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
}
