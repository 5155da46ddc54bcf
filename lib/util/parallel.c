#include "util/parallel.h"

#include "util/thread.h"

/* Even one core gains from a second thread, which computes while the first waits for the disk. */
#define THREADS_MIN 2
#define THREADS_MAX 8
#define REPORT_INTERVAL (100 * NS_PER_MS)

struct team {
    bool (*job)(void *context, size_t index, struct error *err);
    void *context;
    size_t count;
    uint64_t *progress; /* that of the thread which waits for the team */

    pthread_mutex_t mutex;
    size_t started;
    size_t done;
    bool failed;
    struct error *err;
};

static bool take_job(struct team *team, size_t *index)
{
    HOLD(&team->mutex);
    if (team->failed || team->started == team->count)
        return false;
    *index = team->started++;
    return true;
}

static void give_up(struct team *team, const struct error *why)
{
    HOLD(&team->mutex);
    if (!team->failed)
        *team->err = *why;
    team->failed = true;
}

static size_t count_done(struct team *team, size_t more)
{
    HOLD(&team->mutex);
    return team->done += more;
}

static void *work(void *argument)
{
    struct team *team = argument;
    struct error err;
    thread_run_in_background();
    thread_progress = team->progress;
    for (size_t index; take_job(team, &index); count_done(team, 1)) {
        if (!team->job(team->context, index, &err))
            give_up(team, &err);
        thread_note_progress();
    }
    return NULL;
}

static bool join_soon(pthread_t thread)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t ns = now.tv_nsec + REPORT_INTERVAL;
    struct timespec deadline = {now.tv_sec + ns / NS_PER_S, ns % NS_PER_S};
    return pthread_timedjoin_np(thread, NULL, &deadline) == 0;
}

bool parallel_each(size_t count, bool (*job)(void *context, size_t index, struct error *err),
                   void *context, const struct progress *progress, struct error *err)
{
    struct team team = {
        .job = job, .context = context, .count = count, .progress = thread_progress, .err = err};
    struct error why;
    pthread_t threads[THREADS_MAX];
    size_t cores = max_u64(thread_core_count(), THREADS_MIN);
    size_t wanted = min_u64(min_u64(cores, THREADS_MAX), count);
    size_t running = 0;

    pthread_mutex_init(&team.mutex, NULL);
    while (running < wanted && (errno = pthread_create(&threads[running], NULL, work, &team)) == 0)
        running++;
    if (running == 0 && wanted > 0)
        team.failed = !fail_errno(err, "could not start a thread");
    while (running > 0) {
        running -= join_soon(threads[running - 1]);
        if (progress && !progress->report(progress->context, count_done(&team, 0), count, &why))
            give_up(&team, &why);
    }
    pthread_mutex_destroy(&team.mutex);
    return !team.failed;
}
