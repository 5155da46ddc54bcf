/* A restore into a directory that is then checked and removed. */
#include <poll.h>

#include "base/log.h"
#include "base/scratch.h"
#include "base/text.h"
#include "cli/restore/server.h"
#include "util/thread.h"

#define ROLE "pmwal_rehearsal"
#define START_PAUSE_MS 20
#define RECORD_TIMEOUT (60 * NS_PER_S)
#define AMCHECK_FROM_VERSION 14

/* The exit codes of a monitoring plugin. */
enum verdict {
    VERDICT_OK,
    VERDICT_WARNING,
    VERDICT_CRITICAL,
    VERDICT_UNKNOWN,
};

static const char *const verdict_names[][2] = {
    {"ok", "OK"}, {"warning", "WARNING"}, {"critical", "CRITICAL"}, {"unknown", "UNKNOWN"}};

/* The cluster's own superusers are not known, and need not be able to log in. */
static bool check_tables(const struct restore *restore, bool *checked, struct error *err)
{
    AUTO_PRIVATE_SERVER struct private_server server = {0};
    AUTO_FREE char *output = NULL;
    int code;
    if (restore->version < AMCHECK_FROM_VERSION ||
        path_is_missing(path_format("%s/pg_amcheck", restore->programs.bindir.text).text))
        return true;
    say_to(restore->out, "Running pg_amcheck.");
    if (!private_server_execute(restore, "CREATE ROLE " ROLE " SUPERUSER LOGIN", err) ||
        !private_server_start(restore, &server, err))
        return false;
    for (bool ready = false; !ready; poll(NULL, 0, START_PAUSE_MS))
        if (!private_server_is_ready(&server, &ready, err))
            return false;
    if (!private_server_run_client(&server,
                                   WORDS("pg_amcheck", "--all", "--install-missing",
                                         "--no-password", "--username", ROLE, "--jobs",
                                         format_number(min_u64(thread_core_count(), 4)).text),
                                   &code, &output, err))
        return false;
    *checked = code == 0;
    if (code == 0 || strstr(output, "amcheck.control") ||
        strstr(output, "extension \"amcheck\" is not available"))
        return true;
    for (char *newline; (newline = strchr(output, '\n'));)
        *newline = ' ';
    fail_as(err, ERROR_DAMAGE, "pg_amcheck failed: %.800s", output);
    return with_hint(err, "Run it on the primary too. If that is sound, take a new backup.");
}

/* A database may be too large for /tmp, which is often in memory. */
static bool choose_directory(struct restore *restore, struct scratch *scratch, struct error *err)
{
    if (*restore->directory.text)
        return true;
    if (setenv("TMPDIR", "/var/tmp", false) != 0)
        return fail_memory(err);
    if (!scratch_create(scratch, err))
        return false;
    restore->directory = path_resolved(scratch->path.text);
    return true;
}

/* Every daemon that answers gets the result, since any of them may be the one that is watched. */
static bool record(struct restore *restore, const struct error *failure, int64_t duration,
                   struct error *err)
{
    Pmwal__Rehearsal rehearsal = PMWAL__REHEARSAL__INIT;
    bool recorded = false;
    rehearsal.succeeded = !failure;
    rehearsal.backup = restore->backup ? restore->backup->facts->id : "";
    rehearsal.duration_ms = (uint64_t)(duration / NS_PER_MS);
    rehearsal.reached_lsn = restore->reached;
    rehearsal.message = failure ? (char *)failure->message : "";
    error_set(err, ERROR_UNREACHABLE, "no daemon answers");
    FOR_EACH_HOLDER (holder, &restore->agreement) {
        holder->member->client.timeout = RECORD_TIMEOUT;
        if (holder->status)
            recorded |= source_call(&holder->member->client,
                                    REQUEST(REHEARSED, rehearsed, &rehearsal), NULL, err);
    }
    return recorded || with_context(err, "the result was not recorded");
}

static void report(const struct restore *restore, enum verdict verdict, const struct error *text,
                   int64_t duration, bool checked)
{
    double seconds = (double)duration / NS_PER_S;
    if (!restore->call->json) {
        say("%s: %s | duration=%.3fs", verdict_names[verdict][1], text->message, seconds);
        if (*text->hint)
            say("%s", text->hint);
        return;
    }
    json_t *result = verdict <= VERDICT_WARNING ? restore_json(restore) : json_object();
    json_object_del(result, "directory");
    json_object_del(result, "tablespaces");
    json_object_update_new(
        result, json_pack("{s:s, s:o, s:o, s:f, s:b}", "status", verdict_names[verdict][0],
                          "message", json_text(text->message), "hint", json_text(text->hint),
                          "seconds", seconds, "amcheck", checked));
    print_json(result);
}

int restore_rehearse(struct restore *restore)
{
    AUTO_SCRATCH struct scratch scratch = {0};
    int64_t began = monotonic_ns();
    struct error text = {0};
    struct error mishap;
    bool checked = false;
    bool restored = choose_directory(restore, &scratch, &text) && restore_recover(restore, &text);
    int64_t restore_time = monotonic_ns() - began;
    bool sound = restored && check_tables(restore, &checked, &text);
    int64_t duration = monotonic_ns() - began;
    /* With no daemon's answer, or a mistaken option, nothing is known of the backups. */
    enum verdict verdict = sound ? VERDICT_OK : VERDICT_UNKNOWN;
    FOR_EACH_HOLDER (holder, &restore->agreement)
        verdict =
            !sound && holder->status && text.kind != ERROR_OPTION ? VERDICT_CRITICAL : verdict;
    if (sound)
        error_set(&text, ERROR_OTHER, "restored backup %s to " LSN_FORMAT " in %s; %s",
                  restore->backup->facts->id, LSN_ARGS(restore->reached),
                  format_duration(restore_time).text,
                  checked ? "pg_amcheck found nothing wrong" : "there is no pg_amcheck to run");
    struct error unrecorded;
    bool removed = directory_discard(restore, &mishap);
    backup_release(&restore->hold);
    if (verdict != VERDICT_UNKNOWN && !restore->call->offsite &&
        !record(restore, sound ? NULL : &text, duration, &unrecorded)) {
        mishap = unrecorded;
        removed = false;
    }
    if (!removed && sound) {
        error_add_context(&mishap, "%s, but", text.message);
        text = mishap;
        verdict = VERDICT_WARNING;
    } else if (!removed) {
        log_report(LEVEL_WARNING, &mishap);
    }
    report(restore, verdict, &text, duration, checked);
    return verdict;
}
