/* The power-cut simulator. It tells one story after another, and before every fence and sync it
 * checks what a cut at that instant would leave. Now and then the story itself suffers a cut, a
 * kill or a failed sync, so that later cuts strike its recovery, and whatever that has left.
 *
 *     PMWAL_CUTS        go on until this many cuts are checked
 *     PMWAL_STORIES     or until this many stories are told
 *     PMWAL_FIRST_SEED  the seed of the first story; 1 by default
 *     PMWAL_SEED        tell only this story, and print its steps
 *
 * omit_barriers.py uses the two options:
 *
 *     --list-barriers   print the stack of each flush, fence and sync, and check no cuts
 *     --omit STACK...   leave out those whose stack holds these comma-separated addresses */
#include <stdio.h>

#include "crash/story.h"
#include "crash/trace.h"
#include "unit/support.h"

#ifdef __SANITIZE_ADDRESS__
#define DEFAULT_CUTS 500
#else
#define DEFAULT_CUTS 3000
#endif
/* With --omit, the cuts that follow an omission are the ones worth checking. */
#define CUTS_AFTER_OMISSION 6
#define FENCES_AFTER_OMISSION 20

static struct {
    bool listing;
    struct trace omitted[64];
    size_t omitted_count;
    unsigned cuts_due, fences_due;

    uint64_t dice; /* decides the mishaps */
    uint64_t barriers;
    uint64_t cuts, stories, power_failures, kills, failed_syncs, take_backs, impostors;
} run;

static bool is_omitted(const struct trace *trace)
{
    for (const struct trace *part = run.omitted; part < run.omitted + run.omitted_count; part++) {
        if (memmem(trace->frame, trace->depth * sizeof(void *), part->frame,
                   part->depth * sizeof(void *)))
            return true;
    }
    return false;
}

/* How many different cuts to try at this barrier. */
static int throws_for(enum call call)
{
    if (run.omitted_count == 0)
        return !run.listing;
    bool fence_due = call == CALL_FENCE && run.fences_due > 0;
    int throws = run.cuts_due + 2 > CUTS_AFTER_OMISSION ? 3 : fence_due ? 2 : run.cuts_due > 0;
    run.cuts_due -= run.cuts_due > 0;
    run.fences_due -= fence_due;
    return throws;
}

static void check_cut(enum call call)
{
    uint64_t seed = story.seed + ++run.barriers * 0x9E3779B97F4A7C15U;
    for (int throws = throws_for(call); throws > 0; throws--) {
        run.cuts++;
        story_check_cut(seed++);
    }
    if (run.barriers % 8 == 0 && !story.unsynced && !run.listing && run.omitted_count == 0)
        story_check_beside();
}

/* Directories are seldom synced, so their mishaps get better odds. */
static int mishap(enum call call)
{
    bool syncs = call == CALL_SYNC || call == CALL_SYNC_DIRECTORY;
    uint64_t odds = call == CALL_SYNC_DIRECTORY ? 50 : syncs || call == CALL_FENCE ? 100 : 1500;
    uint64_t lot = random_below(&run.dice, odds);
    if (lot > 3 || (lot == 3 && !syncs))
        return PROCEED;
    if (lot == 3) {
        narrate("  a sync fails");
        run.failed_syncs++;
        return EIO;
    }
    machine->halted = true;
    story.power_failed = lot == 0;
    ++*(story.power_failed ? &run.power_failures : &run.kills);
    return PROCEED;
}

static int scripted_mishap(enum call call)
{
    if (call == story.fatal_call && story.calls_to_live > 0 && --story.calls_to_live == 0) {
        machine->halted = true;
        story.power_failed = false;
        run.kills++;
    }
    return PROCEED;
}

static int watch(enum call call)
{
    if (call < CALL_CHANGE || call == CALL_READ)
        return PROCEED;
    if (call >= CALL_FENCE)
        check_cut(call);
    int outcome = story.script ? scripted_mishap(call) : mishap(call);
    if (outcome != PROCEED || call < CALL_FLUSH || (!run.listing && run.omitted_count == 0))
        return outcome;
    struct trace trace = trace_here();
    if (run.listing && trace_count(&trace, 0) == 0)
        trace_print(&trace);
    if (!is_omitted(&trace))
        return PROCEED;
    run.cuts_due = CUTS_AFTER_OMISSION;
    run.fences_due = call <= CALL_FENCE ? FENCES_AFTER_OMISSION : 0;
    return OMIT;
}

static void tell_story(uint64_t seed)
{
    story_begin(seed, opening_for(seed));
    run.dice = ~story.seed;
    run.barriers = run.cuts_due = run.fences_due = 0;
    run.stories++;
    machine->watcher = watch;
    while (story_step())
        continue;
    check_cut(CALL_FENCE);
    story_catch_up();
    run.take_backs += story.take_backs;
    run.impostors += story.impostors;
    story_end();
}

static bool parse_arguments(int count, char **words)
{
    run.listing = count == 2 && strcmp(words[1], "--list-barriers") == 0;
    if (count == 1 || run.listing)
        return true;
    if (strcmp(words[1], "--omit") != 0 || count - 2 > (int)COUNT_OF(run.omitted))
        return false;
    for (char **word = words + 2; *word; word++) {
        struct trace *part = &run.omitted[run.omitted_count++];
        while (*word && part->depth < TRACE_DEPTH) {
            if (sscanf(strsep(word, ","), "%p", &part->frame[part->depth++]) != 1)
                return false;
        }
    }
    return run.omitted_count > 0;
}

int main(int count, char **words)
{
    uint64_t cuts = number_from("PMWAL_CUTS", DEFAULT_CUTS);
    uint64_t stories = number_from("PMWAL_STORIES", UINT64_MAX);
    uint64_t seed = number_from("PMWAL_SEED", number_from("PMWAL_FIRST_SEED", 1));
    if (!parse_arguments(count, words)) {
        fprintf(stderr, "usage: power_cuts [--list-barriers | --omit STACK...]\n");
        return 2;
    }
    setlinebuf(stdout);
    narrating = getenv("PMWAL_SEED");
    do
        tell_story(seed++);
    while (!narrating && run.cuts < cuts && run.stories < stories);
    printf("%" PRIu64 " cuts in %" PRIu64 " stories, which went on after %" PRIu64
           " power failures, %" PRIu64 " kills and %" PRIu64 " failed syncs\n",
           run.cuts, run.stories, run.power_failures, run.kills, run.failed_syncs);
    printf("%" PRIu64 " tails were taken back, and %" PRIu64 " rolled-back primaries refused\n",
           run.take_backs, run.impostors);
    return 0;
}
