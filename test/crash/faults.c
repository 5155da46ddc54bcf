/* Fault injection. It tells a story again and again, and each time fails the next call, until no
 * fault fires. The store must then lose nothing, serve nothing false, leak nothing, and catch up
 * with the primary. A last telling has every call interrupted and every transfer cut short, which
 * must cause no error at all.
 *
 *     PMWAL_FAULT_STORIES  how many stories to tell
 *     PMWAL_FAULT_DEPTH    pass over a call if one with the same innermost frames, this many, has
 *                          been failed; with 0, fail every call
 *     PMWAL_FIRST_SEED     the seed of the first story; 1 by default */
#include <stdio.h>

#include "crash/story.h"
#include "crash/trace.h"

#ifdef __SANITIZE_ADDRESS__
#define DEFAULT_STORIES 2
#define DEFAULT_DEPTH 7
#else
#define DEFAULT_STORIES 4
#define DEFAULT_DEPTH 9
#endif

/* Each fault costs a telling, so these stories are short. */
#define STEPS 25

static const int errors[][3] = {
    [CALL_ALLOCATE] = {ENOMEM},    [CALL_LOOK] = {EIO}, [CALL_OPEN] = {EIO},
    [CALL_CHANGE] = {ENOSPC},      [CALL_READ] = {EIO}, [CALL_WRITE] = {EIO, ENOSPC},
    [CALL_FLUSH] = {EIO},          [CALL_FENCE] = {0},  [CALL_SYNC] = {EIO, ENOSPC},
    [CALL_SYNC_DIRECTORY] = {EIO},
};

static struct {
    uint64_t depth;
    uint64_t chances; /* in this telling: one for each error of each call */
    uint64_t passed;  /* the chances that earlier tellings have dealt with */
    bool fired;
    uint64_t failed, interrupted;
} run;

static int fail_next(enum call call)
{
    for (const int *error = errors[call]; *error && !run.fired; error++) {
        if (++run.chances <= run.passed)
            continue;
        struct trace trace = trace_here();
        struct trace innermost = trace;
        innermost.depth = min_u64(trace.depth, run.depth);
        run.passed = run.chances;
        if (run.depth > 0 && trace_count(&innermost, (uint64_t)*error) > 0)
            continue;
        story.fault = trace;
        run.fired = true;
        run.failed++;
        return *error;
    }
    return PROCEED;
}

/* Each call is interrupted, and each transfer is then cut short, before the rest goes through. */
static int interrupt(enum call call)
{
    static unsigned turns[CALL_SYNC_DIRECTORY + 1];
    bool transfers = call == CALL_READ || call == CALL_WRITE;
    if (call == CALL_ALLOCATE || call == CALL_LOOK || call == CALL_FLUSH || call == CALL_FENCE)
        return PROCEED;
    unsigned turn = turns[call]++ % (transfers ? 3 : 2);
    int outcome = turn == 0 ? EINTR : transfers && turn == 1 ? CUT_SHORT : PROCEED;
    run.interrupted += outcome != PROCEED;
    return outcome;
}

static void tell_story(uint64_t seed, int (*watcher)(enum call))
{
    story_begin(seed, NULL);
    run.chances = 0;
    run.fired = false;
    machine->watcher = watcher;
    while (story_step() && !run.fired && (story.steps < STEPS || story.retiring))
        continue;
    story_check_cut(run.failed);
    story_catch_up();
    story_check_cut(~run.failed);
    story_end();
}

int main(void)
{
    uint64_t first = number_from("PMWAL_FIRST_SEED", 1);
    uint64_t stories = number_from("PMWAL_FAULT_STORIES", DEFAULT_STORIES);
    run.depth = number_from("PMWAL_FAULT_DEPTH", DEFAULT_DEPTH);
    for (uint64_t seed = first; seed < first + stories; seed++) {
        run.passed = 0;
        do
            tell_story(seed, fail_next);
        while (run.fired);
        tell_story(seed, interrupt);
        printf("after story %" PRIu64 ": %" PRIu64 " calls failed, and %" PRIu64
               " interrupted or cut short\n",
               seed, run.failed, run.interrupted);
    }
    return run.failed == 0;
}
