/* Directory entries. A power cut keeps or loses each change by itself, in any order. A rename is
 * one change, as is an exchange, but syncing one of its two directories makes only that half
 * durable. */
#include "crash/machine.h"

#include <assert.h>
#include <stdio.h>

#include "crash/arena.h"
#include "unit/support.h"

struct name_change {
    struct name_change *newer;
    const char *from;
    const char *to;
    struct inode *inode;
    struct inode *exchanged; /* what the first name is left with, if anything */
};

struct machine *machine;

bool path_is_in(const char *path, const char *directory)
{
    size_t length = strlen(directory);
    return strncmp(path, directory, length) == 0 && strrchr(path, '/') == path + length;
}

bool path_is_pmem(const char *path)
{
    return strncmp(path, SIM_DAX, strlen(SIM_DAX)) == 0;
}

static struct name *find(struct names *names, const char *path)
{
    for (size_t i = 0; i < names->count; i++) {
        if (strcmp(names->name[i].path, path) == 0)
            return &names->name[i];
    }
    return NULL;
}

static void apply(struct names *names, const char *from, const char *to, struct inode *inode)
{
    struct name *old = from ? find(names, from) : NULL;
    if (old)
        memmove(old, old + 1, (size_t)(names->name + --names->count - old) * sizeof(*old));
    if (!to)
        return;
    struct name *new = find(names, to);
    assert(names->count < NAMES_MAX);
    *(new ? new : &names->name[names->count++]) = (struct name){to, inode};
}

static void apply_change(struct names *names, const struct name_change *change)
{
    apply(names, change->from, change->to, change->inode);
    if (change->exchanged)
        apply(names, NULL, change->from, change->exchanged);
}

struct inode *machine_find(const char *path)
{
    const struct name *name = find(&machine->visible, path);
    return name ? name->inode : NULL;
}

static const char *keep(const char *path)
{
    return path ? arena_copy(path, strlen(path) + 1) : NULL;
}

static void make_change(struct name_change change)
{
    struct name_change **last = &machine->changes;
    while (*last)
        last = &(*last)->newer;
    *last = arena_copy(&change, sizeof(change));
    apply_change(&machine->visible, &change);
}

void machine_relink(const char *from, const char *to, struct inode *inode)
{
    make_change((struct name_change){.from = keep(from), .to = keep(to), .inode = inode});
}

void machine_exchange(const char *from, const char *to)
{
    make_change((struct name_change){.from = keep(from),
                                     .to = keep(to),
                                     .inode = machine_find(from),
                                     .exchanged = machine_find(to)});
}

void machine_sync_directory(const char *directory)
{
    for (struct name_change **link = &machine->changes; *link;) {
        struct name_change *change = *link;
        const char *from =
            change->from && path_is_in(change->from, directory) ? TAKE(change->from) : NULL;
        const char *to = change->to && path_is_in(change->to, directory) ? TAKE(change->to) : NULL;
        apply_change(&machine->durable,
                     &(struct name_change){NULL, from, to, change->inode, change->exchanged});
        if (change->from || change->to)
            link = &change->newer;
        else
            *link = change->newer;
    }
}

static struct inode *add(struct machine *new, const char *path, enum inode_kind kind, size_t size)
{
    struct inode *inode = inode_new(kind);
    inode_resize(inode, size);
    inode_sync(inode);
    apply(&new->visible, NULL, path, inode);
    apply(&new->durable, NULL, path, inode);
    return inode;
}

struct machine *machine_new(void)
{
    static const char *const directories[] = {"/sim", SIM_DISK, SIM_OLD_DISK, SIM_DAX};
    struct machine *new = arena_new(sizeof(*new));
    char size[32];
    for (size_t i = 0; i < COUNT_OF(directories); i++)
        add(new, directories[i], INODE_DIRECTORY, 0);
    add(new, SIM_DEVICE, INODE_DEVICE, SIM_DEVICE_SIZE);
    struct inode *attribute = add(new, "/sys/dev/char/0:0/size", INODE_FILE, 0);
    snprintf(size, sizeof(size), "%llu\n", (unsigned long long)SIM_DEVICE_SIZE);
    inode_write(attribute, 0, size, strlen(size), IN_PAGE_CACHE);
    inode_sync(attribute);
    return new;
}

static bool is_reachable(struct names *names, const char *path)
{
    if (strncmp(path, "/sim/", strlen("/sim/")) != 0)
        return true;
    struct path parent = path_parent(path);
    return find(names, parent.text) && is_reachable(names, parent.text);
}

struct machine *machine_after_cut(const struct machine *from, uint64_t seed)
{
    struct machine *new = arena_new(sizeof(*new));
    struct names names = from->durable;
    struct luck luck = luck_draw(seed);
    for (const struct name_change *change = from->changes; change; change = change->newer) {
        if (luck_keeps(&luck))
            apply_change(&names, change);
    }
    for (size_t i = 0; i < names.count; i++) {
        luck = luck_draw(luck.seed);
        if (is_reachable(&names, names.name[i].path))
            new->visible.name[new->visible.count++] =
                (struct name){names.name[i].path, inode_after_cut(names.name[i].inode, &luck)};
    }
    new->durable = new->visible;
    new->seed = luck.seed;
    return new;
}

void machine_restart(void)
{
    machine->halted = false;
    for (size_t i = 0; i < machine->visible.count; i++) {
        inode_orphan_stores(machine->visible.name[i].inode);
        if (random_below(&machine->seed, 2))
            inode_evict(machine->visible.name[i].inode);
    }
}

bool machine_is_idle(void)
{
    for (size_t i = 0; i < DESCRIPTORS_MAX; i++) {
        if (machine->descriptors[i].file.inode)
            return false;
    }
    return all_zero(machine->mappings, sizeof(machine->mappings));
}
