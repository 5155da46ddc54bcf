/* The consumers' replication slots, kept in DIR/pmwal/slots. Any thread may call these.
 *
 * Creating and dropping are durable at once. A position is saved later, so after a crash a slot may
 * hold back more WAL than it needs, never less. An owner is any pointer that names a session.
 * A missing slot is ERROR_ABSENT. One that is in use, or already exists, is ERROR_CONFLICT. */
#pragma once

#include "config/settings.h"
#include "pgproto/replication.h"

#define SLOTS_MAX 256

/* A stored format. */
struct slot_record {
    char name[SETTING_NAME_MAX];
    lsn_t restart_lsn; /* 0 until it reserves WAL */
    struct feedback feedback;
};
_Static_assert(sizeof(struct slot_record) == 88, "a stored format");

struct slot {
    struct slot_record record;
    const void *owner; /* NULL while it is free; a temporary slot never is */
    bool temporary;
};

struct slots;
#define AUTO_SLOTS CLEANUP(slots_close)

bool slots_open(const char *directory, struct slots **slots, struct error *err);
/* Makes sure that saving the slots will need no new space. */
bool slots_reserve(const char *directory, struct error *err);
void slots_close(struct slots **slots);
/* Does nothing unless a slot has changed. */
bool slots_save(struct slots *slots, struct error *err);

bool slot_name_check(const char *name, struct error *err);
/* With an owner, the slot is temporary. */
bool slots_create(struct slots *slots, const char *name, const void *owner, lsn_t restart_lsn,
                  struct error *err);
bool slots_drop(struct slots *slots, const char *name, const void *owner, struct error *err);
bool slots_find(struct slots *slots, const char *name, struct slot *slot);
/* Returns their number. */
size_t slots_list(struct slots *slots, struct slot list[static SLOTS_MAX]);

/* A slot that reserved no WAL does so from the start. */
bool slots_acquire(struct slots *slots, const char *name, const void *owner, lsn_t start,
                   struct error *err);
void slots_advance(struct slots *slots, const char *name, lsn_t restart_lsn);
void slots_set_feedback(struct slots *slots, const char *name, struct feedback feedback);
void slots_release(struct slots *slots, const char *name);
/* Drops the owner's temporary slots, and says whether there were any. */
bool slots_forget_owner(struct slots *slots, const void *owner);
