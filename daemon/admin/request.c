#include "admin/handlers.h"

#define KIND(name) PMWAL__REQUEST__KIND_##name

static const struct request_type types[] = {
    {KIND(STATUS), ROLE_ALL, OFFLINE_READ_ONLY, handle_status},
    {KIND(EXAMINE), ROLE_ALL, OFFLINE_NEVER, handle_examine},
    {KIND(FIND_COPY), ROLE_PUSH, OFFLINE_NEVER, handle_find_copy},
    {KIND(PUSH), ROLE_PUSH, OFFLINE_NEVER, handle_push},
    {KIND(GET), ROLE_READ, OFFLINE_READ_ONLY, handle_get},
    {KIND(LIST), ROLE_READ, OFFLINE_READ_ONLY, handle_list},
    {KIND(VERIFY), ROLE_READ, OFFLINE_READ_ONLY, handle_verify},
    {KIND(CLEANUP), ROLE_ADMIN, OFFLINE_MODIFY, handle_cleanup},
    /* Without the daemon, a backup's WAL would not arrive. */
    {KIND(BACKUP_CREATE), ROLE_ADMIN, OFFLINE_NEVER, handle_backup_create},
    {KIND(BACKUP_ADD), ROLE_ADMIN, OFFLINE_MODIFY, handle_backup_add},
    {KIND(BACKUP_LIST), ROLE_READ, OFFLINE_READ_ONLY, handle_backup_list},
    {KIND(BACKUP_DELETE), ROLE_ADMIN, OFFLINE_MODIFY, handle_backup_delete},
    {KIND(BACKUP_GET), ROLE_READ, OFFLINE_READ_ONLY, handle_backup_get},
    {KIND(BACKUP_HOLD), ROLE_READ, OFFLINE_READ_ONLY, handle_backup_hold},
    {KIND(REHEARSED), ROLE_READ, OFFLINE_MODIFY, handle_rehearsed},
    {KIND(SKIP_GAP), ROLE_ADMIN, OFFLINE_SALVAGE, handle_skip_gap},
    {KIND(SKIP_GAP_DRY_RUN), ROLE_ADMIN, OFFLINE_TRY_SALVAGE, handle_skip_gap},
    {KIND(SET_ASIDE), ROLE_ADMIN, OFFLINE_MODIFY, handle_set_aside},
    {KIND(RETIRE), ROLE_ADMIN, OFFLINE_MODIFY, handle_retire},
    {KIND(FENCE), ROLE_ADMIN, OFFLINE_MODIFY, handle_fence},
    {KIND(RELEASE_TAIL), ROLE_ADMIN, OFFLINE_MODIFY, handle_release_tail},
    {KIND(UNFENCE), ROLE_ADMIN, OFFLINE_MODIFY, handle_unfence},
    {KIND(WITHDRAW), ROLE_ADMIN, OFFLINE_MODIFY, handle_unfence},
    {KIND(QUORUM_END), ROLE_ADMIN, OFFLINE_MODIFY, handle_quorum_end},
    {KIND(FOLLOW), ROLE_ADMIN, OFFLINE_NEVER, handle_follow},
    {KIND(SLOT_LIST), ROLE_READ, OFFLINE_READ_ONLY, handle_slot_list},
    {KIND(SLOT_DROP), ROLE_ADMIN, OFFLINE_MODIFY, handle_slot_drop},
    {KIND(USER_LIST), ROLE_ADMIN, OFFLINE_READ_ONLY, handle_user_list},
    {KIND(USER_ADD), ROLE_ADMIN, OFFLINE_MODIFY, handle_user_add},
    {KIND(USER_REMOVE), ROLE_ADMIN, OFFLINE_MODIFY, handle_user_remove},
};

bool request_type_of(const Pmwal__Request *request, const struct request_type **type,
                     struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (types[i].kind == request->kind_case) {
            *type = &types[i];
            return true;
        }
    }
    fail(err, "the daemon does not know this request");
    return with_hint(err, "It may be older than the client. Restart it after an upgrade.");
}

const char *request_name(const struct request_type *type)
{
    return protobuf_c_message_descriptor_get_field(&pmwal__request__descriptor, type->kind)->name;
}

bool request_serve(const struct admin_env *daemon, const Pmwal__Request *request,
                   const struct exchange *exchange, struct error *err)
{
    const struct request_type *type;
    struct settings settings;
    live_settings_get(daemon->settings, &settings);
    return request_type_of(request, &type, err) &&
           type->handle(&(struct call){daemon, daemon->store, &settings, request, exchange}, err);
}

bool call_reply(const struct call *call, const Pmwal__Reply *reply, struct error *err)
{
    const struct exchange *exchange = call->exchange;
    return !exchange->on_reply || exchange->on_reply(exchange->context, reply, err);
}

bool call_send(const struct call *call, const void *data, size_t size, struct error *err)
{
    const struct exchange *exchange = call->exchange;
    return !exchange->on_data || exchange->on_data(exchange->context, data, size, err);
}
