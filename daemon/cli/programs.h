/* Finds PostgreSQL's programs, and runs them and others. No shell sees an argument. */
#pragma once

#include "util/file.h"

/* A child that could not execute its program exits with this, as a shell's does. */
#define EXIT_NOT_RUN 127

/* The words of a command line. */
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

struct programs {
    struct path bindir;
};

/* Takes the given directory, or else the first that has this major version's server: the likely
 * one, Debian's, PGDG's, and those on PATH. Either argument may be NULL. */
bool programs_find(int version, const char *given, const char *likely, struct programs *programs,
                   struct error *err);
/* As program_run, where the first word names one of PostgreSQL's programs. */
bool programs_run(const struct programs *programs, const char *const *words, char **output,
                  struct error *err);

/* Runs a program in the C locale and with no input, and ends it if this process dies. It fails,
 * with the end of the program's messages, unless that exits 0. The output, which the caller frees,
 * lacks its last newline. It may be NULL. */
bool program_run(const char *const *words, char **output, struct error *err);

/* rm -rf. */
bool remove_tree(const char *path, struct error *err);

/* How a run differs from that. Each member may be zero. */
struct program_setup {
    const struct programs *programs; /* the first word names one of these */
    int input;                       /* descriptors for its standard input and output */
    int output;
    const char *directory;
    const char *zone; /* its TZ */
    uid_t user;       /* only root may name one */
    gid_t group;
    bool keeps_groups; /* this process's supplementary ones */
};

bool program_run_with(const struct program_setup *setup, const char *const *words, char **output,
                      struct error *err);

/* Root takes on a user's supplementary groups. A failure sets errno. */
bool take_groups_of(uid_t user, gid_t group);
/* PostgreSQL's programs refuse root. So root becomes the directory's owner, for good. Anybody else
 * must be the owner already. */
bool become_owner_of(const char *directory, struct error *err);
