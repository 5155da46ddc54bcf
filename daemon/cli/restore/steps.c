/* The steps of restore.h, in order. */

#include "admin/offsite_answers.h"
#include "base/text.h"
#include "cli/restore/restore.h"

/* With the daemon down, a fence acts as the store's owner for a while. */
static bool fence(struct restore *restore, struct error *err)
{
    user_switch(geteuid(), getegid());
    bool fenced = source_fence(restore, err) && plan_renew(restore, err);
    struct error cause = *err;
    if (!user_assume(restore, err))
        return false;
    *err = cause;
    return fenced;
}

/* In microseconds; 0 if the copy has never been complete. */
static int64_t offsite_end_time(void)
{
    return offsite_answers_view()->combination.leader->end_time * (NS_PER_S / NS_PER_US);
}

static void tell_offsite_end(const struct restore *restore)
{
    if (offsite_end_time() == 0)
        say_to(restore->out, "The off-site copy had not caught up. Any later commit is missing.");
    else
        say_to(restore->out, "The off-site copy is complete up to %s. Any later commit is missing.",
               moment_format(offsite_end_time()).text);
}

static void tell_result(const struct restore *restore)
{
    const struct last_commit *last = &restore->last_commit;
    say_to(restore->out, "Confirmed: replay reached %s, at " LSN_FORMAT ".",
           restore->target.kind != TARGET_NONE ? "the target" : plan_end_name(restore),
           LSN_ARGS(restore->reached));
    if (last->xid != 0)
        say_to(restore->out, "The last commit is transaction %u, of %s.", last->xid,
               moment_format(last->time).text);
    if (restore->call->offsite && restore->target.kind == TARGET_NONE)
        tell_offsite_end(restore);
}

bool restore_recover(struct restore *restore, struct error *err)
{
    if (!directory_check(restore, err) || !user_choose(restore, err) ||
        !source_connect(restore, err) || !plan_make(restore, err) ||
        !backup_hold(restore->backup->client, restore->backup->facts->id, &restore->hold, err))
        return false;
    plan_tell(restore);
    if (!directory_claim(restore, err) || !unpack_place_tablespaces(restore, err) ||
        !space_check(restore, err) ||
        (!restore->copy && !restore->call->offsite && !fence(restore, err)) ||
        !unpack_backup(restore, err) || !configure_prepare(restore, err) ||
        !replay_wal(restore, err))
        return false;
    tell_result(restore);
    return true;
}

json_t *restore_json(const struct restore *restore)
{
    const struct last_commit *last = &restore->last_commit;
    json_t *tablespaces = json_array();
    FOR_EACH (tablespace, &restore->tablespaces)
        json_array_append_new(tablespaces,
                              json_pack("{s:I, s:o}", "oid", (json_int_t)tablespace->oid,
                                        "location", json_text(tablespace->location.text)));
    json_t *result = json_pack(
        "{s:o, s:b, s:o, s:o, s:I, s:I, s:o, s:b, s:o, s:o, s:o}", "directory",
        json_text(restore->directory.text), "copy", restore->copy, "backup",
        json_text(restore->backup->facts->id), "server",
        json_text(restore->source->member->label.text), "timeline",
        (json_int_t)restore->timeline->id, "new_timeline", (json_int_t)restore->new_timeline,
        "reached_lsn", json_lsn(restore->reached), "reached_last_acknowledged_commit",
        plan_is_complete(restore), "last_commit_xid",
        last->xid ? json_integer(last->xid) : json_null(), "last_commit_time",
        json_text(last->xid ? moment_format(last->time).text : NULL), "tablespaces", tablespaces);
    if (restore->call->offsite)
        json_object_update_new(
            result,
            json_pack(
                "{s:o, s:o}", "server", json_text(restore->call->offsite), "offsite_end_time",
                json_text(offsite_end_time() ? moment_format(offsite_end_time()).text : NULL)));
    return result;
}

void restore_close(struct restore *restore)
{
    backup_release(&restore->hold);
    source_close(restore);
    cleanup_close(&restore->lock_fd);
    free(restore->tablespaces.items);
    free(restore->control);
    user_switch(geteuid(), getegid());
}
