#include "fuzz/harness.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/log.h"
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
    struct error err;
    (void)argc;
    (void)argv;
    if (directory_setup(&directory) != 0)
        abort();
    atexit(remove_directory);
    fuzz_require(directory_create(fuzz_program_path("").text, &err), &err);
    setenv("PATH", fuzz_program_path("").text, true);
    log_set_level(LEVEL_ERROR);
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

struct path fuzz_program_path(const char *name)
{
    return path_format("%s/bin/%s", (const char *)directory, name);
}

/* A link, since the directory's file system may forbid execution. */
void fuzz_program(const char *name, const void *output, size_t size, bool fails)
{
    struct path program = fuzz_program_path(name);
    struct path failure = path_format("%s.fails", program.text);
    assert(symlink(STAND_IN_PATH, program.text) == 0 || errno == EEXIST);
    fuzz_write(path_format("%s.output", program.text).text, output, size);
    if (fails)
        fuzz_write(failure.text, "", 0);
    else
        unlink(failure.text);
}

void fuzz_confine_includes(char *text)
{
    if (!strcasestr(text, "include"))
        return;
    for (char *c = text; (c = strpbrk(c, "/\\")) || (c = strstr(text, ".."));)
        *c = '_';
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
