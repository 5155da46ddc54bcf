#include <microhttpd.h>

#include "admin/metrics/exposition.h"
#include "admin/metrics/metrics.h"
#include "base/text.h"
#include "config/address.h"
#include "server/sockets.h"

#define CONNECTIONS_MAX 64
#define IDLE_SECONDS 30
#define PLAIN_TEXT "text/plain; charset=utf-8"
#define PROMETHEUS_TEXT "text/plain; version=0.0.4; charset=utf-8"

struct metrics {
    const struct admin_env *daemon;
    int listener; /* until the server takes it over */
    struct MHD_Daemon *server;
};

static unsigned write_health(FILE *out, const Pmwal__Status *status)
{
    bool working = status_is_working(status);
    fprintf(out, "%s\n", status->state);
    for (size_t i = 0; i < status->n_problems; i++) {
        print_escaped(out, status->problems[i]);
        fputc('\n', out);
    }
    return working && status->n_problems == 0 ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE;
}

struct page {
    FILE *out;
    bool health;
    unsigned code;
};

static bool write_status(void *context, const Pmwal__Reply *reply, struct error *err)
{
    (void)err;
    struct page *page = context;
    if (page->health)
        page->code = write_health(page->out, reply->status);
    else
        metrics_write(page->out, reply->status);
    return true;
}

static unsigned write_page(struct metrics *metrics, const char *method, const char *path, FILE *out)
{
    struct error err;
    struct page page = {out, .health = strcmp(path, "/health") == 0, .code = MHD_HTTP_OK};
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
        return MHD_HTTP_METHOD_NOT_ALLOWED;
    if (!page.health && strcmp(path, "/metrics") != 0) {
        fputs("pmwal serves /metrics and /health\n", out);
        return MHD_HTTP_NOT_FOUND;
    }
    if (!request_serve(metrics->daemon, EMPTY_REQUEST(STATUS, status),
                       &(struct exchange){.on_reply = write_status, .context = &page}, &err)) {
        fprintf(out, "%s\n", err.message);
        return MHD_HTTP_INTERNAL_SERVER_ERROR;
    }
    return page.code;
}

static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **request)
{
    (void)version, (void)upload;
    /* An answer before the whole request has been read would close the connection. */
    if (!*request || *upload_size > 0) {
        *request = context;
        *upload_size = 0;
        return MHD_YES;
    }
    AUTO_FREE char *body = NULL;
    size_t size;
    FILE *out = open_memstream(&body, &size);
    if (!out)
        return MHD_NO;
    unsigned code = write_page(context, method, path, out);
    struct MHD_Response *response =
        fclose(out) == 0 ? MHD_create_response_from_buffer(size, body, MHD_RESPMEM_MUST_COPY)
                         : NULL;
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            strcmp(path, "/metrics") == 0 ? PROMETHEUS_TEXT : PLAIN_TEXT);
    if (code == MHD_HTTP_METHOD_NOT_ALLOWED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    enum MHD_Result result = MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return result;
}

/* The HTTP server takes one socket. For all interfaces that is an IPv6 one, which accepts IPv4
 * too. For a name it is the IPv4 address, which every client tries. */
static bool open_listener(const char *text, int *listener, struct error *err)
{
    struct address address;
    struct addrinfo *found;
    if (!address_parse(text, &address, err))
        return false;
    int code =
        getaddrinfo(address.host[0] ? address.host : NULL, address.port,
                    &(struct addrinfo){.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM}, &found);
    if (code != 0) {
        fail(err, "could not resolve metrics_listen \"%s\": %s", text, gai_strerror(code));
        return with_hint(err, "Set it to an address of this machine, as in localhost:9480.");
    }
    int preferred = address.host[0] ? AF_INET : AF_INET6;
    errno = 0;
    for (int pass = 0; pass < 2; pass++)
        for (struct addrinfo *each = found; each; each = each->ai_next)
            if (*listener < 0 && errno != EADDRINUSE && (each->ai_family == preferred) == !pass)
                *listener = tcp_listen(each, false);
    if (*listener < 0) {
        error_set_errno(err, "could not listen for metrics on \"%s\"", text);
        error_set_hint(err, "Set metrics_listen to a free port on an address of this machine.");
    }
    freeaddrinfo(found);
    return *listener >= 0;
}

bool metrics_open(const struct admin_env *daemon, const char *address, struct metrics **result,
                  struct error *err)
{
    if (!address[0])
        return true;
    CLEANUP(metrics_close) struct metrics *metrics = malloc(sizeof(*metrics));
    if (!metrics)
        return fail_memory(err);
    *metrics = (struct metrics){.daemon = daemon, .listener = -1};
    if (!open_listener(address, &metrics->listener, err))
        return false;
    log_message(LEVEL_INFO, "serving /metrics and /health on %s", address);
    *result = TAKE(metrics);
    return true;
}

bool metrics_start(struct metrics *metrics, struct error *err)
{
    if (!metrics)
        return true;
    metrics->server = MHD_start_daemon(MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
                                       answer, metrics, MHD_OPTION_LISTEN_SOCKET, metrics->listener,
                                       MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX,
                                       MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);
    metrics->listener = -1;
    return metrics->server || fail_errno(err, "could not start the server for metrics");
}

void metrics_close(struct metrics **metrics)
{
    if (!*metrics)
        return;
    if ((*metrics)->server)
        MHD_stop_daemon((*metrics)->server);
    cleanup_close(&(*metrics)->listener);
    free(TAKE(*metrics));
}
