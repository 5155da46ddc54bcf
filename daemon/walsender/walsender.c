/* The list of consumers: who waits for WAL, what they need kept, and their feedback. */
#include <sys/eventfd.h>

#include "walsender/internal.h"

/* A thread of its own does this, so that the ack thread's cost does not grow with the consumers. */
static void *wake_consumers(void *argument)
{
    struct walsender *walsender = argument;
    while (worker_wait(&walsender->waker, WORKER_FOREVER)) {
        HOLD(&walsender->mutex);
        for (struct consumer_entry *entry = walsender->consumers; entry; entry = entry->next) {
            if (entry->asleep)
                eventfd_write(entry->wake_fd, 1);
            entry->asleep = false;
        }
    }
    return NULL;
}

bool walsender_open(struct store *store, const char *archive_dir, struct walsender **opened,
                    struct error *err)
{
    AUTO_FREE struct walsender *walsender = malloc(sizeof(*walsender));
    if (!walsender)
        return fail_memory(err);
    *walsender = (struct walsender){
        .store = store, .relaying = PTHREAD_MUTEX_INITIALIZER, .mutex = PTHREAD_MUTEX_INITIALIZER};
    AUTO_SLOTS struct slots *slots = NULL;
    if (!slots_open(archive_dir, &slots, err) ||
        !worker_start(&walsender->waker, "waker", wake_consumers, walsender, err))
        return false;
    walsender->slots = TAKE(slots);
    *opened = TAKE(walsender);
    return true;
}

void walsender_set_receiver(struct walsender *walsender, struct receiver *receiver)
{
    walsender->receiver = receiver;
    walsender_relay_feedback(walsender);
}

void walsender_close(struct walsender **walsender)
{
    if (!*walsender)
        return;
    worker_stop(&(*walsender)->waker);
    slots_close(&(*walsender)->slots);
    free(TAKE(*walsender));
}

void walsender_session_ended(struct walsender *walsender, struct session *session)
{
    if (slots_forget_owner(walsender->slots, session))
        walsender_relay_feedback(walsender);
}

struct slots *walsender_slots(struct walsender *walsender)
{
    return walsender->slots;
}

void consumer_add(struct walsender *walsender, struct consumer_entry *entry)
{
    HOLD(&walsender->mutex);
    entry->next = walsender->consumers;
    walsender->consumers = entry;
}

void consumer_remove(struct walsender *walsender, struct consumer_entry *entry)
{
    HOLD(&walsender->mutex);
    struct consumer_entry **link = &walsender->consumers;
    while (*link != entry)
        link = &(*link)->next;
    *link = entry->next;
}

void consumer_publish(struct walsender *walsender, struct consumer_entry *entry,
                      const struct consumer *state)
{
    HOLD(&walsender->mutex);
    entry->state = *state;
}

void consumer_await_wal(struct walsender *walsender, struct consumer_entry *entry)
{
    HOLD(&walsender->mutex);
    entry->asleep = true;
    atomic_store(&walsender->has_sleepers, true);
}

void walsender_wal_arrived(struct walsender *walsender)
{
    if (atomic_load(&walsender->has_sleepers) && atomic_exchange(&walsender->has_sleepers, false))
        worker_wake(&walsender->waker);
}

bool walsender_consumers(struct walsender *walsender, struct consumer **list, size_t *count,
                         struct error *err)
{
    size_t room = 1;
    HOLD(&walsender->mutex);
    for (const struct consumer_entry *entry = walsender->consumers; entry; entry = entry->next)
        room++;
    *list = calloc(room, sizeof(**list));
    if (!*list)
        return fail_memory(err);
    *count = 0;
    for (const struct consumer_entry *entry = walsender->consumers; entry; entry = entry->next)
        (*list)[(*count)++] = entry->state;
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

static struct needs needs_of_all(struct walsender *walsender)
{
    struct needs needs = needs_of_slots(walsender->slots);
    HOLD(&walsender->mutex);
    for (const struct consumer_entry *entry = walsender->consumers; entry; entry = entry->next)
        add_need(&needs, entry->state.sent, entry->state.feedback);
    return needs;
}

void walsender_relay_feedback(struct walsender *walsender)
{
    HOLD(&walsender->relaying);
    struct feedback feedback = needs_of_all(walsender).feedback;
    if (walsender->receiver && memcmp(&feedback, &walsender->relayed, sizeof(feedback)) != 0)
        receiver_set_feedback(walsender->receiver, feedback);
    walsender->relayed = feedback;
}

lsn_t walsender_oldest_needed(struct walsender *walsender)
{
    struct error ignored;
    lsn_t oldest = needs_of_all(walsender).lsn;
    /* So that a crash leaves no slot pointing at pruned WAL. Pruning must work on a full disk. */
    slots_save(walsender->slots, &ignored);
    return oldest ? oldest : UINT64_MAX;
}

bool stored_slots_oldest_needed(const char *archive_dir, lsn_t *lsn, struct error *err)
{
    AUTO_SLOTS struct slots *slots = NULL;
    if (!slots_open(archive_dir, &slots, err))
        return false;
    lsn_t oldest = needs_of_slots(slots).lsn;
    *lsn = oldest ? oldest : UINT64_MAX;
    return true;
}
