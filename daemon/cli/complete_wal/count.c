/* Which answers count, and whether the server may start with them. */
#include "base/log.h"
#include "cli/complete_wal/completion.h"

#define OVERRIDE "create incomplete_wal.signal in its data directory"
/* A server that waits takes no connections, so ALTER SYSTEM cannot be used. */
#define CORRECT                                                                                    \
    "correct wal_complete_command in the server's configuration file, and run \"pg_ctl reload\""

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

/* Only the text tells a refusal from another failure. */
static const char *default_hint(const struct error *why)
{
    if (strstr(why->message, "password authentication failed") ||
        strstr(why->message, "no password supplied"))
        return "Check the account's name, and its password in the ~/.pgpass of the server's user.";
    if (strstr(why->message, "needs the role"))
        return "Name an account that has it, or add it with \"pmwal user add --replace --roles\".";
    return why->kind == ERROR_UNREACHABLE ? "If it is down, start it. Else check its address." : "";
}

void warn_of_daemon(const struct member *member, const char *verdict, const struct error *why)
{
    const char *hint = *why->hint ? why->hint : default_hint(why);
    log_message(LEVEL_WARNING, "%s%s %s: %s%s%s",
                member->client.conninfo ? "the daemon at " : "the local daemon",
                member->client.conninfo ? member->label.text : "", verdict, why->message,
                *hint ? ". " : "", hint);
}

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

bool completion_has_enough(const struct group *group, void *context)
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
        warn_of_daemon(member, "does not count", &why);
    }
}

bool completion_conclude(const struct completion *completion, struct error *err)
{
    report_failures(completion);
    return publish_answers(completion, err) && check_not_replaced(completion, err) &&
           check_enough(completion, err);
}
