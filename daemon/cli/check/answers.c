#include "cli/check/answers.h"

#include "admin/examine.h"
#include "config/address.h"

#define COLUMNS_MAX 64
/* Each host that hangs costs the daemon a timeout. */
#define EXAMINE_TIMEOUT (120 * NS_PER_S)

static bool make_rows(const Pmwal__Answer *message, enum question question, PGresult **result,
                      struct error *err)
{
    PGresAttDesc columns[COLUMNS_MAX] = {0};
    size_t width = message->columns;
    if (width < (size_t)questions[question].columns || width > COLUMNS_MAX ||
        message->n_values % width != 0 || message->n_nulls != message->n_values)
        return fail(err, "%s gave an unexpected answer", message->server);
    AUTO_RESULT PGresult *rows = PQmakeEmptyPGresult(NULL, PGRES_TUPLES_OK);
    if (!rows || !PQsetResultAttrs(rows, (int)width, columns))
        return fail_memory(err);
    for (size_t i = 0; i < message->n_values; i++)
        if (!PQsetvalue(rows, (int)(i / width), (int)(i % width), message->values[i],
                        message->nulls[i] ? -1 : (int)strlen(message->values[i])))
            return fail_memory(err);
    *result = TAKE(rows);
    return true;
}

bool answers_keep(void *context, const Pmwal__Reply *reply, struct error *err)
{
    struct answers *answers = context;
    if (reply->kind_case != PMWAL__REPLY__KIND_ANSWER)
        return true;
    const Pmwal__Answer *message = reply->answer;
    struct answer answer = {.standby = message->standby, .timeline = message->timeline};
    while (strcmp(questions[answer.question].name, message->question) != 0)
        if (++answer.question == QUESTION_COUNT)
            return true; /* a newer daemon's */
    snprintf(answer.server, sizeof(answer.server), "%s", message->server);
    snprintf(answer.role, sizeof(answer.role), "%s", message->role);
    error_set(&answer.failure, ERROR_OTHER, "%s", message->failure);
    error_set_hint(&answer.failure, "%s", message->hint);
    if (!array_add(answers, answer, err))
        return false;
    struct answer *kept = &answers->items[answers->count - 1];
    if (!*message->failure)
        make_rows(message, kept->question, &kept->rows, &kept->failure);
    return true;
}

static bool is_on_this_host(const PGconn *daemon)
{
    const char *address = PQhostaddr(daemon); /* empty for a Unix socket */
    return address && (!*address || host_is_loopback(address));
}

bool answers_from_daemon(struct answers *answers, struct client *client, struct error *err)
{
    answers_free(answers);
    client->timeout = EXAMINE_TIMEOUT;
    if (!client_call(client, EMPTY_REQUEST(EXAMINE, examine),
                     &(struct exchange){.on_reply = answers_keep, .context = answers}, err))
        return false;
    answers->from_this_host = is_on_this_host(client->connection);
    return true;
}

bool answers_from_primary(struct answers *answers, const struct settings *settings,
                          uint64_t system_id, struct error *err)
{
    struct exchange exchange = {.on_reply = answers_keep, .context = answers};
    answers_free(answers);
    answers->from_this_host = true;
    return examine_primary(&(struct examiner){settings, NULL, system_id, -1, &exchange}, err);
}

bool answers_from_hosts(struct answers *answers, const struct settings *settings,
                        uint64_t system_id, struct error *err)
{
    struct exchange exchange = {.on_reply = answers_keep, .context = answers};
    return examine_hosts(&(struct examiner){settings, NULL, system_id, -1, &exchange}, err);
}

void answers_free(struct answers *answers)
{
    FOR_EACH (answer, answers)
        PQclear(answer->rows);
    free(answers->items);
    *answers = (struct answers){0};
}

const struct answer *answer_to(const struct answers *answers, enum question question)
{
    static const struct answer none = {
        .failure = {.message = "the daemon did not ask the primary",
                    .hint = "It may be older than the client. Restart it after an upgrade."}};
    FOR_EACH (answer, answers)
        if (answer->question == question)
            return answer;
    return &none;
}

int row_named(const PGresult *rows, const char *name)
{
    for (int row = 0; row < PQntuples(rows); row++)
        if (strcmp(PQgetvalue(rows, row, 0), name) == 0)
            return row;
    return -1;
}
