#include "admin/examine.h"

#include "admin/handlers.h"
#include "admin/questions.h"
#include "jobs/primary_watch.h"
#include "walreceiver/hosts.h"

#define TURN_TIMEOUTS 3

static bool send_answer(const struct examiner *examiner, enum question question,
                        Pmwal__Answer *answer, struct error *err)
{
    answer->question = (char *)questions[question].name;
    return examiner->exchange->on_reply(examiner->exchange->context, REPLY(ANSWER, answer, answer),
                                        err);
}

static bool send_failure(const struct examiner *examiner, enum question question,
                         const struct error *failure, struct error *err)
{
    Pmwal__Answer answer = PMWAL__ANSWER__INIT;
    answer.failure = (char *)failure->message;
    answer.hint = (char *)failure->hint;
    return send_answer(examiner, question, &answer, err);
}

static bool send_rows(const struct examiner *examiner, enum question question,
                      const struct host *host, const PGresult *rows, struct error *err)
{
    Pmwal__Answer answer = PMWAL__ANSWER__INIT;
    size_t count = (size_t)PQntuples(rows) * (size_t)PQnfields(rows);
    AUTO_FREE char **values = calloc(count + 1, sizeof(*values));
    AUTO_FREE protobuf_c_boolean *nulls = calloc(count + 1, sizeof(*nulls));
    if (!values || !nulls)
        return fail_memory(err);
    for (int row = 0, i = 0; row < PQntuples(rows); row++)
        for (int column = 0; column < PQnfields(rows); column++, i++) {
            values[i] = PQgetvalue(rows, row, column);
            nulls[i] = PQgetisnull(rows, row, column);
        }
    answer.server = host->conn->server;
    answer.role = PQuser(host->conn->pg);
    answer.standby = host->conn->standby;
    answer.timeline = host->timeline;
    answer.columns = (uint32_t)PQnfields(rows);
    answer.values = values;
    answer.nulls = nulls;
    answer.n_values = answer.n_nulls = count;
    return send_answer(examiner, question, &answer, err);
}

/* Unless it is NULL, `affirmed` says whether the first value is true. */
static bool ask(const struct examiner *examiner, enum question question, const struct host *host,
                bool *affirmed, struct error *err)
{
    AUTO_RESULT PGresult *rows = NULL;
    struct error failure;
    bool answered = connection_run(host->conn, &rows, &failure, "%s", questions[question].sql);
    if (affirmed)
        *affirmed = answered && PQntuples(rows) > 0 && PQnfields(rows) > 0 &&
                    strcmp(PQgetvalue(rows, 0, 0), "t") == 0;
    return answered ? send_rows(examiner, question, host, rows, err)
                    : send_failure(examiner, question, &failure, err);
}

struct round {
    const struct examiner *examiner;
    struct error *err;
    bool sent;
};

static bool visit(void *context, const struct host *host)
{
    struct round *round = context;
    return round->sent = ask(round->examiner, QUESTION_IDLE_SLOTS, host, NULL, round->err);
}

static bool miss(void *context, const struct error *why)
{
    struct round *round = context;
    return round->sent = send_failure(round->examiner, QUESTION_IDLE_SLOTS, why, round->err);
}

bool examine_hosts(const struct examiner *examiner, struct error *err)
{
    struct round round = {examiner, err, true};
    struct path database = conninfo_database(examiner->settings->primary_conninfo);
    if (examiner->system_id != 0)
        hosts_visit(&(struct host_scan){.settings = examiner->settings,
                                        .overrides = examiner->overrides,
                                        .database = database.text,
                                        .application_name = CHECK_NAME,
                                        .system_id = examiner->system_id,
                                        .interrupt_fd = examiner->interrupt_fd,
                                        .context = &round,
                                        .visit = visit,
                                        .miss = miss});
    return round.sent;
}

static bool try_replication(const struct examiner *examiner, struct error *err)
{
    AUTO_CONNECTION struct connection conn = {.interrupt_fd = examiner->interrupt_fd,
                                              .application_name = CHECK_NAME};
    struct error failure;
    return connection_open(&conn, examiner->settings, examiner->overrides, NULL, &failure)
               ? ask(examiner, QUESTION_REPLICATION, &(struct host){&conn}, NULL, err)
               : send_failure(examiner, QUESTION_REPLICATION, &failure, err);
}

bool examine_primary(const struct examiner *examiner, struct error *err)
{
    AUTO_CONNECTION struct connection conn = {.interrupt_fd = examiner->interrupt_fd,
                                              .application_name = CHECK_NAME};
    struct path database = conninfo_database(examiner->settings->primary_conninfo);
    struct error failure;
    bool affirmed = false;
    if (!try_replication(examiner, err))
        return false;
    if (!connection_open(&conn, examiner->settings, examiner->overrides, database.text, &failure) ||
        !host_secure_path(&conn, &failure))
        return send_failure(examiner, QUESTION_IDENTITY, &failure, err);
    for (enum question question = QUESTION_IDENTITY; question < QUESTION_IDLE_SLOTS; question++)
        if ((question != QUESTION_PATRONI_CONFIG || affirmed) &&
            !ask(examiner, question, &(struct host){&conn}, &affirmed, err))
            return false;
    connection_close(&conn);
    return examine_hosts(examiner, err);
}

/* While the primary is silent, a monitor's checks would pile up, and take the sessions that a
 * failover needs. */
static bool await_turn(pthread_mutex_t *turn, int64_t primary_timeout, struct error *err)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t end = now.tv_sec * NS_PER_S + now.tv_nsec + TURN_TIMEOUTS * primary_timeout;
    return pthread_mutex_timedlock(turn, &(struct timespec){end / NS_PER_S, end % NS_PER_S}) == 0 ||
           fail_as(err, ERROR_BUSY, "the daemon is examining the primary for other clients");
}

bool handle_examine(const struct call *call, struct error *err)
{
    struct primary_watch *watch = call->daemon->primary_watch;
    if (!call->settings->stream)
        return fail(err, "with stream = off, pmwal has no primary");
    if (!await_turn(&watch->examining, call->settings->primary_timeout, err))
        return false;
    bool sent =
        examine_primary(&(struct examiner){.settings = call->settings,
                                           .overrides = &call->daemon->settings->overrides,
                                           .system_id = store_cluster(call->store).system_id,
                                           .interrupt_fd = watch->job.worker.stop_fd,
                                           .exchange = call->exchange},
                        err);
    pthread_mutex_unlock(&watch->examining);
    job_wake(&watch->job); /* so that status soon agrees with check */
    return sent;
}
