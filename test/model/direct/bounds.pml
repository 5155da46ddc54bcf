/* What one search covers. run.py sets these with -D. */

/* synchronous_standby_names is ANY NEEDED of all the daemons and, if LISTED, the standby. */
#ifndef DAEMONS
#define DAEMONS 3
#endif
#ifndef NEEDED
#define NEEDED 2
#endif
#ifndef LISTED
#define LISTED 0
#endif

/* A decimal digit for each life of the primary: how many records it writes, up to 3. The search
 * begins when everyone has the first. */
#ifndef WRITES
#define WRITES 32
#endif
#if WRITES < 100
#define LIVES 2
#define writes_of(life) (life == 0 -> WRITES / 10 : WRITES % 10)
#else
#define LIVES 3
#define writes_of(life) ((life == 0 -> WRITES / 100 : (life == 1 -> WRITES / 10 : WRITES)) % 10)
#endif

/* How many records the primary may send beyond what it has flushed. */
#ifndef LEAD
#define LEAD 2
#endif

/* The first life's second and third records are the halves of one. */
#ifndef LONG_RECORD
#define LONG_RECORD 0
#endif

/* Without this there is never a marker, as under "overlap". With it, the mode may change. */
#ifndef REMOTE
#define REMOTE 1
#endif

/* A reload may lower NEEDED to 1, and raise it again. */
#ifndef RELOAD
#define RELOAD 0
#endif

/* One daemon's store may be replaced with an empty one. */
#ifndef REPLACE
#define REPLACE 0
#endif

/* The primary may have removed the WAL that a tail should be compared with. */
#ifndef REMOVED
#define REMOVED 0
#endif

/* The primary may be rolled back, once, in this way. */
#define BELOW_FLUSHED 1 /* its disk, to below the W of each store that has a lost commit */
#define ANYWHERE 2      /* its disk, to any position */
#define WITH_MEMORY 3   /* as a virtual machine is: to any position, and the run goes on */
#ifndef ROLLBACK
#define ROLLBACK 0
#endif

/* The operator may create incomplete_wal.signal. */
#ifndef OVERRIDE
#define OVERRIDE 0
#endif

/* The choice of a source is checked in every state. With this, the rest of "promote" runs too. */
#ifndef FAILOVER
#define FAILOVER 0
#endif

/* A failover may be withdrawn, and another begun. */
#ifndef WITHDRAW
#define WITHDRAW 0
#endif

/* The standby may be promoted by hand, with no fence. */
#ifndef STRAY
#define STRAY 0
#endif
