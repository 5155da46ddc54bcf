#include "crash/story.h"

#include <malloc.h>
#include <stdio.h>

#include "crash/arena.h"
#include "crash/shell.h"
#include "store/internal.h"
#include "store/rescan.h"
#include "store/writer.h"
#include "unit/support.h"

#define STEPS 90
#define LENGTH (11 * MIB)

struct story story;
bool narrating;
static uint64_t first_seed;
static const char *doing;

void narrate(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (narrating) {
        vprintf(format, arguments);
        putchar('\n');
    }
    va_end(arguments);
}

void violation(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("FAILED in step %u (%s): ", story.steps, doing);
    vprintf(format, arguments);
    va_end(arguments);
    if (story.fault.depth == 0) {
        printf("\nReplay it with: ./dev test --unit --seed %" PRIu64 "\n", first_seed);
    } else {
        printf("\nIn story %" PRIu64 ", a call had failed at this ", first_seed);
        trace_print(&story.fault);
    }
    fflush(stdout);
    _exit(1);
}

uint64_t draw(uint64_t bound)
{
    return random_below(&story.seed, bound);
}

static void choose_settings(void)
{
    static const char *const rings[] = {"", SIM_OLD_DISK "/ring", SIM_DAX "/ring", SIM_DEVICE};
    static const char *const mirrors[] = {SIM_DAX "/mirror", SIM_DISK "/mirror"};
    struct store_options *options = &story.options;
    options->compression =
        (struct compression){.codec = draw(4) == 0 ? CODEC_ZSTD : CODEC_NONE, .level = -5};
    options->ring_size = (4 + draw(3) / 2) * MIB;
    if (!options->ring_path || draw(3) == 0) {
        options->ring_path = rings[draw(COUNT_OF(rings))];
        options->mirror_path = draw(4) == 0 ? mirrors[draw(COUNT_OF(mirrors))] : "";
    }
    narrate("  ring \"%s\" of %" PRIu64 " MB, mirror \"%s\", %s", options->ring_path,
            options->ring_size / MIB, options->mirror_path, codec_name(options->compression.codec));
}

/* A device whose header was wiped still has an earlier ring's WAL. */
static void leave_old_wal_on_device(void)
{
    struct timeline *first = &story.primary.timeline[1];
    struct inode *device = machine_find(SIM_DEVICE);
    for (int i = 0; i < 3; i++)
        primary_write(&story.primary);
    inode_write(device, RING_HEADER_SIZE + story.primary.start % story.options.ring_size,
                first->writer.bytes, MIB, IN_CPU_CACHE);
    inode_sync(device);
    timeline_roll_back(first, first->records[0]);
}

void story_begin(uint64_t seed, const struct opening *opening)
{
    /* Large buffers come and go all the time, and fresh pages cost more than the checks do. */
    mallopt(M_MMAP_THRESHOLD, 32 * MIB);
    mallopt(M_TRIM_THRESHOLD, GIB);
    arena_release(0);
    first_seed = seed;
    story = (struct story){.seed = (seed + 1) * 0x9E3779B97F4A7C15U,
                           .options = {.directory = SIM_DISK "/wal/main", .stream = true}};
    story.theme = draw(1ULL << 40);
    machine = machine_new();
    machine->seed = draw(UINT32_MAX);
    primary_start(&story.primary, draw(UINT32_MAX), opening != NULL);
    story.ledger = (struct ledger){.primary = &story.primary, .whole_from = story.primary.start};
    story.direct = (seed + seed / 16) % 2 == 0;
    choose_settings();
    if (opening) {
        story.script = opening->steps;
        story.options.ring_path = opening->paths[0];
        story.options.mirror_path = opening->paths[1] ? opening->paths[1] : "";
        narrate("  but the opening has ring \"%s\", mirror \"%s\"", opening->paths[0],
                story.options.mirror_path);
    }
    if (strcmp(story.options.ring_path, SIM_DEVICE) == 0)
        leave_old_wal_on_device();
}

/* A store that could not recover its ring must say nothing false, until a second try works. */
static bool recover_late(void)
{
    struct cluster_identity cluster = store_cluster(story.store);
    if (store_ring_phase(story.store) != RING_OPENED)
        return true;
    if (!machine->faulted)
        violation("the ring does not recover: %s", story.store->unrecovered.message);
    ledger_check(&story.ledger, story.store);
    return store_attach(story.store, &cluster, &story.err);
}

bool step_open(void)
{
    struct rescan_result rescanned;
    shell_reset();
    if (!store_open(&story.options, &story.store, &story.err))
        return false;
    story.ledger.created |= is_heard(true);
    if (store_import(story.store, NULL, &rescanned, &story.err) && recover_late())
        return draw(2) || store_rescan(story.store, NULL, &rescanned, &story.err);
    store_close(&story.store);
    return false;
}

void close_store(void)
{
    story.ring = NULL;
    store_close(&story.store);
}

static bool step_reconnect(void)
{
    story.ring = NULL;
    return true;
}

static bool step_restart(void)
{
    close_store();
    if (draw(2) && !story.ledger.damaged)
        choose_settings();
    return true;
}

bool step_read(void)
{
    ledger_check(&story.ledger, story.store);
    ledger_check_reopened(&story.ledger, story.options, false);
    return true;
}

static const struct step steps[] = {
    {"stream", step_stream, 40},
    {"drain", step_drain, 12},
    {"break off", step_break_off, 4},
    {"push", step_push, 7},
    {"push a conflicting copy", step_push_conflicting, 2},
    {"push a foreign timeline", step_push_foreign, 1},
    {"copy in", step_copy_in, 1},
    {"promote", step_promote, 4},
    {"lose WAL", step_lose_wal, 2},
    {"prune", step_prune, 2},
    {"amend", step_amend, 2},
    {"damage", step_damage, 3},
    {"reconnect", step_reconnect, 3},
    {"restart", step_restart, 4},
    {"read", step_read, 2},
    {"take a backlog", step_take_backlog, 1},
    {"flush", step_flush, 6},
    {"crash the primary", step_crash_primary, 14},
    {"meet an impostor", step_meet_impostor, 2},
    {"release the tail", step_release, 1},
};
/* The last ones are for direct commit. */
#define DIRECT_STEPS 4

/* Each story dwells on a few kinds of step, so that their rare combinations come up. */
static unsigned weight_of(size_t step)
{
    if (step >= COUNT_OF(steps) - DIRECT_STEPS && !story.primary.direct)
        return 0;
    return steps[step].weight * (step > 1 && (story.theme >> 2 * step & 3) == 0 ? 5 : 1);
}

static struct step choose_step(void)
{
    uint64_t total = 0;
    size_t i = 0;
    if (story.script && story.script->take)
        return *story.script++;
    story.script = NULL;
    story.primary.plain = false;
    story.primary.direct |= story.direct;
    if (!story.store)
        return (struct step){"open", step_open, 0};
    if (story.retiring)
        return (struct step){"retire", step_retire, 0};
    for (size_t step = 0; step < COUNT_OF(steps); step++)
        total += weight_of(step);
    for (uint64_t lot = draw(total); lot >= weight_of(i); i++)
        lot -= weight_of(i);
    if (!story.ring && (steps[i].take == step_stream || steps[i].take == step_break_off))
        return (struct step){"connect", step_connect, 0};
    return steps[i];
}

/* What a reader is given must stay, although only a cache may have held it. But no reader can
 * flush another process's stores to persistent memory. */
void serve_after_kill(void)
{
    AUTO_STORE struct store *store = NULL;
    struct store_options options = story.options;
    struct store_status status;
    options.mode = STORE_READ_ONLY;
    if (!store_open(&options, &store, &story.err) ||
        !is_heard(store_status(store, &status, &story.err)) || ring_is_empty(status.ring.phase))
        return;
    for (size_t i = 0; i < status.ring_paths.count; i++) {
        if (path_is_pmem(status.ring_paths.copy[i].text))
            return;
    }
    if (status.ring.end > status.ring.base.position)
        ledger_promise(&story.ledger, status.ring.timeline, status.ring.end);
}

static void start_again(void)
{
    narrate(story.power_failed ? "  the power fails" : "  the process is killed");
    close_store();
    if (story.power_failed) {
        int (*watcher)(enum call) = machine->watcher;
        machine = machine_after_cut(machine, draw(UINT32_MAX));
        machine->watcher = watcher;
        story.unsynced = false;
    } else {
        machine_restart();
        if (draw(2))
            serve_after_kill();
    }
}

static void take(struct step step)
{
    doing = step.name;
    narrate("%u: %s", ++story.steps, step.name);
    machine->faulted = false;
    if (!step.take()) {
        narrate("  error: %s", story.err.message);
        if (!machine->faulted)
            violation("%s", story.err.message);
        story.ring = NULL;
    }
    story.unsynced |= machine->faulted && !machine->halted;
    while (machine->halted)
        start_again();
}

bool story_step(void)
{
    const struct primary *primary = &story.primary;
    take(choose_step());
    if (story.retiring)
        return !story.ledger.retired;
    if (story.steps < STEPS && primary_end_of(primary, primary->current) < primary->start + LENGTH)
        return true;
    story.retiring = !story.ledger.damaged && draw(3) == 0;
    return story.retiring;
}

void story_catch_up(void)
{
    machine->watcher = NULL;
    if (!story.store)
        take((struct step){"open at last", step_open, 0});
    take(story.retiring ? (struct step){"retire at last", step_retire, 0}
                        : (struct step){"catch up", stream_everything, 0});
    ledger_check(&story.ledger, story.store);
}

void story_end(void)
{
    store_close(&story.store);
    shell_reset();
    primary_free(&story.primary);
    ledger_free(&story.ledger);
    if (!machine_is_idle() || live_allocations != 0)
        violation("a descriptor, a mapping or memory has leaked (%ld blocks)", live_allocations);
}

void story_check_cut(uint64_t seed)
{
    struct machine *running = machine;
    size_t last = arena_mark();
    const char *step = doing;
    struct path context = path_format("a power cut during \"%s\"", step);
    doing = context.text;
    machine = machine_after_cut(running, seed);
    ledger_check_reopened(&story.ledger, story.options, true);
    machine = running;
    doing = step;
    arena_release(last);
}

static int sync_nothing(enum call call)
{
    return call == CALL_SYNC ? OMIT : PROCEED;
}

void story_check_beside(void)
{
    struct machine *running = machine;
    size_t last = arena_mark();
    machine = arena_copy(running, sizeof(*running));
    machine->watcher = sync_nothing;
    machine->faulted = false;
    ledger_check_reopened(&story.ledger, story.options, false);
    machine = running;
    arena_release(last);
}
