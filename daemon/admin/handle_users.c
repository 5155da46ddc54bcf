#include <ctype.h>

#include "admin/handlers.h"
#include "server/accounts.h"

struct described_user {
    Pmwal__User message;
    char *roles[ROLE_COUNT];
};

bool handle_user_list(const struct call *call, struct error *err)
{
    AUTO_FREE struct account *accounts = NULL;
    Pmwal__Users users = PMWAL__USERS__INIT;
    if (!accounts_read(call->settings->archive_dir, &accounts, &users.n_users, err))
        return false;
    AUTO_FREE struct described_user *described = calloc(users.n_users + 1, sizeof(*described));
    AUTO_FREE Pmwal__User **pointers = calloc(users.n_users + 1, sizeof(Pmwal__User *));
    if (!described || !pointers)
        return fail_memory(err);
    for (size_t i = 0; i < users.n_users; i++) {
        Pmwal__User *user = pointers[i] = &described[i].message;
        pmwal__user__init(user);
        user->name = accounts[i].name;
        user->roles = described[i].roles;
        for (unsigned role = 0; role < ROLE_COUNT; role++)
            if (accounts[i].roles & 1U << role)
                user->roles[user->n_roles++] = (char *)role_names[role];
    }
    users.users = pointers;
    return call_reply(call, REPLY(USERS, users, &users), err);
}

static bool read_account(const Pmwal__UserChange *change, struct account *account,
                         struct error *err)
{
    size_t length = strlen(change->name);
    bool plain = length > 0 && length < sizeof(account->name);
    for (size_t i = 0; plain && i < length; i++)
        plain = !iscntrl((unsigned char)change->name[i]);
    if (!plain)
        return fail(err, "a user's name has 1 to %zu bytes, and no control characters",
                    sizeof(account->name) - 1);
    memcpy(account->name, change->name, length);
    return roles_parse(change->roles, &account->roles, err) &&
           (account->roles || fail(err, "a user needs at least one role")) &&
           scram_parse_verifier(change->verifier, &account->secret, err);
}

/* A session must not keep what its account has lost. */
static bool end_sessions(const struct call *call, const char *user)
{
    if (call->daemon)
        server_disconnect_user(call->daemon->server, user);
    return true;
}

bool handle_user_add(const struct call *call, struct error *err)
{
    const Pmwal__UserChange *change = call->request->user_add;
    struct account account = {0};
    return read_account(change, &account, err) &&
           accounts_add(call->settings->archive_dir, &account, change->replace, err) &&
           end_sessions(call, account.name);
}

bool handle_user_remove(const struct call *call, struct error *err)
{
    const char *name = call->request->user_remove->name;
    return accounts_remove(call->settings->archive_dir, name, err) && end_sessions(call, name);
}
