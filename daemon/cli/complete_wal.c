/* pmwal complete-wal. It only fetches: the server counts the answers, and checks their WAL. */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/command.h"
#include "client/status.h"
#include "quorum/agreement.h"
#include "quorum/marker.h"

#define DEFAULT_TIMEOUT_S 10
/* One that answers late may be the only one to know of a failover. */
#define GRACE NS_PER_S
#define TRIES 3

#define OVERRIDE "create incomplete_wal.signal in its data directory"
/* A server that waits takes no connections, so ALTER SYSTEM is no way on. */
#define CORRECT                                                                                    \
    "correct wal_complete_command in the server's configuration file, and run \"pg_ctl reload\""

/* What one daemon has said. During the round it belongs to the member's thread. */
struct response {
    Pmwal__Reply *reply; /* its latest status; NULL if it gave none */
    struct answer answer;
    struct path draft; /* of its answer; empty unless there is a file to remove */
    int fd;
    uint64_t written;
    bool write_failed;
};

struct completion {
    struct marker marker;  /* in a trial without one, only system_id is set, or is 0 */
    struct path directory; /* for the answers */
    struct stat wal_directory;
    int64_t timeout;
    struct group group;
    struct response responses[DAEMONS_MAX];
};

static void completion_close(struct completion *completion)
{
    for (size_t i = 0; i < completion->group.count; i++) {
        client_free_reply(&completion->responses[i].reply);
        if (*completion->responses[i].draft.text)
            unlink(completion->responses[i].draft.text);
    }
    group_close(&completion->group);
}

static const struct response *response_of(const struct completion *completion,
                                          const struct member *member)
{
    return &completion->responses[member - completion->group.members];
}

static const Pmwal__Status *status_of(const struct completion *completion,
                                      const struct member *member)
{
    const Pmwal__Reply *reply = response_of(completion, member)->reply;
    return reply ? reply->status : NULL;
}

static bool is_of_cluster(const struct marker *marker, const Pmwal__Status *status)
{
    return status && status_is_of_cluster(status, marker->system_id);
}

/* What root leaves in pg_wal, the server could not remove. */
static bool give_to_server(const struct completion *completion, int fd, const char *path,
                           struct error *err)
{
    const struct stat *owner = &completion->wal_directory;
    return geteuid() != 0 || fchown(fd, owner->st_uid, owner->st_gid) == 0 ||
           fail_errno(err, "could not change the owner of \"%s\"", path);
}

/* ---- Asking one daemon ---- */

#define WRONG_DAEMON                                                                               \
    "See that this command names the right daemon, and that it has the right store."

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

static bool ask_daemon(struct member *member, void *context, struct error *err)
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

static bool try_daemon(struct member *member, void *context, struct error *err)
{
    const struct completion *completion = context;
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    return client_status(&member->client, &reply, err) &&
           check_cluster(&completion->marker, reply->status, err) &&
           remote_wal_may_read(&member->client, err);
}

/* For an error that has none. Only its text tells a refusal from another failure. */
static const char *way_on(const struct error *why)
{
    if (strstr(why->message, "password authentication failed") ||
        strstr(why->message, "no password supplied"))
        return "Check the account's name, and its password in the ~/.pgpass of the server's user.";
    if (strstr(why->message, "needs the role"))
        return "Name an account that has it, or add it with \"pmwal user add --replace --roles\".";
    return why->kind == ERROR_UNREACHABLE ? "If it is down, start it. Else check its address." : "";
}

static void warn_of(const struct member *member, const char *verdict, const struct error *why)
{
    const char *hint = *why->hint ? why->hint : way_on(why);
    log_message(LEVEL_WARNING, "%s%s %s: %s%s%s",
                member->client.conninfo ? "the daemon at " : "the local daemon",
                member->client.conninfo ? member->label.text : "", verdict, why->message,
                *hint ? ". " : "", hint);
}

/* ---- All of them ---- */

static bool answers_for(const struct completion *completion, const struct member *member,
                        const char *identity)
{
    return !member->pending && member->answered &&
           strcmp(status_of(completion, member)->store_id, identity) == 0;
}

/* Another daemon that has answered for the same store: one of the two has a copy. NULL if none. */
static const struct member *find_twin(const struct completion *completion,
                                      const struct member *member)
{
    const Pmwal__Status *ours = status_of(completion, member);
    FOR_EACH_MEMBER (other, &completion->group) {
        if (!answers_for(completion, other, ours->store_id))
            continue;
        const Pmwal__Status *theirs = status_of(completion, other);
        if (theirs->start_time != ours->start_time ||
            strcmp(theirs->archive_dir, ours->archive_dir) != 0)
            return other;
    }
    return NULL;
}

/* NULL unless exactly one daemon has answered for it, however often that was named. */
static const struct member *find_answer(const struct completion *completion,
                                        const struct listed_receiver *receiver)
{
    FOR_EACH_MEMBER (member, &completion->group)
        if (answers_for(completion, member, receiver->identity))
            return find_twin(completion, member) ? NULL : member;
    return NULL;
}

static size_t count_answers(const struct completion *completion)
{
    size_t count = 0;
    for (size_t i = 0; i < completion->marker.count; i++)
        count += find_answer(completion, &completion->marker.receivers[i]) != NULL;
    return count;
}

static bool has_enough(const struct group *group, void *context)
{
    const struct completion *completion = context;
    (void)group;
    return count_answers(completion) >= completion->marker.needed;
}

/* The server reads the answers at once, and asks again after a crash, so they need no sync. */
static bool publish_answers(const struct completion *completion, struct error *err)
{
    for (size_t i = 0; i < completion->marker.count; i++) {
        const struct listed_receiver *receiver = &completion->marker.receivers[i];
        const struct member *member = find_answer(completion, receiver);
        if (!member)
            continue;
        const struct response *response = response_of(completion, member);
        struct path path = path_format("%s/%s", completion->directory.text, receiver->identity);
        if (rename(response->draft.text, path.text) != 0)
            return fail_errno(err, "could not rename \"%s\" to \"%s\"", response->draft.text,
                              path.text);
        say("Daemon \"%s\" has WAL up to " LSN_FORMAT " on timeline %u.", receiver->name,
            LSN_ARGS(response->answer.end), response->answer.timeline);
    }
    return true;
}

static bool check_not_replaced(const struct completion *completion, struct error *err)
{
    uint32_t timeline = completion->marker.timeline;
    const Pmwal__Status *fenced = NULL;
    FOR_EACH_MEMBER (member, &completion->group) {
        const Pmwal__Status *status = status_of(completion, member);
        if (!is_of_cluster(&completion->marker, status))
            continue;
        uint32_t newest = status_newest_timeline(status);
        if (newest > timeline) {
            fail(err, "this server is on timeline %u, and daemon \"%s\" has followed timeline %u",
                 timeline, status->application_name, newest);
            return with_hint(err, "Another server has taken over. Stop this one, and make it a "
                                  "standby with \"pmwal rejoin\".");
        }
        fenced = status->fenced_timeline >= timeline ? status : fenced;
    }
    if (!fenced)
        return true;
    fail(err, "daemon \"%s\" has fenced this server's timeline %u", fenced->application_name,
         timeline);
    return with_hint(err, "Finish the failover, and make this server a standby with \"pmwal "
                          "rejoin\". If no server was or will be promoted, run \"pmwal unfence\".");
}

static bool check_enough(const struct completion *completion, struct error *err)
{
    const struct marker *marker = &completion->marker;
    size_t count = count_answers(completion);
    struct path missing = {""};
    if (count >= marker->needed)
        return true;
    for (size_t i = 0; i < marker->count; i++)
        if (!find_answer(completion, &marker->receivers[i]))
            missing = path_format("%.600s%s\"%s\"", missing.text, *missing.text ? ", " : "",
                                  marker->receivers[i].name);
    fail(err, "%zu of the %zu daemon%s that the server needs %s answered: waiting for %s%s", count,
         marker->needed, plural(marker->needed), count == 1 ? "has" : "have",
         marker->needed < marker->count ? "more of " : "", missing.text);
    return with_hint(err, "The warnings say what to do about each daemon that was asked. If this "
                          "command is wrong, or leaves one out, " CORRECT ". To start the server "
                          "without commits that only those daemons have, " OVERRIDE ".");
}

static void report_failures(const struct completion *completion)
{
    FOR_EACH_MEMBER (member, &completion->group) {
        struct error why = member->error;
        if (member->answered && !find_twin(completion, member))
            continue;
        if (member->answered) {
            error_set(&why, ERROR_CONFLICT, "another daemon has the same name and store");
            error_set_hint(&why, "Stop the one that has a copy, or leave it out of this command.");
        }
        warn_of(member, "does not count", &why);
    }
}

/* ---- The directory ---- */

/* A wrong path must not pass for a server that needs nothing. */
static bool find_wal_directory(const char *path, struct stat *status, struct error *err)
{
    if (strlen(path) >= DIRECTORY_MAX)
        fail(err, "path \"%.60s...\" is longer than %d bytes", path, DIRECTORY_MAX - 1);
    else if (stat(path, status) != 0)
        fail_errno(err, "could not find \"%s\"", path);
    else if (!S_ISDIR(status->st_mode) || access(path_format("%s/pg_wal", path).text, F_OK) == 0)
        fail(err, "\"%s\" is not a server's pg_wal", path);
    else
        return true;
    return with_hint(err, "In wal_complete_command, give %%p.");
}

static bool read_marker(const char *path, struct marker *marker, struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t size;
    if (!file_read_text(path, MARKER_SIZE_MAX, &text, &size, err))
        return false;
    if (marker_parse(text, size, marker, err))
        return true;
    error_add_context(err, "invalid marker \"%s\"", path);
    return with_hint(err, "If a later release wrote it, upgrade pmwal. If it is damaged, fail over "
                          "or restore a base backup, which loses no commit.");
}

static bool create_directory(const struct completion *completion, struct error *err)
{
    const char *path = completion->directory.text;
    if (mkdir(path, completion->wal_directory.st_mode & ACCESSPERMS) != 0)
        return errno == EEXIST || fail_errno(err, "could not create directory \"%s\"", path);
    AUTO_CLOSE int fd = file_open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, err);
    return fd >= 0 && give_to_server(completion, fd, path, err);
}

struct cluster_search {
    const char *wal;
    uint64_t system_id;
};

/* Stops at the first segment that has a header. */
static bool look_for_cluster(void *context, const char *name, struct error *err)
{
    struct cluster_search *search = context;
    struct path path = path_format("%s/%s", search->wal, name);
    char header[WAL_LONG_HEADER_SIZE];
    struct wal_name parsed;
    struct cluster_identity cluster;
    if (!wal_name_parse(name, &parsed, err) || parsed.kind != WAL_SEGMENT)
        return true;
    AUTO_CLOSE int fd = file_open(path.text, O_RDONLY, err);
    if (fd < 0 || !file_read(fd, path.text, 0, header, sizeof(header), err) ||
        !wal_read_identity(header, &cluster, err))
        return true;
    search->system_id = cluster.system_id;
    return false;
}

/* The server runs this command only with a marker, so someone is trying it out. */
static bool try_daemons(const char *wal, struct completion *completion, struct error *err)
{
    struct cluster_search search = {.wal = wal};
    size_t failures = 0;
    if (!directory_each(wal, look_for_cluster, &search, err) && !search.system_id)
        return false;
    completion->marker.system_id = search.system_id;
    group_run(&completion->group, try_daemon, NULL, completion);
    FOR_EACH_MEMBER (member, &completion->group) {
        failures += !member->answered;
        if (!member->answered)
            warn_of(member, "would not count", &member->error);
    }
    size_t count = completion->group.count;
    if (failures == 0) {
        say("After a crash, this command could read the WAL of %zu daemon%s.", count,
            plural(count));
        return true;
    }
    fail(err, "after a crash, this command could not use %zu of its %zu daemon%s", failures, count,
         plural(count));
    return with_hint(err, "The warnings say what to do about each. Then run it again.");
}

static bool complete(const struct invocation *call, struct completion *completion,
                     struct error *err)
{
    const char *wal = call->operands[0];
    if (!find_wal_directory(wal, &completion->wal_directory, err))
        return false;
    struct path marker = path_format("%s/" MARKER_NAME, wal);
    group_init(&completion->group, &call->daemons, &call->settings, completion->timeout);
    if (path_is_missing(marker.text)) {
        say("There is no \"%s\", so the server has all its WAL.", marker.text);
        return try_daemons(wal, completion, err);
    }
    completion->directory = path_format("%s/" MARKER_ANSWERS, wal);
    if (!read_marker(marker.text, &completion->marker, err) || !create_directory(completion, err))
        return false;
    completion->group.grace = GRACE;
    group_run(&completion->group, ask_daemon, has_enough, completion);
    report_failures(completion);
    return publish_answers(completion, err) && check_not_replaced(completion, err) &&
           check_enough(completion, err);
}

static int run_complete_wal(const struct invocation *call)
{
    CLEANUP(completion_close) struct completion completion = {0};
    struct error err;
    int timeout = DEFAULT_TIMEOUT_S;
    if (!option_number(call, "timeout", &timeout, &err))
        return command_usage_error(call, "%s", err.message);
    if (timeout == 0)
        return command_usage_error(call, "--timeout must be at least 1");
    completion.timeout = timeout * NS_PER_S;
    return complete(call, &completion, &err) ? EXIT_OK : command_fail(call, &err);
}

const struct command complete_wal_command = {
    .name = "complete-wal",
    .operands = "DIR",
    .summary = "Give a crashed primary its last WAL, as its wal_complete_command",
    .description =
        "Under `wal_direct_commit = remote`, a primary that crashes may lack its newest commits. "
        "This reads from DIR, its `pg_wal`, which stores acknowledged them, asks all daemons at "
        "once, and leaves their WAL there for the server to check. It needs the role `read`. With "
        "`-D` or `-c` it also works while the daemon is down, and changes nothing in the store.\n"
        "It exits 0 if enough of those stores have answered to hold every acknowledged commit. "
        "A store that was replaced, is damaged or is in doubt does "
        "not count. It exits 1 if too few answer, or if any daemon has fenced the server's "
        "timeline or has followed a later one. The server then waits, and runs it again.\n"
        "If DIR names no stores, the server needs nothing. The command then only tries each "
        "daemon, and exits 1 if one cannot be reached or read, or is of another cluster.",
    .example = "pmwal complete-wal pg_wal\n"
               "pmwal complete-wal --server wal1 --server wal2 --server wal3 pg_wal",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL | TAKES_PEERS,
    .options =
        (const struct command_option[]){
            {"timeout", 0, "SECONDS", "How long a daemon may be silent. The default is 10.", NULL},
            {0},
        },
    .run = run_complete_wal,
};
