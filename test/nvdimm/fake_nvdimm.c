/* Stands in for libpmem2 in a test build of the program, since nothing at hand can poison memory.
 *
 * A ring FILE is on an NVDIMM if there is a directory FILE.nvdimm, which describes it:
 *
 *     id, shutdowns     what the device reports; without the file, it does not
 *     listed/OFFSET     a page in the list of bad blocks; without the directory, no access to that
 *     poisoned/OFFSET   a page that raises a real SIGBUS, from the next look at the device on
 *     stuck             clearing fails
 *
 * Clearing zeroes the page, and removes it from both directories. */
#include <dirent.h>
#include <fcntl.h>
#include <libpmem.h>
#include <libpmem2.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "util/file.h"

#define PAGE 4096

struct pmem2_source {
    int fd;
    struct path ring;
};

struct pmem2_badblock_context {
    const struct pmem2_source *source;
    DIR *listed;
};

static struct mapping {
    struct path ring;
    char *address;
} mappings[8];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static struct path attribute(const struct path *ring, const char *name)
{
    return path_format("%s.nvdimm/%s", ring->text, name);
}

static bool next_offset(DIR *directory, size_t *offset)
{
    for (struct dirent *entry; directory && (entry = readdir(directory));) {
        if (entry->d_name[0] != '.') {
            *offset = strtoull(entry->d_name, NULL, 10);
            return true;
        }
    }
    return false;
}

static void map_page(const struct path *ring, size_t offset, int fd)
{
    for (size_t i = 0; i < COUNT_OF(mappings); i++) {
        /* Not mmap(), which ThreadSanitizer would take for a write that races with the daemon. */
        if (mappings[i].address && strcmp(mappings[i].ring.text, ring->text) == 0 &&
            syscall(SYS_mmap, mappings[i].address + offset, PAGE, PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_FIXED, fd, offset) == -1)
            abort();
    }
}

/* A page beyond the end of its file raises SIGBUS. The caller holds the mutex. */
static void spread_poison(const struct path *ring)
{
    DIR *poisoned = opendir(attribute(ring, "poisoned").text);
    if (!poisoned)
        return;
    AUTO_CLOSE int empty = memfd_create("poison", MFD_CLOEXEC);
    for (size_t offset; next_offset(poisoned, &offset);)
        map_page(ring, offset, empty);
    closedir(poisoned);
}

/* NOLINTBEGIN: the linker dictates these names. */
__typeof__(pmem_map_file) __real_pmem_map_file, __wrap_pmem_map_file;
__typeof__(pmem_unmap) __real_pmem_unmap, __wrap_pmem_unmap;

void *__wrap_pmem_map_file(const char *path, size_t length, int flags, mode_t mode, size_t *size,
                           int *is_pmem)
{
    HOLD(&mutex);
    struct mapping *mapping = mappings;
    while (mapping->address)
        mapping++;
    mapping->ring = path_format("%s", path);
    mapping->address = __real_pmem_map_file(path, length, flags, mode, size, is_pmem);
    spread_poison(&mapping->ring);
    return mapping->address;
}

int __wrap_pmem_unmap(void *address, size_t size)
{
    HOLD(&mutex);
    for (size_t i = 0; i < COUNT_OF(mappings); i++) {
        if (mappings[i].address == address)
            mappings[i].address = NULL;
    }
    return __real_pmem_unmap(address, size);
}
/* NOLINTEND */

int pmem2_source_from_fd(struct pmem2_source **src, int fd)
{
    struct pmem2_source *source = *src = calloc(1, sizeof(*source));
    if (!source ||
        readlink(path_format("/proc/self/fd/%d", fd).text, source->ring.text, DIRECTORY_MAX) < 0)
        abort();
    source->fd = fd;
    HOLD(&mutex);
    spread_poison(&source->ring);
    return 0;
}

int pmem2_source_delete(struct pmem2_source **src)
{
    free(TAKE(*src));
    return 0;
}

int pmem2_source_numa_node(const struct pmem2_source *src, int *numa_node)
{
    *numa_node = 0;
    return access(attribute(&src->ring, "").text, F_OK) == 0 ? 0 : PMEM2_E_DAX_REGION_NOT_FOUND;
}

static int read_attribute(const struct pmem2_source *source, const char *name, char *text,
                          size_t size)
{
    AUTO_CLOSE int fd = open(attribute(&source->ring, name).text, O_RDONLY | O_CLOEXEC);
    memset(text, 0, size);
    return fd >= 0 && read(fd, text, size - 1) > 0 ? 0 : PMEM2_E_NOSUPP;
}

int pmem2_source_device_id(const struct pmem2_source *src, char *id, size_t *len) /* NOLINT */
{
    return read_attribute(src, "id", id, *len);
}

int pmem2_source_device_usc(const struct pmem2_source *src, uint64_t *usc)
{
    char text[32];
    int outcome = read_attribute(src, "shutdowns", text, sizeof(text));
    *usc = strtoull(text, NULL, 10);
    return outcome;
}

int pmem2_badblock_context_new(struct pmem2_badblock_context **bbctx,
                               const struct pmem2_source *src)
{
    DIR *listed = opendir(attribute(&src->ring, "listed").text);
    if (!listed)
        return PMEM2_E_CANNOT_READ_BOUNDS;
    if (!(*bbctx = malloc(sizeof(**bbctx))))
        abort();
    **bbctx = (struct pmem2_badblock_context){src, listed};
    return 0;
}

void pmem2_badblock_context_delete(struct pmem2_badblock_context **bbctx)
{
    closedir((*bbctx)->listed);
    free(TAKE(*bbctx));
}

int pmem2_badblock_next(struct pmem2_badblock_context *bbctx, struct pmem2_badblock *bb)
{
    bb->length = PAGE;
    return next_offset(bbctx->listed, &bb->offset) ? 0 : PMEM2_E_NO_BAD_BLOCK_FOUND;
}

int pmem2_badblock_clear(struct pmem2_badblock_context *bbctx, const struct pmem2_badblock *bb)
{
    static const char zeros[PAGE];
    const struct pmem2_source *source = bbctx->source;
    HOLD(&mutex);
    if (access(attribute(&source->ring, "stuck").text, F_OK) == 0)
        return -EPERM;
    if (bb->length != PAGE || pwrite(source->fd, zeros, PAGE, (off_t)bb->offset) != PAGE)
        abort();
    unlink(attribute(&source->ring, path_format("listed/%zu", bb->offset).text).text);
    unlink(attribute(&source->ring, path_format("poisoned/%zu", bb->offset).text).text);
    map_page(&source->ring, bb->offset, source->fd);
    return 0;
}

const char *pmem2_errormsg(void)
{
    return "the device refuses";
}
