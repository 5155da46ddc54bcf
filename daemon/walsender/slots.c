#include "walsender/slots.h"

#include "pgproto/replication.h"
#include "store/table.h"

struct slots {
    struct path directory;
    pthread_mutex_t saving; /* held across I/O, and while a slot is created or dropped */
    pthread_mutex_t mutex;
    struct slot all[SLOTS_MAX]; /* an unused one has no name */
    bool changed;
};

static const struct table_format format = {
    .name = "slots",
    .magic = "pmwalslt",
    .version = 1,
    .row_size = sizeof(struct slot_record),
    .rows_max = SLOTS_MAX,
    .mode = FILE_MODE,
    .swapped = true, /* pruning waits for a slot's move or drop to be saved */
};

bool slots_reserve(const char *directory, struct error *err)
{
    return table_reserve(directory, &format, err);
}

bool slots_open(const char *directory, struct slots **slots, struct error *err)
{
    AUTO_FREE struct slot_record *records = NULL;
    size_t count;
    if (!table_read(directory, &format, (void **)&records, &count, err))
        return false;
    struct slots *fresh = calloc(1, sizeof(*fresh));
    if (!fresh)
        return fail_memory(err);
    fresh->directory = path_format("%s", directory);
    pthread_mutex_init(&fresh->saving, NULL);
    pthread_mutex_init(&fresh->mutex, NULL);
    for (size_t i = 0; i < count; i++) {
        records[i].name[SETTING_NAME_MAX - 1] = '\0';
        fresh->all[i].record = records[i];
    }
    *slots = fresh;
    return true;
}

void slots_close(struct slots **slots)
{
    free(TAKE(*slots));
}

/* False if nothing has changed since the last time. */
static bool take_changes(struct slots *slots, struct slot_record *records, size_t *count)
{
    HOLD(&slots->mutex);
    bool changed = slots->changed;
    slots->changed = false;
    *count = 0;
    for (size_t i = 0; changed && i < SLOTS_MAX; i++)
        if (*slots->all[i].record.name && !slots->all[i].temporary)
            records[(*count)++] = slots->all[i].record;
    return changed;
}

/* The caller holds saving. After a failure, the slot, if one is given, is put back as it was. */
static bool write_out(struct slots *slots, struct slot *slot, const struct slot *before,
                      struct error *err)
{
    struct slot_record records[SLOTS_MAX];
    size_t count;
    if (!take_changes(slots, records, &count))
        return true;
    if (table_write(slots->directory.text, &format, records, count, err)) {
        /* The table may have outgrown its spare. If this fails, so may a later write. */
        if (slot)
            slots_reserve(slots->directory.text, &(struct error){0});
        return true;
    }
    HOLD(&slots->mutex);
    slots->changed = true;
    if (slot)
        *slot = *before;
    return false;
}

bool slots_save(struct slots *slots, struct error *err)
{
    HOLD(&slots->saving);
    return write_out(slots, NULL, NULL, err);
}

bool slot_name_check(const char *name, struct error *err)
{
    size_t length = strspn(name, SLOT_CHARACTERS);
    if (length > 0 && length < SETTING_NAME_MAX && name[length] == '\0')
        return true;
    fail(err, "invalid replication slot name \"%.100s\"", name);
    return with_hint(err, "It may have 1 to %d lower-case letters, digits and underscores.",
                     SETTING_NAME_MAX - 1);
}

/* An empty name finds an unused one. */
static struct slot *find(struct slots *slots, const char *name)
{
    for (size_t i = 0; i < SLOTS_MAX; i++)
        if (strcmp(slots->all[i].record.name, name) == 0)
            return &slots->all[i];
    return NULL;
}

static struct slot *find_available(struct slots *slots, const char *name, const void *owner,
                                   struct error *err)
{
    struct slot *slot = *name ? find(slots, name) : NULL;
    if (!slot)
        fail_as(err, ERROR_ABSENT, "replication slot \"%.100s\" does not exist", name);
    else if (slot->owner && slot->owner != owner)
        fail_as(err, ERROR_CONFLICT, "replication slot \"%s\" is active for another client", name);
    else
        return slot;
    return NULL;
}

static struct slot *add(struct slots *slots, const char *name, const void *owner, lsn_t restart_lsn,
                        struct error *err)
{
    HOLD(&slots->mutex);
    struct slot *slot = find(slots, "");
    if (find(slots, name)) {
        fail_as(err, ERROR_CONFLICT, "replication slot \"%s\" already exists", name);
        return NULL;
    }
    if (!slot) {
        fail(err, "all %d replication slots are in use", SLOTS_MAX);
        return NULL;
    }
    *slot = (struct slot){.record.restart_lsn = restart_lsn, .owner = owner, .temporary = owner};
    memcpy(slot->record.name, name, strlen(name));
    slots->changed |= !slot->temporary;
    return slot;
}

bool slots_create(struct slots *slots, const char *name, const void *owner, lsn_t restart_lsn,
                  struct error *err)
{
    HOLD(&slots->saving);
    struct slot *slot =
        slot_name_check(name, err) ? add(slots, name, owner, restart_lsn, err) : NULL;
    return slot && (owner || write_out(slots, slot, &(struct slot){0}, err));
}

static struct slot *take_out(struct slots *slots, const char *name, const void *owner,
                             struct slot *before, struct error *err)
{
    HOLD(&slots->mutex);
    struct slot *slot = find_available(slots, name, owner, err);
    if (slot) {
        *before = *slot;
        *slot = (struct slot){0};
        slots->changed |= !before->temporary;
    }
    return slot;
}

bool slots_drop(struct slots *slots, const char *name, const void *owner, struct error *err)
{
    struct slot before;
    HOLD(&slots->saving);
    struct slot *slot = take_out(slots, name, owner, &before, err);
    return slot && (before.temporary || write_out(slots, slot, &before, err));
}

bool slots_find(struct slots *slots, const char *name, struct slot *slot)
{
    HOLD(&slots->mutex);
    const struct slot *found = *name ? find(slots, name) : NULL;
    if (found)
        *slot = *found;
    return found;
}

size_t slots_list(struct slots *slots, struct slot list[static SLOTS_MAX])
{
    size_t count = 0;
    HOLD(&slots->mutex);
    for (size_t i = 0; i < SLOTS_MAX; i++)
        if (*slots->all[i].record.name)
            list[count++] = slots->all[i];
    return count;
}

static void set_restart(struct slots *slots, struct slot *slot, lsn_t restart_lsn)
{
    slots->changed |= !slot->temporary && slot->record.restart_lsn != restart_lsn;
    slot->record.restart_lsn = restart_lsn;
}

bool slots_acquire(struct slots *slots, const char *name, const void *owner, lsn_t start,
                   struct error *err)
{
    HOLD(&slots->mutex);
    struct slot *slot = find_available(slots, name, owner, err);
    if (!slot)
        return false;
    slot->owner = owner;
    if (slot->record.restart_lsn == 0)
        set_restart(slots, slot, start);
    return true;
}

void slots_advance(struct slots *slots, const char *name, lsn_t restart_lsn)
{
    HOLD(&slots->mutex);
    struct slot *slot = find(slots, name);
    if (slot)
        set_restart(slots, slot, restart_lsn);
}

void slots_set_feedback(struct slots *slots, const char *name, struct feedback feedback)
{
    HOLD(&slots->mutex);
    struct slot *slot = find(slots, name);
    if (slot && memcmp(&slot->record.feedback, &feedback, sizeof(feedback)) != 0) {
        slot->record.feedback = feedback;
        slots->changed |= !slot->temporary;
    }
}

void slots_release(struct slots *slots, const char *name)
{
    HOLD(&slots->mutex);
    struct slot *slot = find(slots, name);
    if (slot && !slot->temporary)
        slot->owner = NULL;
}

bool slots_forget_owner(struct slots *slots, const void *owner)
{
    bool any = false;
    HOLD(&slots->mutex);
    for (size_t i = 0; i < SLOTS_MAX; i++) {
        if (slots->all[i].temporary && slots->all[i].owner == owner) {
            slots->all[i] = (struct slot){0};
            any = true;
        }
    }
    return any;
}
