/* pmwal complete-wal. It only fetches: the server counts the answers, and checks their WAL. */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/text.h"
#include "cli/command.h"
#include "cli/complete_wal/completion.h"

#define DEFAULT_TIMEOUT_S 10
/* One that answers late may be the only one to know of a failover. */
#define GRACE NS_PER_S

static void completion_close(struct completion *completion)
{
    for (size_t i = 0; i < completion->group.count; i++) {
        client_free_reply(&completion->responses[i].reply);
        if (*completion->responses[i].draft.text)
            unlink(completion->responses[i].draft.text);
    }
    group_close(&completion->group);
}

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
    group_run(&completion->group, completion_try, NULL, completion);
    FOR_EACH_MEMBER (member, &completion->group) {
        failures += !member->answered;
        if (!member->answered)
            warn_of_daemon(member, "would not count", &member->error);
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
    group_run(&completion->group, completion_ask, completion_has_enough, completion);
    return completion_conclude(completion, err);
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
