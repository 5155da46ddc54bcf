#include "unit/support.h"

#include <ftw.h>
#include <stdio.h>

void check_success(bool succeeded, const struct error *err, const char *file, int line)
{
    if (succeeded)
        return;
    print_error("unexpected error: %s\n", err->message);
    _fail(file, line);
}

void check_failure(bool succeeded, const struct error *err, enum error_kind kind, const char *text,
                   const char *file, int line)
{
    if (!succeeded && err->kind == kind && strstr(err->message, text))
        return;
    print_error("expected an error of kind %d with \"%s\"\n", kind, text);
    if (!succeeded)
        print_error("got one of kind %d: %s\n", err->kind, err->message);
    _fail(file, line);
}

uint64_t random_below(uint64_t *seed, uint64_t bound)
{
    /* A linear congruential generator, whose high bits are the good ones. */
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (*seed >> 24) % bound;
}

void random_fill(uint64_t *seed, void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)data)[i] = (uint8_t)(1 + random_below(seed, 255));
}

int directory_setup(void **state)
{
    const char *parent = getenv("PMWAL_TEST_DIR");
    struct path path = path_format("%s/pmwal-XXXXXX", parent ? parent : "/var/tmp");
    *state = mkdtemp(path.text) ? strdup(path.text) : NULL;
    return *state ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status;
    (void)type;
    (void)walk;
    return remove(path);
}

int directory_teardown(void **state)
{
    AUTO_FREE char *directory = *state;
    return nftw(directory, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}
