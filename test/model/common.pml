/* What both models use. */

#define NONE 255
#define max(a, b) ((a) > (b) -> (a) : (b))
#define min(a, b) ((a) < (b) -> (a) : (b))

/* The rule that is taken out, from rules.pml. */
#ifndef WITHOUT
#define WITHOUT nothing
#endif
#define RULE(rule) (WITHOUT != rule)

/* The one property to check, from properties.pml. By default, all that should hold. */
#ifndef FIND
#define FIND any_fault
#endif

#define fault(property, condition) \
    if \
    :: (FIND == any_fault || FIND == property) && (condition) -> \
        printf("FOUND "); printf(#property); printf("\n"); \
        assert(false) \
    :: else \
    fi

/* A search that never gets this far proves nothing, so run.py looks for these lines. */
#define goal(name, condition) \
    if \
    :: (condition) -> c_code { static int seen; if (!seen) seen = puts("reached " #name) + 1; } \
    :: else \
    fi

/* The daemons are alike, so two states that differ only in their order are searched once. Their
 * names are no part of the state, and move with them only to keep a trace readable. */
hidden byte name[3] = { 'a', 'b', 'c' };

inline sort_daemons() {
    c_code {
        for (int last = sizeof(now.daemon) / sizeof(struct Daemon) - 1; last > 0; last--)
            for (int d = 0; d < last; d++)
                if (memcmp(&now.daemon[d], &now.daemon[d + 1], sizeof(struct Daemon)) > 0) {
                    struct Daemon first = now.daemon[d];
                    uchar its_name = name[d];
                    now.daemon[d] = now.daemon[d + 1];
                    now.daemon[d + 1] = first;
                    name[d] = name[d + 1];
                    name[d + 1] = its_name;
                }
    }
}
