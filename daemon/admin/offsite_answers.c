#include "admin/offsite_answers.h"

#include "admin/handlers.h"
#include "backup/record.h"
#include "base/log.h"
#include "config/load.h"

#define MISSING_WAL_HINT                                                                           \
    "Bring back what is missing, if the remote keeps versions. Or use a backup from after it, or " \
    "stop before it with --lsn."

static struct {
    struct remote remote; /* without a name unless it stands in for the store */
    const char *store_id;
    pthread_mutex_t mutex;
    struct offsite_view *view;
    bool searched; /* for stores without a head */
    size_t warned; /* how many of the view's warnings have been shown */
} own = {.mutex = PTHREAD_MUTEX_INITIALIZER};

struct relay {
    const struct offsite_view *view;
    const struct call *call;
};

/* A store's ways on change the store, and a copy can only be read. */
static bool needs_store(const char *hint)
{
    return strstr(hint, "archive-push") || strstr(hint, "skip-gap");
}

/* The handlers know only the scratch directory, and the one head. */
static bool relay_reply(void *context, const Pmwal__Reply *reply, struct error *err)
{
    const struct relay *relay = context;
    if (reply->kind_case == PMWAL__REPLY__KIND_STATUS) {
        Pmwal__Status status = *reply->status;
        status.joined_timeline = relay->view->combination.newest_timeline;
        return call_reply(relay->call, REPLY(STATUS, status, &status), err);
    }
    if (reply->kind_case != PMWAL__REPLY__KIND_BACKUP ||
        strcmp(reply->backup->kind, KIND_EXTERNAL) == 0)
        return call_reply(relay->call, reply, err);
    Pmwal__Backup backup = *reply->backup;
    struct path path = offsite_view_backup_path(relay->view, backup.id);
    backup.path = path.text;
    if (needs_store(backup.fault_hint))
        backup.fault_hint = MISSING_WAL_HINT;
    return call_reply(relay->call, REPLY(BACKUP, backup, &backup), err);
}

static bool relay_data(void *context, const void *data, size_t size, struct error *err)
{
    return call_send(((const struct relay *)context)->call, data, size, err);
}

bool answer_from_view(struct offsite_view *view, const struct call *call, struct error *err)
{
    Pmwal__Request request = *call->request;
    struct relay relay = {view, call};
    struct settings settings;
    AUTO_STORE struct store *store = NULL;
    const struct request_type *type;
    if (!request_type_of(&request, &type, err) ||
        !settings_load(&(struct settings_source){0}, &settings, err) ||
        !offsite_view_store(view, &store, err))
        return false;
    snprintf(settings.archive_dir, sizeof(settings.archive_dir), "%.*s",
             (int)sizeof(settings.archive_dir) - 1, view->scratch.path.text);
    settings.stream = false;
    request.read_through = false;
    struct call inner = {.store = store,
                         .settings = &settings,
                         .request = &request,
                         .exchange = &(struct exchange){NULL, relay_reply, relay_data, &relay}};
    switch (request.kind_case) {
    case PMWAL__REQUEST__KIND_VERIFY:
        return verify_view(view, &inner, err);
    case PMWAL__REQUEST__KIND_BACKUP_GET:
        return offsite_view_read_backup(view, request.backup_get->id, request.backup_get->file,
                                        relay_data, &relay, err);
    case PMWAL__REQUEST__KIND_BACKUP_HOLD:
        offsite_view_expect_restore(view, request.backup_hold->id);
        return type->handle(&inner, err);
    default:
        return type->offline == OFFLINE_READ_ONLY ? type->handle(&inner, err)
                                                  : fail(err, "an off-site copy can only be read");
    }
}

void offsite_answers_begin(const struct remote *remote, const char *store_id)
{
    own.remote = *remote;
    own.store_id = store_id;
}

bool offsite_answers_all(void)
{
    return own.remote.name != NULL;
}

const struct offsite_view *offsite_answers_view(void)
{
    HOLD(&own.mutex);
    return own.view;
}

static bool open_own_view(const struct call *call, struct error *err)
{
    bool verifies = call->request->kind_case == PMWAL__REQUEST__KIND_VERIFY;
    HOLD(&own.mutex);
    struct offsite_view *view = own.view;
    if (!view &&
        !offsite_view_open(&own.remote, (struct leader_choice){own.store_id}, 0, &view, err))
        return false;
    own.view = view;
    struct combination *combination = &view->combination;
    /* archive-get runs for each file, and is spared this. */
    if (!own.searched && (verifies || call->request->kind_case == PMWAL__REQUEST__KIND_LIST)) {
        if (!combination_note_headless(&own.remote, combination, err))
            return false;
        own.searched = true;
    }
    /* verify has the faults among its findings. */
    for (; own.warned < combination->warnings.count; own.warned++)
        if (!verifies || combination->warnings.items[own.warned].kind != ERROR_DAMAGE)
            log_report(LEVEL_WARNING, &combination->warnings.items[own.warned]);
    return true;
}

bool offsite_answer(const struct call *call, struct error *err)
{
    if (!open_own_view(call, err))
        return false;
    return answer_from_view(own.view, call, err) ||
           (needs_store(err->hint) && with_hint(err, MISSING_WAL_HINT));
}

void offsite_answers_end(void)
{
    offsite_view_release(&own.view);
    read_through_end();
}
