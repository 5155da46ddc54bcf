#include "server/accounts.h"

#include "store/table.h"

static const struct table_format format = {
    .name = "users",
    .magic = "pmwalusr",
    .version = 1,
    .row_size = sizeof(struct account),
    .rows_max = 256,
    .mode = 0600,
};

static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;

bool accounts_read(const char *directory, struct account **accounts, size_t *count,
                   struct error *err)
{
    if (!table_read(directory, &format, (void **)accounts, count, err))
        return false;
    for (size_t i = 0; i < *count; i++)
        (*accounts)[i].name[SETTING_NAME_MAX - 1] = '\0';
    return true;
}

/* The count if there is none. */
static size_t index_of(const struct account *accounts, size_t count, const char *name)
{
    size_t i = 0;
    while (i < count && strcmp(accounts[i].name, name) != 0)
        i++;
    return i;
}

bool accounts_find(const char *directory, const char *name, struct account *account,
                   struct error *err)
{
    AUTO_FREE struct account *accounts = NULL;
    size_t count;
    if (!accounts_read(directory, &accounts, &count, err))
        return false;
    size_t i = index_of(accounts, count, name);
    if (i < count)
        *account = accounts[i];
    return true;
}

bool accounts_add(const char *directory, const struct account *account, bool replace,
                  struct error *err)
{
    AUTO_FREE struct account *accounts = NULL;
    size_t count;
    HOLD(&changing);
    if (!accounts_read(directory, &accounts, &count, err))
        return false;
    size_t i = index_of(accounts, count, account->name);
    if (i < count && !replace) {
        fail(err, "user \"%s\" already exists", account->name);
        return with_hint(err, "Give --replace to change its password and roles.");
    }
    if (i == format.rows_max)
        return fail(err, "a store has at most %zu users", format.rows_max);
    accounts[i] = *account;
    return table_write(directory, &format, accounts, max_u64(count, i + 1), err);
}

bool accounts_remove(const char *directory, const char *name, struct error *err)
{
    AUTO_FREE struct account *accounts = NULL;
    size_t count;
    HOLD(&changing);
    /* An earlier removal may have failed only at its last sync. */
    if (!directory_sync(path_format("%s/pmwal", directory).text, err) ||
        !accounts_read(directory, &accounts, &count, err))
        return false;
    size_t i = index_of(accounts, count, name);
    if (i == count)
        return fail_as(err, ERROR_ABSENT, "user \"%s\" does not exist", name);
    memmove(&accounts[i], &accounts[i + 1], (count - i - 1) * sizeof(*accounts));
    return table_write(directory, &format, accounts, count - 1, err);
}
