/* A story is one store's life, told by a seed: a receiver streams, a drainer drains, an archiver
 * pushes, the primary crashes or fails over, and the operator changes settings. A watcher of the
 * machine may halt it or fail a call at any point, and the story goes on as a restarted daemon
 * would. */
#pragma once

#include "crash/ledger.h"
#include "crash/machine.h"
#include "crash/trace.h"

struct step {
    const char *name;
    bool (*take)(void);
    unsigned weight;
};

struct opening {
    const char *paths[RING_COPIES_MAX]; /* the mirror's may be NULL */
    struct step steps[20];              /* up to the first empty one */
};

struct story {
    uint64_t seed;
    uint64_t theme;
    struct primary primary;
    struct ledger ledger;
    struct store_options options;
    struct store *store;
    struct ring *ring; /* NULL while the receiver is not connected */
    uint32_t timeline; /* the one that it streams */

    unsigned steps;
    const struct step *script; /* the rest of the opening, in which chance brings no mishap */
    unsigned calls_to_live;    /* if not 0, the process is killed after that many... */
    enum call fatal_call;      /* ...of these */
    bool power_failed;         /* with machine->halted; else only the process was killed */
    bool unsynced;             /* a sync has failed since the machine started */
    bool skipping;             /* skip-gap was begun, and has not been seen to finish */
    bool retiring;
    bool direct;            /* the primary offers direct commit, once the opening is over */
    uint32_t tail_timeline; /* of unflushed WAL that was sent since the last handshake, or 0 */
    bool tail_removed;      /* the primary may have removed that WAL since */
    bool met_impostor;      /* since the last handshake */
    lsn_t pushed;           /* the end of all that the archiver has offered */
    unsigned take_backs, impostors;
    struct error err;
    struct trace fault; /* of the one call that was made to fail, if it matters which */
};

/* There is one story at a time, and it owns the machine and the arena. */
extern struct story story;
/* Print each step. */
extern bool narrating;

/* The opening may be NULL. */
void story_begin(uint64_t seed, const struct opening *opening);
/* Takes a step, and says whether there are more. An error is a violation unless a fault struck. */
bool story_step(void);
/* With no more faults, the receiver must catch up with the primary and drain the ring. */
void story_catch_up(void);
/* Closes the store, and checks that it has left nothing open or allocated. */
void story_end(void);
/* Checks what a power cut at this instant would leave. The story does not notice. */
void story_check_cut(uint64_t seed);
/* Checks the store through a second, read-only process. The story does not notice. */
void story_check_beside(void);

/* ---- For the steps. Each returns false with story.err set. ---- */

void narrate(const char *format, ...) PRINTF_LIKE(1);
uint64_t draw(uint64_t bound);
/* Nobody hears what a halted process goes on to say. */
static inline bool is_heard(bool succeeded)
{
    return succeeded && !machine->halted;
}

bool step_open(void);
void close_store(void);
bool step_read(void);
void serve_after_kill(void);

/* openings.c: NULL for most seeds */
const struct opening *opening_for(uint64_t seed);

/* receiver.c */
bool connect_to_primary(void);
bool append_one_record(void);
bool commit_one_record(void);
/* A primary that lost the end of its WAL, but nothing that pmwal has, is followed on. */
void replace_unsent_wal(void);
bool send_keepalive(void);
bool step_connect(void);
bool step_stream(void);
bool step_break_off(void);
bool step_take_backlog(void);
bool step_drain(void);
bool step_retire(void);
bool stream_everything(void);

/* runs.c */
void crash_primary(bool completes);
bool step_flush(void);
bool step_crash_primary(void);
bool step_meet_impostor(void);
bool step_release(void);

/* events.c */
bool step_push(void);
bool step_push_conflicting(void);
bool step_push_foreign(void);
bool step_copy_in(void);
bool step_promote(void);
bool step_lose_wal(void);
bool step_prune(void);
bool step_amend(void);
bool step_damage(void);
/* Durably inverts a word of a file. */
void ruin(const char *path, uint64_t offset);
/* Makes a page of a file on a disk unreadable. */
void spoil(const char *path, uint64_t offset);
