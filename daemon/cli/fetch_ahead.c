#include "cli/fetch_ahead.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "base/space.h"
#include "base/spawn.h"
#include "cli/pgdata.h"
#include "walreceiver/connection.h"

/* A server that takes longer to ask gains little. */
#define OFFER_MS 10000
/* The server may be waiting, and could do better with a connection of its own. */
#define SILENCE (10 * NS_PER_S)
/* The files take at most one part in this many of the free space, so no real fetch lacks room. */
#define SPACE_SHARE 8

/* Comes with the file's descriptor. */
struct offer {
    uint64_t digest;
    uint64_t size;
};

struct spool {
    int fd;
    struct offer offer;
    uint64_t received;
};

/* A message of one offer and one descriptor. */
struct envelope {
    struct msghdr header;
    struct iovec content;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void envelope_init(struct envelope *envelope, struct offer *offer)
{
    *envelope = (struct envelope){.header = {.msg_iov = &envelope->content,
                                             .msg_iovlen = 1,
                                             .msg_control = envelope->control,
                                             .msg_controllen = sizeof(envelope->control)},
                                  .content = {offer, sizeof(*offer)}};
}

static int open_socket(const char *name, const char *path, bool to_listen)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct stat directory;
    if (stat(path_parent(path).text, &directory) != 0)
        return -1;
    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "pmwal-ahead-%x-%jx-%jx-%.24s",
             geteuid(), (uintmax_t)directory.st_dev, (uintmax_t)directory.st_ino, name);
    socklen_t length = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 ||
        (to_listen ? bind(fd, (struct sockaddr *)&address, length) == 0 && listen(fd, 1) == 0
                   : connect(fd, (struct sockaddr *)&address, length) == 0))
        return fd;
    close(fd);
    return -1;
}

/* An abstract socket has no permissions. */
static bool is_same_user(int connection)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           peer.uid == geteuid();
}

/* It is 0 unless the segment is in the archive, and finished. */
static bool ask_digest(struct client *client, const char *name, uint64_t *digest, struct error *err)
{
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    Pmwal__FileName request = PMWAL__FILE_NAME__INIT;
    request.name = (char *)name;
    request.digest_only = true;
    bool answered =
        client_ask(client, REQUEST(GET, get, &request), PMWAL__REPLY__KIND_FILE, &reply, err);
    *digest = answered ? reply->file->digest : 0;
    return answered || err->kind != ERROR_UNREACHABLE;
}

static bool begin_file(void *context, const Pmwal__Reply *reply, struct error *err)
{
    struct spool *spool = context;
    if (reply->kind_case != PMWAL__REPLY__KIND_FILE || reply->file->digest == 0)
        return fail(err, "the segment may yet change");
    spool->received = 0;
    spool->offer = (struct offer){reply->file->digest, reply->file->size};
    return posix_fallocate(spool->fd, 0, (off_t)reply->file->size) == 0 || fail(err, "no room");
}

static bool add_data(void *context, const void *data, size_t size, struct error *err)
{
    struct spool *spool = context;
    spool->received += size;
    return file_write(spool->fd, "a segment", spool->received - size, data, size, err);
}

/* Reading a local store, where this user may, spares the third of the work that is the socket's. */
static bool fill(struct spool *spool, const struct client *parents, const char *name)
{
    AUTO_CLIENT struct client client = client_for(parents->conninfo, parents->settings);
    struct exchange exchange = {.on_reply = begin_file, .on_data = add_data, .context = spool};
    Pmwal__FileName file = PMWAL__FILE_NAME__INIT;
    const Pmwal__Request *request = REQUEST(GET, get, &file);
    struct error ignored;
    file.name = (char *)name;
    client.silence = SILENCE;
    return ((!client.conninfo &&
             client_read_store(client.settings, request, &exchange, &ignored)) ||
            client_call(&client, request, &exchange, &ignored)) &&
           spool->received == spool->offer.size;
}

/* A descriptor that is readable once the server in the working directory has ended, or -1. */
static int watch_postmaster(void)
{
    AUTO_FREE char *text = pgdata_read(".", "postmaster.pid");
    return text ? (int)syscall(SYS_pidfd_open, (pid_t)strtol(text, NULL, 10), 0) : -1;
}

/* An open file would keep a stopped server's file system from being unmounted. */
static void offer_file(int listener, int postmaster, struct spool *spool)
{
    struct pollfd waits[] = {{listener, POLLIN, 0}, {postmaster, POLLIN, 0}};
    struct envelope envelope;
    if (poll(waits, COUNT_OF(waits), OFFER_MS) <= 0)
        return;
    AUTO_CLOSE int connection = accept(listener, NULL, NULL);
    envelope_init(&envelope, &spool->offer);
    struct cmsghdr *rights = CMSG_FIRSTHDR(&envelope.header);
    *rights = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &spool->fd, sizeof(int));
    if (is_same_user(connection))
        sendmsg(connection, &envelope.header, MSG_NOSIGNAL);
}

/* It always exits 0: a postmaster that is process 1 inherits it, and would take more for a crash.
 */
static _Noreturn void serve_segment(int listener, const struct client *parents, const char *name,
                                    const char *path)
{
    if (detach_with_input(listener)) {
        int postmaster = watch_postmaster();
        struct spool spool = {.fd = open(path_parent(path).text, O_TMPFILE | O_RDWR, FILE_MODE)};
        if (spool.fd >= 0 && fill(&spool, parents, name))
            offer_file(STDIN_FILENO, postmaster, &spool);
    }
    _exit(EXIT_SUCCESS);
}

void fetch_ahead_start(struct client *client, struct wal_name given, uint32_t segment_size,
                       const char *path, int count)
{
    struct cluster_identity cluster = {.segment_size = segment_size};
    if (segment_size == 0 ||
        disk_space_of(path).available / SPACE_SHARE < (uint64_t)count * segment_size)
        return;
    lsn_t start = wal_name_start(&cluster, given);
    for (int i = 0; i < count; i++) {
        start += segment_size;
        struct wal_name_text next =
            wal_name_format(wal_name_at(&cluster, given.timeline, start, WAL_SEGMENT));
        AUTO_CLOSE int listener = open_socket(next.text, path, true);
        struct error ignored;
        uint64_t digest;
        if (listener < 0)
            continue;
        if (!ask_digest(client, next.text, &digest, &ignored) || digest == 0 ||
            connection_has_abandoned_thread())
            return;
        if (fork() == 0)
            serve_segment(listener, client, next.text, path);
    }
}

static int receive_file(int connection, struct offer *offer)
{
    struct envelope envelope;
    int fd = -1;
    envelope_init(&envelope, offer);
    if (poll(&(struct pollfd){connection, POLLIN, 0}, 1, -1) <= 0 ||
        recvmsg(connection, &envelope.header, MSG_CMSG_CLOEXEC) <= 0)
        return -1;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&envelope.header);
    if (rights && rights->cmsg_type == SCM_RIGHTS)
        memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
    return fd;
}

bool fetch_ahead_take(struct client *client, const char *name, const char *draft, int *fd,
                      Pmwal__File *header, struct error *err)
{
    AUTO_CLOSE int connection = open_socket(name, draft, false);
    struct offer offer = {0};
    struct error ignored;
    uint64_t digest;
    if (connection < 0 || !is_same_user(connection))
        return true;
    if (!ask_digest(client, name, &digest, err))
        return false;
    AUTO_CLOSE int offered = digest != 0 ? receive_file(connection, &offer) : -1;
    if (offered < 0 || offer.digest != digest || !file_remove(draft, &ignored) ||
        linkat(AT_FDCWD, path_format("/proc/self/fd/%d", offered).text, AT_FDCWD, draft,
               AT_SYMLINK_FOLLOW) != 0)
        return true;
    *fd = offered;
    offered = -1;
    header->size = header->length = offer.size;
    header->finished = true;
    header->digest = digest;
    return true;
}
