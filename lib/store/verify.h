/* Reads all of a store from disk, and names what is damaged or missing. It opens the store afresh
 * and read-only, so it takes nothing on trust from a daemon, and can run beside one. */
#pragma once

#include "store/store.h"
#include "util/array.h"
#include "util/parallel.h"

enum fault {
    FAULT_DAMAGED,
    FAULT_MISSING,
    FAULT_UNREADABLE, /* it could not be checked */
    FAULT_GAP,        /* the file is the first of a run that the store should hold, and does not */
};

/* Indexed by enum fault. */
extern const char *const fault_names[];

struct faulty_file {
    enum fault fault;
    char *file; /* its name within the store, or the path of a ring outside it */
    char *message;
};

struct verification {
    uint64_t files; /* in the archive */
    uint64_t bytes;
    ARRAY_OF(struct faulty_file) findings;
};

#define AUTO_VERIFICATION CLEANUP(verification_free)

/* Findings are no failure. Progress counts files. */
bool store_verify(const struct store_options *options, const struct progress *progress,
                  struct verification *verification, struct error *err);
void verification_free(struct verification *verification);
