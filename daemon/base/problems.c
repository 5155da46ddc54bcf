#include "base/problems.h"

#include "base/log.h"
#include "util/base.h"

const char *const topic_names[TOPIC_COUNT] = {
    [TOPIC_STREAM] = "stream",
    [TOPIC_DRAIN] = "drain",
    [TOPIC_FORWARD] = "forward",
    [TOPIC_RETENTION] = "retention",
    [TOPIC_DEVICE] = "device",
    [TOPIC_SETTINGS] = "settings",
    [TOPIC_RESCAN] = "sweep",
    [TOPIC_CLONE] = "clone",
    [TOPIC_SUPERSEDED] = "superseded",
    [TOPIC_HEALING] = "healing",
    [TOPIC_BACKUP] = "backup",
    [TOPIC_BACKUP_FAULT] = "backups",
    [TOPIC_START] = "start",
    [TOPIC_PUSH] = "push",
    [TOPIC_OFFSITE] = "offsite",
    [TOPIC_OFFSITE_BACKUP] = "offsite_backup",
    [TOPIC_OFFSITE_AUDIT] = "offsite_audit",
};

struct problems {
    pthread_mutex_t lock;
    struct error standing[TOPIC_COUNT]; /* an empty message for none */
    int64_t until[TOPIC_COUNT];         /* 0 for as long as it is not cleared */
};

struct problems *problems_new(void)
{
    struct problems *problems = calloc(1, sizeof(*problems));
    if (problems)
        pthread_mutex_init(&problems->lock, NULL);
    return problems;
}

static bool stands(const struct problems *problems, enum topic topic)
{
    int64_t until = problems->until[topic];
    return problems->standing[topic].message[0] && (until == 0 || monotonic_ns() < until);
}

void problem_set_for(struct problems *problems, enum topic topic, int64_t duration,
                     const struct error *err)
{
    HOLD(&problems->lock);
    if (!stands(problems, topic) || strcmp(problems->standing[topic].message, err->message) != 0)
        log_report(topic_is_warning(topic) ? LEVEL_WARNING : LEVEL_ERROR, err);
    problems->standing[topic] = *err;
    problems->until[topic] = duration ? monotonic_ns() + duration : 0;
}

void problem_set(struct problems *problems, enum topic topic, const struct error *err)
{
    problem_set_for(problems, topic, 0, err);
}

void problem_clear(struct problems *problems, enum topic topic)
{
    HOLD(&problems->lock);
    char *message = problems->standing[topic].message;
    if (message[0])
        log_message(LEVEL_INFO, "the %s problem is over", topic_names[topic]);
    message[0] = '\0';
}

bool problem_get(struct problems *problems, enum topic topic, struct error *err)
{
    HOLD(&problems->lock);
    if (!stands(problems, topic))
        return false;
    *err = problems->standing[topic];
    return true;
}
