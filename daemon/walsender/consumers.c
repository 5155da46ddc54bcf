/* What the streaming sessions amount to together: who waits, what they need kept, their feedback.
 */
#include <sys/eventfd.h>

#include "server/session.h"

void consumer_publish(struct session *session, const struct consumer *state)
{
    HOLD(&session->server->mutex);
    session->consumer = *state;
    session->asleep &= state->timeline != 0;
}

void consumer_await_wal(struct session *session)
{
    HOLD(&session->server->mutex);
    session->asleep = true;
    atomic_store(&session->server->has_sleepers, true);
}

/* The listener's thread does the waking, so the caller's cost does not grow with the consumers. */
void server_wal_arrived(struct server *server)
{
    if (server && atomic_load(&server->has_sleepers) &&
        atomic_exchange(&server->has_sleepers, false))
        eventfd_write(server->wake_fd, 1);
}

void consumers_wake(struct server *server)
{
    HOLD(&server->mutex);
    for (struct session *session = server->sessions; session; session = session->next) {
        if (session->asleep)
            eventfd_write(session->consumer.wake_fd, 1);
        session->asleep = false;
    }
}

bool consumers_list(struct server *server, struct listed_consumer **list, size_t *count,
                    struct error *err)
{
    size_t sessions = 1;
    HOLD(&server->mutex);
    for (const struct session *session = server->sessions; session; session = session->next)
        sessions++;
    *list = calloc(sessions, sizeof(**list));
    if (!*list)
        return fail_memory(err);
    *count = 0;
    for (const struct session *session = server->sessions; session; session = session->next)
        if (session->consumer.timeline)
            (*list)[(*count)++] = (struct listed_consumer){session->identity, session->consumer};
    return true;
}

/* Zero stands for none. */
static uint64_t older(uint64_t a, uint64_t b)
{
    return a && b ? min_u64(a, b) : a | b;
}

struct needs {
    lsn_t lsn;
    struct feedback feedback;
};

static void add_need(struct needs *needs, lsn_t lsn, struct feedback feedback)
{
    needs->lsn = older(needs->lsn, lsn);
    needs->feedback.xmin = older(needs->feedback.xmin, feedback.xmin);
    needs->feedback.catalog_xmin = older(needs->feedback.catalog_xmin, feedback.catalog_xmin);
}

static struct needs needs_of_slots(struct slots *slots)
{
    struct slot list[SLOTS_MAX];
    struct needs needs = {0};
    for (size_t i = slots_list(slots, list); i-- > 0;)
        add_need(&needs, list[i].record.restart_lsn, list[i].record.feedback);
    return needs;
}

static struct needs needs_of_all(struct server *server)
{
    struct needs needs = needs_of_slots(server->slots);
    HOLD(&server->mutex);
    for (const struct session *session = server->sessions; session; session = session->next)
        add_need(&needs, session->consumer.sent, session->consumer.feedback);
    return needs;
}

void consumers_relay_feedback(struct server *server)
{
    HOLD(&server->relaying);
    struct feedback feedback = needs_of_all(server).feedback;
    if (server->daemon->receiver && memcmp(&feedback, &server->relayed, sizeof(feedback)) != 0)
        receiver_set_feedback(server->daemon->receiver, feedback);
    server->relayed = feedback;
}

bool server_oldest_needed(struct server *server, const char *archive_dir, lsn_t *lsn,
                          struct error *err)
{
    AUTO_SLOTS struct slots *stored = NULL;
    struct error ignored;
    if (!server && !slots_open(archive_dir, &stored, err))
        return false;
    lsn_t oldest = server ? needs_of_all(server).lsn : needs_of_slots(stored).lsn;
    /* So that a crash leaves no slot pointing at pruned WAL. Pruning must work on a full disk. */
    if (server)
        slots_save(server->slots, &ignored);
    *lsn = oldest ? oldest : UINT64_MAX;
    return true;
}
