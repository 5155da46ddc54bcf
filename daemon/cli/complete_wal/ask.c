/* Asks one daemon for its last WAL. */
#include <fcntl.h>

#include "cli/complete_wal/completion.h"
#include "quorum/agreement.h"

#define TRIES 3
#define WRONG_DAEMON                                                                               \
    "See that this command names the right daemon, and that it has the right store."

bool give_to_server(const struct completion *completion, int fd, const char *path,
                    struct error *err)
{
    const struct stat *owner = &completion->wal_directory;
    return geteuid() != 0 || fchown(fd, owner->st_uid, owner->st_gid) == 0 ||
           fail_errno(err, "could not change the owner of \"%s\"", path);
}

static bool check_cluster(const struct marker *marker, const Pmwal__Status *status,
                          struct error *err)
{
    if (!marker->system_id || !*status->system_id || is_of_cluster(marker, status))
        return true;
    fail(err, "it is of another cluster, %.24s", status->system_id);
    return with_hint(err, WRONG_DAEMON);
}

static bool is_listed_and_sound(const struct marker *marker, const Pmwal__Status *status,
                                struct error *err)
{
    if (!check_cluster(marker, status, err))
        return false;
    const struct listed_receiver *listed = marker_find(marker, status->store_id);
    if (listed && strcasecmp(listed->name, status->application_name) != 0) {
        fail(err, "it is named \"%.64s\", so its store may be only a copy of that of \"%s\"",
             status->application_name, listed->name);
        return with_hint(err, "If it is that daemon, give it that application_name. While it is "
                              "down, use -c, not -D.");
    }
    if (listed)
        return daemon_knows_end(status, err) &&
               (status->timeline <= marker->timeline ||
                fail(err, "it has gone on to timeline %u", status->timeline));
    if (!*status->store_id && status->timeline != 0)
        return fail(err, "it is of a release without direct commit");
    for (size_t i = 0; i < marker->count; i++) {
        if (strcasecmp(marker->receivers[i].name, status->application_name) != 0)
            continue;
        fail(err, "its store is not the one that acknowledged commits as \"%s\"",
             marker->receivers[i].name);
        return with_hint(err, WRONG_DAEMON " If that was replaced, put back the old one.");
    }
    fail(err, "it is named \"%.64s\", and the server was not counting on its store \"%.300s\"",
         status->application_name, status->archive_dir);
    return with_hint(err, "That is harmless, unless this command was meant to name another.");
}

static bool append(void *context, const void *data, size_t size, struct error *err)
{
    struct response *response = context;
    response->written += size;
    response->write_failed =
        !file_write(response->fd, response->draft.text, response->written - size, data, size, err);
    return !response->write_failed;
}

/* On failure, `reached` is the end of the segment that it could not copy. */
static bool write_answer(const struct marker *marker, const struct remote_wal *wal,
                         struct response *response, lsn_t *reached, struct error *err)
{
    const struct answer *answer = &response->answer;
    struct path header = path_format(
        "1 %" PRIu64 " %u " LSN_FORMAT " " LSN_FORMAT " " LSN_FORMAT " " LSN_FORMAT "\n",
        marker->system_id, answer->timeline, LSN_ARGS(answer->run), LSN_ARGS(answer->flushed),
        LSN_ARGS(answer->start), LSN_ARGS(answer->end));
    *reached = UINT64_MAX;
    response->written = 0;
    if (ftruncate(response->fd, 0) != 0)
        return fail_errno(err, "could not write \"%s\"", response->draft.text);
    if (!append(response, header.text, strlen(header.text), err))
        return false;
    for (lsn_t from = answer->start; from < answer->end; from = *reached) {
        *reached = min_u64(segment_end(&wal->cluster, from), answer->end);
        if (!remote_wal_copy(wal, from, *reached, append, response, err))
            return false;
    }
    return true;
}

static bool fetch_answer(const struct marker *marker, struct client *client,
                         struct response *response, struct error *err)
{
    const Pmwal__Status *status = response->reply->status;
    struct answer *answer = &response->answer;
    CLEANUP(remote_wal_close) struct remote_wal wal = {0};
    *answer = marker_answer(marker, status->timeline, status->run, status->flushed_lsn,
                            status->durable_lsn);
    if (answer->start < answer->end) {
        if (!remote_wal_open(client, status->segment_size, status->timeline, &wal, err))
            return false;
        /* Earlier segments bear another timeline's name. */
        lsn_t first = segment_start(&wal.cluster, wal_history_last(&wal.history)->begin);
        answer->start = max_u64(answer->start, min_u64(first, answer->flushed));
    }
    /* The store may begin later than was asked for. Only its tail is indispensable. */
    for (lsn_t reached; !write_answer(marker, &wal, response, &reached, err);
         answer->start = reached)
        if (reached > answer->flushed || reached == answer->end || response->write_failed ||
            err->kind == ERROR_UNREACHABLE)
            return with_context(err, "could not fetch its WAL");
    return true;
}

/* Within one run WAL only grows, and what came later was too late to release a commit. */
static bool still_has_answer(const Pmwal__Status *before, const Pmwal__Status *after)
{
    return strcmp(before->store_id, after->store_id) == 0 && before->timeline == after->timeline &&
           before->run == after->run && before->durable_lsn <= after->durable_lsn;
}

/* The earlier status stays if there is no new one. */
static bool renew_status(const struct completion *completion, struct client *client,
                         struct response *response, bool *unchanged, struct error *err)
{
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    client->timeout = completion->timeout;
    if (!client_status(client, &reply, err))
        return false;
    /* WAL may take long, on a slow link. */
    client->timeout = 0;
    client->silence = completion->timeout;
    *unchanged = response->reply && still_has_answer(response->reply->status, reply->status);
    client_free_reply(&response->reply);
    response->reply = TAKE(reply);
    return is_listed_and_sound(&completion->marker, response->reply->status, err);
}

bool completion_ask(struct member *member, void *context, struct error *err)
{
    struct completion *completion = context;
    size_t index = (size_t)(member - completion->group.members);
    struct response *response = &completion->responses[index];
    bool unchanged;
    /* Any account gets the status, and a trial seldom finds a tail to fetch. */
    if (!renew_status(completion, &member->client, response, &unchanged, err) ||
        !remote_wal_may_read(&member->client, err))
        return false;
    response->draft = path_format("%s/part-%d-%zu", completion->directory.text, getpid(), index);
    if (!file_remove(response->draft.text, err))
        return false;
    AUTO_CLOSE int fd = response->fd =
        file_open(response->draft.text, O_WRONLY | O_CREAT | O_EXCL, err);
    if (fd < 0 || !give_to_server(completion, fd, response->draft.text, err))
        return false;
    for (int tries = 0; tries < TRIES; tries++) {
        struct error cause;
        bool fetched = fetch_answer(&completion->marker, &member->client, response, err);
        if (!fetched && err->kind == ERROR_UNREACHABLE)
            return false;
        if (!renew_status(completion, &member->client, response, &unchanged, &cause)) {
            *err = cause;
            return false;
        }
        if (unchanged)
            return fetched;
    }
    return fail(err, "its WAL keeps changing");
}

bool completion_try(struct member *member, void *context, struct error *err)
{
    const struct completion *completion = context;
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    return client_status(&member->client, &reply, err) &&
           check_cluster(&completion->marker, reply->status, err) &&
           remote_wal_may_read(&member->client, err);
}
