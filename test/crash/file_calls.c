/* libc's file calls, on the simulated machine. Its descriptors and paths mean nothing to the
 * kernel, so a call that is missing here fails instead of going unnoticed. */
#include <assert.h>
#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "crash/arena.h"
#include "crash/calls.h"
#include "unit/support.h"

#define FIRST_DESCRIPTOR (1 << 30)

int call_outcome(enum call call)
{
    int outcome = machine->watcher && !machine->halted ? machine->watcher(call) : PROCEED;
    if (machine->halted && call != CALL_ALLOCATE)
        outcome = EIO;
    if (outcome > 0)
        errno = outcome;
    /* An interrupted call is no excuse for failing. */
    machine->faulted |= outcome > 0 && outcome != EINTR;
    return outcome;
}

struct descriptor *descriptor_of(int fd)
{
    assert(fd >= FIRST_DESCRIPTOR && fd < FIRST_DESCRIPTOR + DESCRIPTORS_MAX);
    struct descriptor *descriptor = &machine->descriptors[fd - FIRST_DESCRIPTOR];
    assert(descriptor->file.inode);
    return descriptor;
}

static bool has_parent(const char *path)
{
    return machine_find(path_parent(path).text);
}

STAND_IN(int, open64, const char *path, int flags, ...)
{
    if (call_outcome(flags & O_CREAT ? CALL_CHANGE : CALL_OPEN) > 0)
        return -1;
    struct inode *inode = machine_find(path);
    if (!inode && (!(flags & O_CREAT) || !has_parent(path)))
        return refuse(ENOENT);
    if (inode && (flags & O_EXCL))
        return refuse(EEXIST);
    if ((flags & O_DIRECT) && strncmp(path, SIM_OLD_DISK, strlen(SIM_OLD_DISK)) == 0)
        return refuse(EINVAL);
    if (!inode && machine->full)
        return refuse(ENOSPC);
    if (!inode) {
        inode = inode_new(INODE_FILE);
        machine_relink(NULL, path, inode);
    }
    if ((flags & O_TRUNC) && inode->kind == INODE_FILE)
        inode_resize(inode, 0);
    for (int i = 0; i < DESCRIPTORS_MAX; i++) {
        if (!machine->descriptors[i].file.inode) {
            machine->descriptors[i] = (struct descriptor){
                .file = {arena_copy(path, strlen(path) + 1), inode}, .flags = flags};
            return FIRST_DESCRIPTOR + i;
        }
    }
    return refuse(EMFILE);
}

STAND_IN(int, close, int fd)
{
    struct descriptor *descriptor = descriptor_of(fd);
    descriptor->file.inode->locked &= !descriptor->holds_lock;
    *descriptor = (struct descriptor){0};
    return 0;
}

STAND_IN(int, flock, int fd, int operation)
{
    struct descriptor *descriptor = descriptor_of(fd);
    (void)operation;
    if (call_outcome(CALL_LOOK) > 0)
        return -1;
    if (descriptor->file.inode->locked)
        return refuse(EWOULDBLOCK);
    descriptor->holds_lock = descriptor->file.inode->locked = true;
    return 0;
}

/* How much of a transfer takes place, or -1. */
static ssize_t transfer_size(const struct descriptor *descriptor, enum call call, const void *data,
                             size_t size, off_t offset)
{
    size_t unit = descriptor->flags & O_DIRECT ? SIM_PAGE : 1;
    if (((uintptr_t)data | size | (size_t)offset) % unit != 0 ||
        descriptor->file.inode->kind != INODE_FILE)
        return refuse(EINVAL);
    if ((descriptor->flags & O_ACCMODE) == (call == CALL_READ ? O_WRONLY : O_RDONLY))
        return refuse(EBADF);
    int outcome = call_outcome(call);
    if (outcome > 0)
        return -1;
    return (ssize_t)(outcome == CUT_SHORT ? align_up((size + 1) / 2, unit) : size);
}

STAND_IN(ssize_t, pread64, int fd, void *data, size_t size, off_t offset)
{
    const struct descriptor *descriptor = descriptor_of(fd);
    const struct inode *inode = descriptor->file.inode;
    ssize_t done = transfer_size(descriptor, CALL_READ, data, size, offset);
    if (done < 0)
        return -1;
    size = min_u64((size_t)done, inode->size - min_u64(inode->size, (uint64_t)offset));
    if (inode_is_spoilt(inode, (uint64_t)offset, size))
        return refuse(EIO);
    inode_read(inode, (uint64_t)offset, data, size, descriptor->flags & O_DIRECT);
    return (ssize_t)size;
}

/* Only for an attribute in sysfs, which comes whole in one read. */
STAND_IN(ssize_t, read, int fd, void *data, size_t size)
{
    const struct inode *inode = descriptor_of(fd)->file.inode;
    if (call_outcome(CALL_OPEN) > 0)
        return -1;
    size = min_u64(size, inode->size);
    inode_read(inode, 0, data, size, false);
    return (ssize_t)size;
}

static int fail_sync(struct inode *inode)
{
    if (machine->halted || errno == EINTR)
        return -1;
    struct luck luck = luck_draw(random_below(&machine->seed, UINT32_MAX));
    inode_fail_sync(inode, &luck);
    if (random_below(&machine->seed, 4) == 0)
        inode_evict(inode);
    return -1;
}

/* The kernel reads a page before it changes a part of it. */
static bool splits_bad_page(const struct inode *inode, uint64_t offset)
{
    return offset % SIM_PAGE != 0 && inode_is_spoilt(inode, offset, 1);
}

STAND_IN(ssize_t, pwrite64, int fd, const void *data, size_t size, off_t offset)
{
    const struct descriptor *descriptor = descriptor_of(fd);
    struct inode *inode = descriptor->file.inode;
    ssize_t done = transfer_size(descriptor, CALL_WRITE, data, size, offset);
    if (done < 0)
        return -1;
    if (machine->full && inode->kind == INODE_FILE && (uint64_t)(offset + done) > inode->size)
        return refuse(ENOSPC);
    if (splits_bad_page(inode, (uint64_t)offset) ||
        splits_bad_page(inode, (uint64_t)(offset + done)))
        return refuse(EIO);
    inode_write(inode, (uint64_t)offset, data, (size_t)done,
                descriptor->flags & O_DIRECT ? IN_DEVICE_CACHE : IN_PAGE_CACHE);
    int outcome = descriptor->flags & O_DSYNC ? call_outcome(CALL_SYNC) : OMIT;
    if (outcome > 0)
        return fail_sync(inode);
    if (outcome != OMIT)
        inode_settle(inode, ANYWHERE, (uint64_t)offset, (uint64_t)done);
    return done;
}

STAND_IN(int, fdatasync, int fd)
{
    const struct name *file = &descriptor_of(fd)->file;
    bool directory = file->inode->kind == INODE_DIRECTORY;
    int outcome = call_outcome(directory ? CALL_SYNC_DIRECTORY : CALL_SYNC);
    if (outcome > 0)
        return fail_sync(file->inode);
    if (outcome != OMIT && directory)
        machine_sync_directory(file->path);
    else if (outcome != OMIT)
        inode_sync(file->inode);
    return 0;
}

STAND_IN(int, fsync, int fd)
{
    return __wrap_fdatasync(fd);
}

STAND_IN(int, fallocate64, int fd, int mode, off_t offset, off_t size)
{
    struct inode *inode = descriptor_of(fd)->file.inode;
    assert(mode == 0);
    if (call_outcome(CALL_CHANGE) > 0)
        return -1;
    inode_resize(inode, max_u64(inode->size, (uint64_t)(offset + size)));
    return 0;
}

/* It promises nothing, and a power cut here may already keep any write. */
STAND_IN(int, sync_file_range, int fd, off_t offset, off_t size, unsigned flags)
{
    (void)fd, (void)offset, (void)size, (void)flags;
    return 0;
}

STAND_IN(int, posix_fadvise64, int fd, off_t offset, off_t size, int advice)
{
    (void)offset;
    (void)size;
    if (advice == POSIX_FADV_DONTNEED && !machine->halted)
        inode_evict(descriptor_of(fd)->file.inode);
    return 0;
}

STAND_IN(int, mkdir, const char *path, mode_t mode)
{
    (void)mode;
    if (call_outcome(CALL_CHANGE) > 0)
        return -1;
    if (machine_find(path))
        return refuse(EEXIST);
    if (!has_parent(path))
        return refuse(ENOENT);
    machine_relink(NULL, path, inode_new(INODE_DIRECTORY));
    return 0;
}

STAND_IN(int, rename, const char *from, const char *to)
{
    if (call_outcome(CALL_CHANGE) > 0)
        return -1;
    if (!machine_find(from) || !has_parent(to))
        return refuse(ENOENT);
    machine_relink(from, to, machine_find(from));
    return 0;
}

/* Now and then it acts as a file system that cannot do this. */
STAND_IN(int, renameat2, int from_fd, const char *from, int to_fd, const char *to, unsigned flags)
{
    assert(from_fd == AT_FDCWD && to_fd == AT_FDCWD && flags == RENAME_EXCHANGE);
    if (call_outcome(CALL_CHANGE) > 0)
        return -1;
    if (!machine_find(from) || !machine_find(to))
        return refuse(ENOENT);
    if (!machine->full && random_below(&machine->seed, 8) == 0)
        return refuse(EINVAL);
    machine_exchange(from, to);
    return 0;
}

STAND_IN(int, unlink, const char *path)
{
    const struct inode *inode = machine_find(path);
    if (call_outcome(CALL_OPEN) > 0)
        return -1;
    if (!inode || inode->kind == INODE_DIRECTORY)
        return refuse(inode ? EISDIR : ENOENT);
    assert(inode->kind != INODE_DEVICE);
    machine_relink(path, NULL, NULL);
    return 0;
}

static int examine(const struct inode *inode, struct stat *status)
{
    static const mode_t types[] = {S_IFREG, S_IFDIR, S_IFCHR};
    if (call_outcome(CALL_LOOK) > 0)
        return -1;
    if (!inode)
        return refuse(ENOENT);
    *status = (struct stat){.st_mode = types[inode->kind] | 0640,
                            .st_ino = (uintptr_t)inode,
                            .st_size = inode->kind == INODE_FILE ? (off_t)inode->size : 0,
                            .st_blksize = SIM_PAGE};
    return 0;
}

STAND_IN(int, stat64, const char *path, struct stat *status)
{
    return examine(machine_find(path), status);
}

STAND_IN(int, fstat64, int fd, struct stat *status)
{
    return examine(descriptor_of(fd)->file.inode, status);
}

STAND_IN(int, statx, int fd, const char *path, int flags, unsigned mask, struct statx *status)
{
    const struct name *file = &descriptor_of(fd)->file;
    bool dax = path_is_pmem(file->path);
    assert(!path[0] && flags == AT_EMPTY_PATH && mask == 0);
    *status = (struct statx){.stx_attributes = dax ? STATX_ATTR_DAX : 0};
    return examine(file->inode, &(struct stat){0});
}

STAND_IN(int, access, const char *path, int mode)
{
    (void)mode;
    return examine(machine_find(path), &(struct stat){0});
}

STAND_IN(int, statfs64, const char *path, struct statfs *status)
{
    *status = (struct statfs){.f_type = EXT4_SUPER_MAGIC};
    return examine(machine_find(path), &(struct stat){0});
}

struct listing {
    struct names names;
    size_t next;
    struct dirent entry;
};

STAND_IN(DIR *, opendir, const char *path)
{
    if (examine(machine_find(path), &(struct stat){0}) != 0)
        return NULL;
    struct listing *listing = calloc(1, sizeof(*listing));
    for (size_t i = 0; listing && i < machine->visible.count; i++) {
        if (path_is_in(machine->visible.name[i].path, path))
            listing->names.name[listing->names.count++] = machine->visible.name[i];
    }
    return (DIR *)listing;
}

STAND_IN(struct dirent *, readdir64, DIR *directory)
{
    struct listing *listing = (struct listing *)directory;
    int before = errno;
    if (call_outcome(CALL_LOOK) > 0)
        return NULL;
    errno = before;
    if (listing->next == listing->names.count)
        return NULL;
    snprintf(listing->entry.d_name, sizeof(listing->entry.d_name), "%s",
             strrchr(listing->names.name[listing->next++].path, '/') + 1);
    return &listing->entry;
}

STAND_IN(int, closedir, DIR *directory)
{
    free(directory);
    return 0;
}
