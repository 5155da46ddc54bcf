#include "store/abandoned.h"

#include "store/internal.h"

/* Timeline 0 finds an unused entry. */
static struct abandoned_tail *find_tail(struct control *control, uint32_t timeline)
{
    for (size_t i = 0; i < ABANDONED_TAILS_MAX; i++) {
        if (control->abandoned[i].timeline == timeline)
            return &control->abandoned[i];
    }
    return NULL;
}

/* The timeline's entry, or an unused one, or else the oldest note of a dismissal. */
static struct abandoned_tail *find_room(struct control *control, uint32_t timeline)
{
    struct abandoned_tail *room = find_tail(control, timeline);
    if (room || (room = find_tail(control, 0)))
        return room;
    for (size_t i = 0; i < ABANDONED_TAILS_MAX; i++) {
        struct abandoned_tail *tail = &control->abandoned[i];
        if (tail->dismissed && (!room || tail->timeline < room->timeline))
            room = tail;
    }
    return room;
}

bool store_record_abandoned(struct store *store, uint32_t timeline, lsn_t switchpoint, lsn_t end,
                            struct error *err)
{
    HOLD(&store->amending);
    struct control control = store_control(store);
    struct abandoned_tail *tail = find_room(&control, timeline);
    /* Commits must not wait for room here, and a wider entry still raises the alarm. */
    if (!tail)
        tail = &control.abandoned[ABANDONED_TAILS_MAX - 1];
    if (tail->timeline == timeline && tail->dismissed && tail->from <= switchpoint)
        return true;
    if (!tail_is_a_loss(tail))
        *tail = (struct abandoned_tail){.timeline = timeline, .from = switchpoint};
    tail->from = min_u64(tail->from, switchpoint);
    tail->to = max_u64(tail->to, end);
    return store_replace_control(store, &control, err);
}

bool store_dismiss_abandoned(struct store *store, uint32_t timeline, lsn_t from, struct error *err)
{
    HOLD(&store->amending);
    struct control control = store_control(store);
    struct abandoned_tail *tail = find_room(&control, timeline);
    if (timeline == 0 || !tail || (tail->timeline == timeline && tail->from < from))
        return true;
    *tail = (struct abandoned_tail){.timeline = timeline, .dismissed = true, .from = from};
    return store_replace_control(store, &control, err);
}

bool store_accept_abandoned(struct store *store, uint32_t timeline, struct error *err)
{
    HOLD(&store->amending);
    struct control control = store_control(store);
    struct abandoned_tail *tail = find_tail(&control, timeline);
    if (tail)
        *tail = (struct abandoned_tail){0};
    return store_replace_control(store, &control, err);
}

bool store_has_abandoned(struct store *store, uint32_t timeline)
{
    struct control control = store_control(store);
    const struct abandoned_tail *tail = find_tail(&control, timeline);
    return tail && tail_is_a_loss(tail);
}

void forget_dismissals(struct control *control)
{
    for (size_t i = 0; i < ABANDONED_TAILS_MAX; i++) {
        struct abandoned_tail *tail = &control->abandoned[i];
        if (tail->dismissed && tail->timeline > control->fenced_timeline)
            *tail = (struct abandoned_tail){0};
    }
}

lsn_t oldest_abandoned(const struct control *control)
{
    lsn_t oldest = UINT64_MAX;
    for (size_t i = 0; i < ABANDONED_TAILS_MAX; i++) {
        if (tail_is_a_loss(&control->abandoned[i]))
            oldest = min_u64(oldest, control->abandoned[i].from);
    }
    return oldest;
}
