/* What every unit test includes: cmocka, checks on errors, seeded numbers and a directory. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
/* pmwal has a fail() of its own. */
#undef fail
#undef fail_msg

#include "util/file.h"

/* These expect a `struct error err` in scope. */
#define assert_succeeds(call) check_success(call, &err, __FILE__, __LINE__)
#define assert_fails(call, kind, text) check_failure(call, &err, kind, text, __FILE__, __LINE__)

void check_success(bool succeeded, const struct error *err, const char *file, int line);
void check_failure(bool succeeded, const struct error *err, enum error_kind kind, const char *text,
                   const char *file, int line);

/* The next number of a sequence that depends only on the seed. */
uint64_t random_below(uint64_t *seed, uint64_t bound);
void random_fill(uint64_t *seed, void *data, size_t size);

/* A test whose state is the path of an empty directory on disk. */
#define test_in_directory(test)                                                                    \
    cmocka_unit_test_setup_teardown(test, directory_setup, directory_teardown)
int directory_setup(void **state);
int directory_teardown(void **state);
