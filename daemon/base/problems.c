#include "base/problems.h"

#include "base/log.h"
#include "util/base.h"

const char *const topic_names[TOPIC_COUNT] = {
    [TOPIC_STREAM] = "stream",       [TOPIC_DRAIN] = "drain",   [TOPIC_FORWARD] = "forward",
    [TOPIC_RETENTION] = "retention", [TOPIC_DEVICE] = "device", [TOPIC_SETTINGS] = "settings",
    [TOPIC_RESCAN] = "sweep",        [TOPIC_CLONE] = "clone",   [TOPIC_SUPERSEDED] = "superseded",
    [TOPIC_HEALING] = "healing",     [TOPIC_BACKUP] = "backup", [TOPIC_BACKUP_FAULT] = "backups",
};

struct problems {
    pthread_mutex_t lock;
    struct error standing[TOPIC_COUNT]; /* an empty message for none */
};

struct problems *problems_new(void)
{
    struct problems *problems = calloc(1, sizeof(*problems));
    if (problems)
        pthread_mutex_init(&problems->lock, NULL);
    return problems;
}

void problem_set(struct problems *problems, enum topic topic, const struct error *err)
{
    HOLD(&problems->lock);
    if (strcmp(problems->standing[topic].message, err->message) != 0)
        log_report(topic_is_warning(topic) ? LEVEL_WARNING : LEVEL_ERROR, err);
    problems->standing[topic] = *err;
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
    if (!problems->standing[topic].message[0])
        return false;
    *err = problems->standing[topic];
    return true;
}
