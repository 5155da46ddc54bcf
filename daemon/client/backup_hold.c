#include "client/backup_hold.h"

#include <semaphore.h>

#include "base/worker.h"

#define RETRY_INTERVAL (200 * NS_PER_MS)

struct backup_hold {
    struct worker worker;
    bool started;
    struct client client;
    struct path id;

    sem_t answered; /* posted once, after which the next two do not change */
    bool held;
    struct error refusal;
};

static bool on_held(void *context, const Pmwal__Reply *reply, struct error *err)
{
    struct backup_hold *hold = context;
    (void)reply;
    if (!hold->held) {
        hold->held = true;
        sem_post(&hold->answered);
    }
    return !worker_is_stopping(&hold->worker) || fail(err, "the hold was released");
}

static void *keep_holding(void *context)
{
    struct backup_hold *hold = context;
    struct error err = {.message = "pmwal sent an unexpected reply"};
    Pmwal__BackupName name = PMWAL__BACKUP_NAME__INIT;
    name.id = hold->id.text;
    hold->client.cancel_fd = hold->worker.stop_fd;
    do {
        client_call(&hold->client, reading_through(REQUEST(BACKUP_HOLD, backup_hold, &name)),
                    &(struct exchange){.on_reply = on_held, .context = hold}, &err);
        client_close(&hold->client);
    } while (hold->held && worker_rest(&hold->worker, RETRY_INTERVAL));
    if (!hold->held) {
        hold->refusal = err;
        sem_post(&hold->answered);
    }
    return NULL;
}

bool backup_hold(const struct client *client, const char *id, struct backup_hold **hold,
                 struct error *err)
{
    AUTO_BACKUP_HOLD struct backup_hold *asked = calloc(1, sizeof(*asked));
    if (!asked)
        return fail_memory(err);
    asked->client = client_for(client->conninfo, client->settings);
    asked->id = path_format("%s", id);
    sem_init(&asked->answered, 0, 0);
    asked->started = worker_start(&asked->worker, "hold", keep_holding, asked, err);
    if (!asked->started)
        return false;
    TEMP_FAILURE_RETRY(sem_wait(&asked->answered));
    if (!asked->held) {
        *err = asked->refusal;
        return false;
    }
    *hold = TAKE(asked);
    return true;
}

void backup_release(struct backup_hold **hold)
{
    AUTO_FREE struct backup_hold *ended = TAKE(*hold);
    if (ended && ended->started)
        worker_stop(&ended->worker);
}
