/* The state. All of it is durable, and each step is atomic. So a crash, a hang and a partition
 * are all the same thing: a process that takes no step for a while, or ever again. */

/* All WAL ever written is a tree of records, and a copy of the WAL is named by its last record.
 * Record 0 is the base backup, and every other is a commit. Each has a fixed number, so that the
 * order in which they were written makes no new states. */
#define RECORDS (2 + 2 * SERVERS)
#define AFTER_ROLLBACK 1
#define first_record(s) (2 + 2 * (s))
#define author(r) ((r) < 2 -> 0 : (r) / 2 - 1)

typedef Record {
    short wal = 1; /* a bit for this record and for each before it */
    byte timeline = 1;
    byte lsn
};
Record record[RECORDS];

#define timeline_of(r) record[r].timeline
#define is_prefix(x, y) ((record[y].wal >> (x)) & 1)

mtype:kind = { gone, primary, standby };

typedef Server {
    mtype:kind role = standby; /* server 0 begins by making itself the primary */
    byte end;
    short acknowledged /* a bit for each record, while this was a listed standby */
};
Server server[SERVERS];

typedef Promise {
    byte timeline;
    byte candidate = NONE;
    byte attempt = NONE; /* the run that may withdraw it */
    byte fenced_before;
    byte promised_before
};

/* Whatever concerns one daemon is here, so that sort_daemons can exchange two of them. */
typedef Daemon {
    byte end;
    byte fenced; /* this timeline and older */
    Promise promise;
    byte first_end; /* where the primary's WAL ended when the store was made */
    byte answer[RUNS] = NONE; /* the final position that each run has heard */
    short acknowledged /* a bit for each record that has yet to commit */
};
Daemon daemon[DAEMONS];

mtype:stage = { finished, failed, catching_up, fencing, idle };

typedef Run {
    mtype:stage phase = idle;
    byte timeline; /* the one that it fences */
    bool promoted; /* the candidate had left that timeline when the run began */
    byte target /* the source's final position */
};
Run runs[RUNS];

byte committed; /* the newest commit that a client may have seen return */
bool rolled_back, replaced;

/* Scratch, within one step. */
hidden byte i, j, n, heard, source, backers;

#if DAEMONS == 1
#define any_daemon(f) (f(0))
#elif DAEMONS == 2
#define any_daemon(f) (f(0) | f(1))
#else
#define any_daemon(f) (f(0) | f(1) | f(2))
#endif

#define any_server(f) (f(0) | f(1) | f(2))
#define EACH_RECORD(step) \
    :: step(0) :: step(1) :: step(2) :: step(3) :: step(4) :: step(5) :: step(6) :: step(7)

#if RUNS == 1
#define any_run(f) (f(0))
#define EACH_RUN(step) :: step(0)
#elif RUNS == 2
#define any_run(f) (f(0) | f(1))
#define EACH_RUN(step) :: step(0) :: step(1)
#else
#define any_run(f) (f(0) | f(1) | f(2))
#define EACH_RUN(step) :: step(0) :: step(1) :: step(2)
#endif

/* The records that somebody still has. */
#define daemon_wal(d) record[daemon[d].end].wal
#define server_wal(s) record[server[s].end].wal
#define surviving_wal (any_daemon(daemon_wal) | any_server(server_wal))
#define survives(r) ((surviving_wal >> (r)) & 1)
