#include "fuzz/harness.h"

#include <fcntl.h>
#include <stdio.h>

#include "unit/support.h"
#include "util/digest.h"

static void *directory;

static void remove_directory(void)
{
    directory_teardown(&directory);
}

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    if (directory_setup(&directory) != 0)
        abort();
    atexit(remove_directory);
    fuzz_prepare();
    return 0;
}

void fuzz_seed(const void *data, size_t size)
{
    const char *corpus = getenv("PMWAL_FUZZ_CORPUS");
    if (corpus)
        fuzz_write(
            path_format("%s/seed-%016llx", corpus, (unsigned long long)digest_add(0, data, size))
                .text,
            data, size);
}

struct path fuzz_path(const char *name)
{
    return path_format("%s/%s", (const char *)directory, name);
}

void fuzz_write(const char *path, const void *data, size_t size)
{
    struct error err;
    AUTO_CLOSE int fd = file_open(path, O_WRONLY | O_CREAT | O_TRUNC, &err);
    fuzz_require(fd >= 0 && file_write(fd, path, 0, data, size, &err), &err);
}

void fuzz_take(const uint8_t **data, size_t *size, void *into, size_t wanted)
{
    size_t taken = min_u64(*size, wanted);
    memset(into, 0, wanted);
    if (taken > 0)
        memcpy(into, *data, taken);
    *data += taken;
    *size -= taken;
}

void fuzz_require(bool succeeded, const struct error *err)
{
    if (succeeded)
        return;
    fprintf(stderr, "unexpected error: %s\n", err->message);
    abort();
}
