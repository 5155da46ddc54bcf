/* What one search covers. run.py sets these with -D. */

/* synchronous_standby_names is ANY NEEDED of all the daemons and the first LISTED standbys. */
#ifndef DAEMONS
#define DAEMONS 3
#endif
#ifndef NEEDED
#define NEEDED 2
#endif
#ifndef LISTED
#define LISTED 0
#endif
#define NAMES (DAEMONS + LISTED)

/* Server 0 is the first primary, and 1 and 2 are standbys. */
#define SERVERS 3

/* The operators' runs, which may all overlap. A decimal digit for each: the standby that it
 * promotes. */
#ifndef CANDIDATES
#define CANDIDATES 12
#endif
#if CANDIDATES < 10
#define RUNS 1
#define candidate_of(o) CANDIDATES
#elif CANDIDATES < 100
#define RUNS 2
#define candidate_of(o) (o == 0 -> CANDIDATES / 10 : CANDIDATES % 10)
#else
#define RUNS 3
#define candidate_of(o) \
    ((o == 0 -> CANDIDATES / 100 : (o == 1 -> CANDIDATES / 10 : CANDIDATES)) % 10)
#endif

/* The first BY_HAND runs use "pmwal fence", and then promote or restore by other means. */
#ifndef BY_HAND
#define BY_HAND 0
#endif
#define by_hand(o) (o < BY_HAND)

/* A run begins only when no other is under way, and its candidate has followed any new primary
 * that is still alive. */
#ifndef ONE_AT_A_TIME
#define ONE_AT_A_TIME 0
#endif

/* Only those runs go on that have promises from a majority, and so give no warning. */
#ifndef NO_WARNING
#define NO_WARNING 0
#endif

/* A candidate may see another promotion's timeline after its own run has chosen the source. It
 * then follows that timeline, or finds its history file, and takes the number after it. */
#ifndef SEES_RIVAL
#define SEES_RIVAL 1
#endif

/* How many commits the first primary writes, and each later one: up to 2. */
#ifndef OLD_COMMITS
#define OLD_COMMITS 1
#endif
#ifndef NEW_COMMITS
#define NEW_COMMITS 1
#endif

/* The first primary may be rolled back, once. */
#ifndef ROLLBACK
#define ROLLBACK 0
#endif

/* A promoted server may be destroyed, and an operator may call the failover off. */
#ifndef UNFENCE
#define UNFENCE 0
#endif

/* One daemon's store may be replaced with an empty one. */
#ifndef REPLACE
#define REPLACE 0
#endif

/* No run gives up, and each waits for the first daemon's promise before it asks the rest. */
#ifndef FAULTLESS
#define FAULTLESS 0
#endif
