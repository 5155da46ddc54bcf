/* The state. Each step is atomic. A daemon that is down, hung or cut off takes no step for a while,
 * and may then shake hands again. */

/* A copy of the WAL is a set of records, a bit for each, in the order of their writing. Record 0 is
 * the base backup, each life of the primary has three, and the last begins timeline 2. What two
 * copies have in common is therefore a prefix of both. A position is a number of records. */
#define RECORDS 11
#define record_of(life, nth) (2 << (3 * (life) + (nth)))
#define TIMELINE_2 1024
#define FIRST_WAL 3

#define is_prefix(x, y) (((x) & ~(y)) == 0)
#define differ(x, y) (!is_prefix(x, y) && !is_prefix(y, x))
#define to_switchpoint(wal) ((wal) & ~TIMELINE_2)

/* Without half a record at its end. */
#if LONG_RECORD
#define whole(wal) ((wal) == (FIRST_WAL | record_of(0, 1)) -> FIRST_WAL : (wal))
#else
#define whole(wal) (wal)
#endif

/* Where each copy ends, and its prefixes. */
#define COPIES (2 * TIMELINE_2)
hidden byte lsn[COPIES];
hidden short prefixes[COPIES * (RECORDS + 1)];
#define up_to(wal, position) prefixes[(position) * COPIES + (wal)]

inline fill_tables() {
    for (copy : 1 .. COPIES - 1) {
        lsn[copy] = lsn[copy & (copy - 1)] + 1;
        for (i : 1 .. RECORDS) {
            up_to(copy, i) = (copy & -copy) | up_to(copy & (copy - 1), i - 1)
        }
    }
}

mtype:condition = { up, completed, down };

typedef Primary {
    mtype:condition state = up;
    byte life;
    byte this_run = 1; /* where its WAL ended when it started */
    byte needed = NEEDED;
    short wal = FIRST_WAL;
    short flushed = FIRST_WAL /* what a crash leaves */
};
Primary primary;

/* Its run is the primary's, which changes only after the marker is gone. */
typedef Marker {
    byte listed; /* how many; 0 if there is no marker */
    byte needed  /* for a commit */
};
Marker marker;

/* Whatever concerns one daemon is here, so that sort_daemons can exchange two of them. */
typedef Daemon {
    short wal = FIRST_WAL;
    short served; /* all that it may have archived, or sent to a standby */
    byte tail_run; /* 0 if all is flushed */
    byte flushed;  /* the recorded W */
    byte lost_to;  /* it may lack acknowledged WAL up to here */
    byte acknowledged; /* as the primary has heard, while a commit waits for it */
    bool connected = true;
    bool listed;
    bool other_identity; /* than the marker lists */
    bool fenced;
    bool is_source
};
Daemon daemon[DAEMONS];

mtype:stage = { promoted, caught_up, catching_up, chosen, idle };
mtype:stage failover = idle;

short standby = FIRST_WAL;
byte standby_acknowledged;

short committed = FIRST_WAL; /* up to the newest commit that a client may have seen return */
bool rolled_back, replaced, released;

/* Scratch, within one step. */
hidden byte i, j, n, m, some;
hidden short copy;
#define is_among(d, set) ((set) >> (d) & 1)
