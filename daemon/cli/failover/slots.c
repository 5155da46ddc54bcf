/* Replication slots on the standby. */
#include <stdio.h>

#include "cli/failover/internal.h"
#include "pgproto/replication.h"

static bool create_slot(struct failover *failover, const char *slot, bool *created,
                        struct error *err)
{
    if (!standby_reserve_slot(&failover->standby, slot, created, err))
        return with_context(err, "could not create slot \"%s\"", slot);
    if (*created)
        snprintf(failover->slots[failover->slot_count++], QUORUM_NAME_SIZE, "%s", slot);
    return true;
}

/* A daemon that is down cannot name its slot, and one that nobody uses would fill the disk. So the
 * rule's other names are taken for slots only if they match the silent daemons in number, and every
 * daemon that answers has its name for its slot. */
static void find_absent_daemons(const struct failover *failover, struct quorum *absent)
{
    const struct agreement *agreement = &failover->agreement;
    struct error ignored;
    size_t silent = 0;
    bool alike = quorum_parse(failover_rule(failover), absent, &ignored);
    quorum_remove(absent, failover->standby_name);
    FOR_EACH_HOLDER (holder, agreement) {
        silent += !holder->status;
        if (!holder->status)
            continue;
        alike &= strcmp(holder->status->slot, holder->status->application_name) == 0;
        quorum_remove(absent, holder->status->application_name);
    }
    for (size_t i = 0; i < absent->count; i++)
        alike &= !absent->names[i][strspn(absent->names[i], SLOT_CHARACTERS)];
    if (!alike || absent->count != silent)
        absent->count = 0;
}

bool failover_create_slots(struct failover *failover, struct error *err)
{
    struct quorum absent;
    bool created;
    FOR_EACH_HOLDER (holder, &failover->agreement)
        if (holder->status && !create_slot(failover, holder->status->slot, &created, err))
            return false;
    find_absent_daemons(failover, &absent);
    for (size_t i = 0; i < absent.count; i++) {
        if (!create_slot(failover, absent.names[i], &created, err))
            return false;
        if (created)
            say("Slot \"%s\" keeps WAL for a daemon that is away. Drop it if that does not return.",
                absent.names[i]);
    }
    return true;
}

void failover_drop_slots(struct failover *failover)
{
    struct error err;
    for (size_t i = 0; i < failover->slot_count; i++)
        if (!standby_drop_slot(&failover->standby, failover->slots[i], &err))
            say("Warning: slot \"%s\" stays on the standby, and keeps all WAL until you drop it: "
                "%s",
                failover->slots[i], err.message);
}

/* The old primary cannot be asked which it had, so this names those that are left. */
bool failover_warn_of_logical_slots(struct failover *failover, struct error *err)
{
    AUTO_FREE char *level = NULL;
    AUTO_FREE char *kept = NULL;
    AUTO_FREE char *lost = NULL;
    if (!standby_setting(&failover->standby, "wal_level", &level, err))
        return false;
    if (strcmp(level, "logical") != 0)
        return true;
    if (!standby_logical_slots(&failover->standby, &kept, &lost, err))
        return false;
    if (*lost)
        say("Warning: these logical slots are not ready on the standby, and will be lost: %s.",
            lost);
    say("Warning: the old primary's logical slots will be lost%s%s. Their subscribers may have "
        "commits that the new primary lacks.",
        *kept ? ", except for " : "", kept);
    return true;
}
