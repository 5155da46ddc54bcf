/* What is wrong right now: at most one problem a topic. Any thread may call these. */
#pragma once

#include "util/base.h"
#include "util/error.h"

enum topic {
    TOPIC_STREAM,     /* why nothing is being acknowledged */
    TOPIC_CLONE,      /* a promoted copy that archives here */
    TOPIC_SUPERSEDED, /* another listed host is a primary on a later timeline */
    TOPIC_START,      /* why the daemon is not running; only in a status from the store */
    TOPIC_PUSH,       /* why an archiver is held up */
    TOPIC_DRAIN,
    TOPIC_RESCAN, /* files in the archive that fail their check */
    TOPIC_FORWARD,
    TOPIC_RETENTION,
    TOPIC_DEVICE,
    TOPIC_SETTINGS,
    TOPIC_HEALING,      /* why something cannot be fetched from a peer */
    TOPIC_BACKUP,       /* why the backup that is due could not be taken */
    TOPIC_BACKUP_FAULT, /* a backup that cannot be restored, or deleted */
    TOPIC_OFFSITE,      /* why WAL is not sent */
    TOPIC_OFFSITE_BACKUP,
    TOPIC_OFFSITE_AUDIT, /* an object that is missing or changed */
    TOPIC_COUNT,
};

/* Indexed by enum topic. */
extern const char *const topic_names[TOPIC_COUNT];

/* A clone is a past event, which nothing clears before a restart. Healing only adds a reason to
 * what is reported anyway. Backups stop no commit. */
static inline bool topic_is_warning(enum topic topic)
{
    return topic == TOPIC_CLONE || topic == TOPIC_HEALING || topic == TOPIC_BACKUP ||
           topic == TOPIC_BACKUP_FAULT;
}

#define FULL_ARCHIVE_HINT                                                                          \
    "Free some space on that file system: \"pmwal archive-cleanup --force NAME\" removes the WAL " \
    "before a segment, or says what holds it. pmwal then goes on by itself."

struct problems;

/* NULL if memory is short. Release it with free. */
struct problems *problems_new(void);

/* Logs the problem too, unless it is the same as the current one. */
void problem_set(struct problems *problems, enum topic topic, const struct error *err);
/* The same for one whose end may go unseen. It ends unless it is set again within this time. */
void problem_set_for(struct problems *problems, enum topic topic, int64_t duration,
                     const struct error *err);
void problem_clear(struct problems *problems, enum topic topic);
/* False if the topic has none. */
bool problem_get(struct problems *problems, enum topic topic, struct error *err);
