#include "client/group.h"

#include <assert.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/timerfd.h>

void group_init(struct group *group, const struct daemon_list *daemons,
                const struct settings *settings, int64_t timeout)
{
    group->count = daemons->count;
    group->grace = 0;
    for (size_t i = 0; i < daemons->count; i++) {
        const char *conninfo = daemons->conninfos[i];
        group->members[i] = (struct member){.client = client_for(conninfo, settings),
                                            .label = conninfo ? conninfo_label(conninfo)
                                                              : (struct daemon_label){"local"}};
        group->members[i].client.timeout = timeout;
    }
}

void group_close(struct group *group)
{
    FOR_EACH_MEMBER (member, group) {
        client_close(&member->client);
        client_free_reply(&member->reply);
    }
}

struct round {
    group_task *task;
    void *context;
    sem_t finishes;
};

struct job {
    struct round *round;
    struct member *member;
    pthread_t thread;
    bool threaded;
    atomic_bool finished;
};

static void *run_job(void *argument)
{
    struct job *job = argument;
    job->member->answered = job->round->task(job->member, job->round->context, &job->member->error);
    job->finished = true;
    sem_post(&job->round->finishes);
    return NULL;
}

static struct member *collect_one(struct round *round, struct job *jobs)
{
    while (sem_wait(&round->finishes) != 0)
        continue;
    struct job *job = jobs;
    while (!job->finished)
        job++;
    assert(job->member);
    job->finished = false;
    if (job->threaded)
        pthread_join(job->thread, NULL);
    job->member->pending = false;
    job->member->client.cancel_fd = -1;
    return job->member;
}

/* Without a thread or a descriptor to spare, the round only takes longer. */
void group_run(struct group *group, group_task *task, group_enough *enough, void *context)
{
    struct round round = {.task = task, .context = context};
    struct job jobs[DAEMONS_MAX] = {0};
    size_t count = 0;
    AUTO_CLOSE int cancel_fd =
        enough && group->count > 1 ? timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC) : -1;
    int64_t grace = max_u64(group->grace, 1); /* 0 would stop the timer */
    struct itimerspec timer = {.it_value = {grace / NS_PER_S, grace % NS_PER_S}};
    sem_init(&round.finishes, 0, 0);
    FOR_EACH_MEMBER (member, group) {
        if (member->left_out)
            continue;
        struct job *job = &jobs[count++];
        job->round = &round;
        job->member = member;
        member->pending = true;
        member->client.cancel_fd = cancel_fd;
        /* The local daemon comes first, so work on its store is over before a thread starts. */
        job->threaded = group->count > 1 && !client_is_offline(&member->client) &&
                        pthread_create(&job->thread, NULL, run_job, job) == 0;
        if (!job->threaded)
            run_job(job);
    }
    for (bool cancelled = false; count > 0; count--) {
        struct member *member = collect_one(&round, jobs);
        member->cut_short = cancelled && !member->answered;
        if (enough && !cancelled && enough(group, context))
            cancelled = timerfd_settime(cancel_fd, 0, &timer, NULL) == 0;
    }
    sem_destroy(&round.finishes);
}

struct question {
    const Pmwal__Request *request;
    Pmwal__Reply__KindCase kind;
    group_enough *enough;
    void *context;
};

static bool ask_member(struct member *member, void *context, struct error *err)
{
    const struct question *question = context;
    client_free_reply(&member->reply);
    if (question->kind == PMWAL__REPLY__KIND__NOT_SET)
        return client_call(&member->client, question->request, NULL, err);
    return client_ask(&member->client, question->request, question->kind, &member->reply, err);
}

static bool has_enough_answers(const struct group *group, void *context)
{
    const struct question *question = context;
    return question->enough(group, question->context);
}

void group_ask(struct group *group, const Pmwal__Request *request, Pmwal__Reply__KindCase kind,
               group_enough *enough, void *context)
{
    group_run(group, ask_member, enough ? has_enough_answers : NULL,
              &(struct question){request, kind, enough, context});
}

const Pmwal__Status *member_status(const struct member *member)
{
    return member->answered ? member->reply->status : NULL;
}
