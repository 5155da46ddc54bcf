/* Has the private server replay the planned WAL, and confirms where it ended.
 *
 * The server has no recovery target. It gets WAL that is cut at the plan's end, and no file beyond,
 * so it can neither go too far nor fail on a segment that it reads ahead. */
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/pgdata.h"
#include "cli/postgres_text.h"
#include "cli/restore/feeder.h"
#include "cli/restore/meter.h"
#include "cli/restore/server.h"
#include "pgproto/replication.h"

#define LOOK_INTERVAL_MS 20

struct replay {
    struct restore *restore;
    struct wal_history history; /* the plan's, without the timelines that begin after its end */
    struct feeder feeder;
    struct private_server server;
    struct meter meter;
};

static void replay_close(struct replay *replay)
{
    meter_erase(&replay->meter);
    private_server_kill(&replay->server);
    feeder_free(&replay->feeder);
}

static struct path in_pg_wal(const struct restore *restore, const char *name)
{
    return path_format("%s/pg_wal/%s", restore->data.text, name);
}

static uint32_t last_timeline(const struct replay *replay)
{
    return wal_history_last(&replay->history)->timeline;
}

static struct path history_path(const struct restore *restore, uint32_t timeline)
{
    return in_pg_wal(restore, wal_name_format(wal_history_name(timeline)).text);
}

/* Only the last is needed for replay. The others are for standbys of the restored server. */
static bool put_histories(const struct replay *replay, struct error *err)
{
    const struct restore *restore = replay->restore;
    for (size_t i = 0; i < replay->history.count; i++) {
        uint32_t timeline = replay->history.branches[i].timeline;
        struct path path = history_path(restore, timeline);
        if (timeline == 1)
            continue;
        if (!pgdata_write(restore->data.text, path.text, "", err))
            return false;
        AUTO_CLOSE int fd = file_open(path.text, O_WRONLY, err);
        if (fd < 0 || (!wal_fetch_history(restore, timeline, fd, err) &&
                       (timeline == last_timeline(replay) || !file_remove(path.text, err))))
            return false;
    }
    return true;
}

/* The server takes the first timeline without a history file for its own. That must be one which
 * no daemon has met or fenced. */
static bool give_history(const struct replay *replay, uint32_t timeline, struct error *err)
{
    const struct restore *restore = replay->restore;
    if (timeline <= last_timeline(replay) || timeline > restore->newest_timeline)
        return fail_as(err, ERROR_ABSENT, "there is no such timeline");
    AUTO_CLOSE int fd =
        file_open(in_pg_wal(restore, "RECOVERYHISTORY").text, O_WRONLY | O_CREAT, err);
    return fd >= 0;
}

/* For what it is refused, the server looks in pg_wal, which has the files that it got before. */
static bool give(struct replay *replay, const char *text, struct error *err)
{
    const struct restore *restore = replay->restore;
    const struct cluster_identity *cluster = &restore->cluster;
    lsn_t from = segment_start(cluster, restore->backup->facts->start_lsn);
    struct wal_name name;
    if (!wal_name_parse(text, &name, err))
        return false;
    if (name.kind == WAL_HISTORY)
        return give_history(replay, name.timeline, err);
    lsn_t start = wal_name_start(cluster, name);
    if (name.timeline != wal_history_file_timeline(&replay->history, cluster, start))
        return fail_as(err, ERROR_ABSENT, "the segment is of another timeline");
    if (start >= from)
        meter_show(&replay->meter, "Replaying", start - from, restore->end - from);
    return feeder_take(&replay->feeder, start, in_pg_wal(restore, "RECOVERYXLOG").text, err);
}

/* A name is written at once, and the next only after the answer. */
static bool answer_request(struct replay *replay, struct error *err)
{
    int fd = replay->server.requests;
    char name[sizeof(struct wal_name_text)] = "";
    if (poll(&(struct pollfd){fd, POLLIN, 0}, 1, LOOK_INTERVAL_MS) <= 0 ||
        read(fd, name, sizeof(name) - 1) <= 0)
        return true;
    name[strcspn(name, "\n")] = '\0';
    bool given = give(replay, name, err);
    if (!given && err->kind != ERROR_ABSENT)
        return false;
    send(fd, given ? "0\n" : "1\n", 2, MSG_NOSIGNAL);
    return true;
}

static bool confirm_end(struct replay *replay, struct error *err)
{
    struct restore *restore = replay->restore;
    AUTO_HISTORY struct wal_history history = {0};
    AUTO_FREE char *control = NULL;
    AUTO_FREE char *text = NULL;
    size_t size;
    if (!user_run(restore, WORDS("pg_controldata", "-D", restore->data.text), &control, err))
        return false;
    uint32_t timeline = (uint32_t)control_number(control, "Latest checkpoint's TimeLineID");
    if (!control_is(control, "Database cluster state", "shut down") ||
        timeline <= restore->newest_timeline)
        return fail(err, "the private server did not shut down on a new timeline");
    if (!file_read_text(history_path(restore, timeline).text, WAL_TEXT_FILE_MAX, &text, &size,
                        err) ||
        !wal_history_parse(timeline, text, size, &history, err))
        return false;
    lsn_t expected = replay->feeder.walk.checker.decoder.last.end;
    restore->new_timeline = timeline;
    restore->reached = wal_history_last(&history)->begin;
    restore->last_commit = replay->feeder.last_commit;
    return restore->reached >= expected ||
           fail(err, "replay ended short, at " LSN_FORMAT " and not " LSN_FORMAT,
                LSN_ARGS(restore->reached), LSN_ARGS(expected));
}

/* Without its slot, the server could remove WAL before a daemon has connected. */
static void create_slots(const struct restore *restore)
{
    FOR_EACH_HOLDER (holder, &restore->agreement) {
        const char *slot = holder->status ? holder->status->slot : "";
        struct error err;
        if (restore->copy || !*slot || slot[strspn(slot, SLOT_CHARACTERS)])
            continue;
        struct path statement = path_format(
            "SELECT pg_catalog.pg_create_physical_replication_slot('%s', true)"
            " WHERE '%s' NOT IN (SELECT slot_name FROM pg_catalog.pg_replication_slots)",
            slot, slot);
        if (private_server_execute(restore, statement.text, &err)) {
            say_to(restore->out, "Slot \"%s\" keeps the server's WAL for pmwal.", slot);
            continue;
        }
        error_add_context(&err, "could not create slot \"%s\"", slot);
        error_set_hint(&err, "Point pmwal at the server before you start that.");
        log_report(LEVEL_WARNING, &err);
    }
}

/* The private server does not archive, so the real one is left to archive the new timeline. */
static bool settle_file(void *context, const char *text, struct error *err)
{
    const struct replay *replay = context;
    const struct restore *restore = replay->restore;
    struct wal_name name;
    struct error ignored;
    if (!wal_name_parse(text, &name, &ignored))
        return true;
    bool is_new = name.timeline == restore->new_timeline;
    struct path status = in_pg_wal(
        restore, path_format("archive_status/%s.%s", text, is_new ? "ready" : "done").text);
    if (name.kind == WAL_HISTORY)
        return restore->copy || pgdata_write(restore->data.text, status.text, "", err);
    lsn_t start = wal_name_start(&restore->cluster, name);
    return feeder_undo_edits(&replay->feeder, in_pg_wal(restore, text).text, start,
                             segment_end(&restore->cluster, start), err);
}

bool replay_wal(struct restore *restore, struct error *err)
{
    CLEANUP(replay_close) struct replay replay = {restore, restore->timeline->history};
    while (replay.history.count > 1 && wal_history_last(&replay.history)->begin > restore->end)
        replay.history.count--;
    say_to(restore->out, "Replaying WAL.");
    if (!put_histories(&replay, err) ||
        !pgdata_write(restore->data.text,
                      path_format("%s/recovery.signal", restore->data.text).text, "", err) ||
        !private_server_configure(restore, last_timeline(&replay), err) ||
        !private_server_start(restore, &replay.server, err) ||
        !feeder_start(restore, &replay.feeder, err))
        return false;
    for (bool ready = false; !ready;)
        if (!answer_request(&replay, err) || !private_server_is_ready(&replay.server, &ready, err))
            return false;
    if (!feeder_finish(&replay.feeder, err) || !private_server_stop(&replay.server, err) ||
        !confirm_end(&replay, err))
        return false;
    create_slots(restore);
    return directory_each(in_pg_wal(restore, "").text, settle_file, &replay, err);
}
