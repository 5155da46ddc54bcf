#include "admin/healing.h"

#include "base/problems.h"

void report_healing(struct healing *healing, struct problems *problems,
                    struct healing_report *report)
{
    struct healing_facts *facts = &report->facts;
    Pmwal__Healing *message = &report->message;
    {
        HOLD(&healing->mutex);
        *facts = healing->facts;
    }
    pmwal__healing__init(message);
    message->fetching = facts->fetching;
    message->remaining_bytes = facts->remaining_bytes;
    message->fetched_files = facts->fetched_files;
    message->fetched_bytes = facts->fetched_bytes;
    message->failures = facts->failures;
    message->usable_peers = facts->usable_peers;
    message->looking = !facts->settled;
    message->blocked = problem_get(problems, TOPIC_HEALING, &report->obstacle);
    message->peer_faults = report->faults;
    for (size_t i = 0; i < COUNT_OF(facts->peer_faults); i++)
        if (facts->peer_faults[i][0])
            report->faults[message->n_peer_faults++] = facts->peer_faults[i];
}
