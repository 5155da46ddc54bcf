/* Scripted first steps, for the coincidences that chance would hardly ever bring about. Each of
 * them is the only thing that some precaution is there for. The story then goes on at random. */
#include "crash/story.h"
#include "ring/internal.h"

#define RING SIM_DAX "/ring"
#define BUFFERED_RING SIM_OLD_DISK "/ring"
/* Of every this many seeds, the last few have an opening. */
#define CYCLE 16

static bool doom(enum call call, unsigned count)
{
    story.fatal_call = call;
    story.calls_to_live = count;
    return true;
}

/* In a commit, that is the recorded end's. In a move of the ring, it is the WAL's. */
static bool doom_second_fence(void)
{
    return doom(CALL_FENCE, 2);
}

/* In a ring's first commit, it follows those of the limit and the WAL. */
static bool doom_sync_of_end(void)
{
    return doom(CALL_SYNC, 3);
}

static bool cut_power(void)
{
    machine->halted = story.power_failed = true;
    return true;
}

/* Caches may write back whatever they like, whenever they like. */
static bool write_back_wal(void)
{
    inode_settle(machine_find(RING), ANYWHERE, RING_HEADER_SIZE, GIB);
    return true;
}

static bool tear_first_of_two_records(void)
{
    lsn_t first = ring_decoder(story.ring).position;
    for (int records = 0; records < 2; records++) {
        if (!append_one_record())
            return false;
    }
    write_back_wal();
    ruin(RING, ring_offset(story.ring, first));
    return cut_power();
}

static bool append_abandoned_record(void)
{
    primary_abandon_record(&story.primary);
    return append_one_record();
}

static bool roll_primary_back(void)
{
    replace_unsent_wal();
    return true;
}

static bool ruin_one_state(void)
{
    ruin(story.options.ring_path, (1 + draw(2)) * MEDIUM_BLOCK_MAX);
    return true;
}

static bool resize_ring(void)
{
    close_store();
    story.options.ring_size += MIB;
    return true;
}

/* The record stays readable in the page cache, and no later sync writes it. */
static bool fail_sync_and_die(void)
{
    inode_fail_sync(machine_find(BUFFERED_RING), &(struct luck){.seed = 1});
    story.unsynced = machine->halted = true;
    story.power_failed = false;
    return true;
}

static bool stop_cleanly(void)
{
    bool recorded = ring_record(story.ring, &story.err);
    close_store();
    return recorded;
}

static uint64_t first_record(void)
{
    lsn_t lsn = story.primary.timeline[1].records[0].record_start;
    return RING_HEADER_SIZE + lsn % story.options.ring_size;
}

static bool ruin_ring(void)
{
    ruin(story.options.ring_path, first_record());
    ruin(story.options.ring_path, 0);
    return true;
}

static bool ruin_mirror(void)
{
    ruin(story.options.mirror_path, first_record());
    ruin(story.options.mirror_path, 0);
    return true;
}

static bool spoil_mirror(void)
{
    spoil(story.options.mirror_path, first_record());
    spoil(story.options.mirror_path, (1 + draw(2)) * MEDIUM_BLOCK_MAX);
    return true;
}

static bool doom_repair_of_header(void)
{
    return doom(CALL_FENCE, 1);
}

/* Before it, each copy has a fence for its header, one for its last batch, and one for the note. */
static bool doom_repair_of_wal(void)
{
    return doom(CALL_FENCE, 7);
}

static bool restore(void)
{
    serve_after_kill();
    return true;
}

static bool offer_direct_commit(void)
{
    return story.primary.direct = true;
}

static bool lose_tail(void)
{
    crash_primary(false);
    return true;
}

static int (*usual_watcher)(enum call call);
static bool spare_is_synced;

static int fail_sync_of_exchange(enum call call)
{
    int outcome = usual_watcher(call);
    spare_is_synced |= call == CALL_SYNC;
    return call == CALL_SYNC_DIRECTORY && spare_is_synced ? EIO : outcome;
}

static bool amend_while_syncs_fail(void)
{
    usual_watcher = machine->watcher;
    machine->watcher = fail_sync_of_exchange;
    for (uint32_t word = 1; word <= 8; word++) {
        spare_is_synced = false;
        store_record(story.store, server_version, word, &story.err);
    }
    machine->watcher = usual_watcher;
    return true;
}

#define STEP(function)                                                                             \
    {                                                                                              \
#function, function, 0                                                                     \
    }
#define FIRST_COMMIT STEP(step_open), STEP(connect_to_primary), STEP(commit_one_record)
#define FIRST_TAIL                                                                                 \
    STEP(offer_direct_commit), FIRST_COMMIT, STEP(commit_one_record), STEP(commit_one_record)

static const struct opening openings[] = {
    /* A killed process leaves one state in a cache, and the next process overwrites the other. */
    {{RING}, {FIRST_COMMIT, STEP(doom_second_fence), STEP(commit_one_record), STEP(step_open)}},
    /* A whole record lies after a torn one, and the primary then writes other records there. */
    {{RING},
     {FIRST_COMMIT, STEP(tear_first_of_two_records), STEP(step_open), STEP(connect_to_primary),
      STEP(roll_primary_back), STEP(commit_one_record)}},
    /* The connection breaks between an abandoned record's arrival and its barrier. */
    {{RING}, {FIRST_COMMIT, STEP(append_abandoned_record), STEP(connect_to_primary)}},
    /* An earlier ring's records follow the new ring's first. */
    {{SIM_DEVICE}, {FIRST_COMMIT, STEP(commit_one_record)}},
    /* A new ring has received the store's last records, but not the state that says so. */
    {{RING},
     {FIRST_COMMIT, STEP(commit_one_record), STEP(commit_one_record), STEP(commit_one_record),
      STEP(resize_ring), STEP(step_open), STEP(doom_second_fence), STEP(connect_to_primary),
      STEP(write_back_wal), STEP(cut_power), STEP(step_promote), STEP(step_open),
      STEP(connect_to_primary), STEP(commit_one_record)}},
    /* Only one commit has been recorded, and one of the two states is then damaged. */
    {{RING},
     {FIRST_COMMIT, STEP(cut_power), STEP(ruin_one_state), STEP(step_open), STEP(step_read)}},
    /* A restore reads a ring whose last sync has failed. */
    {{BUFFERED_RING},
     {FIRST_COMMIT, STEP(append_one_record), STEP(fail_sync_and_die), STEP(restore),
      STEP(step_open)}},
    /* A restore reads a recorded end that is only in a cache. */
    {{BUFFERED_RING},
     {STEP(step_open), STEP(connect_to_primary), STEP(doom_sync_of_end), STEP(commit_one_record),
      STEP(restore), STEP(step_open)}},
    /* A killed process leaves its repairs in a cache, and the other copy is damaged next. */
    {{RING, SIM_DAX "/mirror"},
     {FIRST_COMMIT, STEP(stop_cleanly), STEP(ruin_ring), STEP(doom_repair_of_header),
      STEP(step_open), STEP(doom_repair_of_wal), STEP(step_open), STEP(step_open),
      STEP(connect_to_primary), STEP(stop_cleanly), STEP(ruin_mirror), STEP(step_open)}},
    /* Two disks fail in turn, the second with bad sectors under the last record and a state. */
    {{SIM_DISK "/ring", SIM_DISK "/mirror"},
     {FIRST_COMMIT, STEP(stop_cleanly), STEP(ruin_ring), STEP(step_open), STEP(connect_to_primary),
      STEP(stop_cleanly), STEP(ruin_mirror), STEP(spoil_mirror), STEP(step_open)}},
    /* The control file's exchange is not durable, and the process goes on to write the spare. */
    {{RING}, {STEP(step_open), STEP(amend_while_syncs_fail), STEP(step_amend)}},
    /* A tail with an abandoned record is taken back, and the new run's records line up with it. */
    {{RING},
     {FIRST_TAIL, STEP(append_abandoned_record), STEP(commit_one_record), STEP(lose_tail),
      STEP(connect_to_primary), STEP(commit_one_record), STEP(commit_one_record),
      STEP(step_release), STEP(cut_power)}},
    /* A disk has recorded nothing since the run began, and one of the two states is damaged. */
    {{BUFFERED_RING},
     {FIRST_TAIL, STEP(cut_power), STEP(ruin_one_state), STEP(lose_tail), STEP(step_open),
      STEP(connect_to_primary), STEP(commit_one_record)}},
};

const struct opening *opening_for(uint64_t seed)
{
    size_t index = CYCLE - 1 - seed % CYCLE;
    return index < COUNT_OF(openings) ? &openings[index] : NULL;
}
