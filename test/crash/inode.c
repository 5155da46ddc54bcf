#include "crash/inode.h"

#include "crash/arena.h"
#include "unit/support.h"

#define WORD 8
#define SECTORS 8 /* in a page; each has 64 words */

/* A bit for each word of a page. */
struct words {
    uint64_t sector[SECTORS];
};

/* A page's content never changes once it is made, and NULL is a page of zeros. */
struct version {
    struct version *newer;
    const uint8_t *content;
    struct words words; /* those that this write may still change on the medium */
    enum waiting where;
};

struct page_state {
    const uint8_t *visible;
    const uint8_t *durable;
    struct version *pending; /* the oldest first */
    bool bad;
};

static const uint8_t zeros[SIM_PAGE];

struct luck luck_draw(uint64_t seed)
{
    static const unsigned odds[][2] = {{0, 0},   {100, 0}, {50, 0},   {50, 50}, {90, 10},
                                       {10, 10}, {99, 1},  {50, 100}, {50, 100}};
    random_below(&seed, 2);
    size_t choice = random_below(&seed, COUNT_OF(odds));
    return (struct luck){seed, odds[choice][0], odds[choice][1]};
}

bool luck_keeps(struct luck *luck)
{
    return random_below(&luck->seed, 100) < luck->keep;
}

static struct words words_between(size_t from, size_t to)
{
    struct words words = {0};
    if (to - from == SIM_PAGE)
        memset(&words, 0xFF, sizeof(words));
    else
        for (size_t word = from / WORD; word * WORD < to; word++)
            words.sector[word / 64] |= 1ULL << word % 64;
    return words;
}

/* The old page, with these words from the new one. */
static const uint8_t *merge(const uint8_t *old, const uint8_t *new, struct words words)
{
    struct words all = words_between(0, SIM_PAGE);
    if (old == new || memcmp(&words, &all, sizeof(all)) == 0)
        return new;
    if (all_zero(&words, sizeof(words)))
        return old;
    uint8_t *merged = arena_copy(old ? old : zeros, SIM_PAGE);
    for (size_t word = 0; word < SIM_PAGE / WORD; word++) {
        if (words.sector[word / 64] >> word % 64 & 1)
            memcpy(merged + word * WORD, (new ? new : zeros) + word * WORD, WORD);
    }
    return merged;
}

static struct words surviving_words(const struct version *version, struct luck *luck)
{
    struct words words = version->words;
    if (random_below(&luck->seed, 100) >= luck->tear)
        return luck_keeps(luck) ? words : (struct words){0};
    bool by_word = version->where & (IN_CPU_CACHE | AWAITING_FENCE);
    for (size_t i = 0; i < SECTORS; i++) {
        uint64_t fate = random_below(&luck->seed, by_word ? 8 : 2);
        if (fate == 0)
            words.sector[i] = 0;
        else if (fate > 1)
            words.sector[i] &=
                random_below(&luck->seed, 1ULL << 32) << 32 | random_below(&luck->seed, 1ULL << 32);
    }
    return words;
}

struct inode *inode_new(enum inode_kind kind)
{
    return arena_copy(&(struct inode){.kind = kind}, sizeof(struct inode));
}

static void cover(struct inode *inode, uint64_t size)
{
    size_t needed = align_up(size, SIM_PAGE) / SIM_PAGE;
    if (needed <= inode->page_count)
        return;
    struct page_state *pages = arena_new(needed * sizeof(*pages));
    if (inode->page_count > 0)
        memcpy(pages, inode->pages, inode->page_count * sizeof(*pages));
    inode->pages = pages;
    inode->page_count = needed;
}

void inode_read(const struct inode *inode, uint64_t offset, void *data, size_t size, bool direct)
{
    for (size_t done = 0; done < size;) {
        const struct page_state *page = &inode->pages[(offset + done) / SIM_PAGE];
        const uint8_t *content = direct && !page->pending ? page->durable : page->visible;
        size_t from = (offset + done) % SIM_PAGE;
        size_t run = min_u64(size - done, SIM_PAGE - from);
        memcpy((uint8_t *)data + done, (content ? content : zeros) + from, run);
        done += run;
    }
}

static void write_page(struct page_state *page, size_t from, const uint8_t *data, size_t size,
                       enum waiting where)
{
    if (size == SIM_PAGE) {
        page->bad = false;
        page->visible = all_zero(data, size) ? NULL : arena_copy(data, size);
    } else {
        uint8_t *content = arena_copy(page->visible ? page->visible : zeros, SIM_PAGE);
        memcpy(content + from, data, size);
        page->visible = content;
    }
    if (!page->pending && page->visible == page->durable)
        return;
    /* The kernel writes a dirty page back whole. */
    struct version version = {.content = page->visible,
                              .words = where == IN_PAGE_CACHE ? words_between(0, SIM_PAGE)
                                                              : words_between(from, from + size),
                              .where = where};
    struct version **last = &page->pending;
    while (*last)
        last = &(*last)->newer;
    *last = arena_copy(&version, sizeof(version));
}

void inode_write(struct inode *inode, uint64_t offset, const void *data, size_t size,
                 enum waiting where)
{
    inode_resize(inode, max_u64(inode->size, offset + size));
    for (size_t done = 0; done < size;) {
        size_t from = (offset + done) % SIM_PAGE;
        size_t run = min_u64(size - done, SIM_PAGE - from);
        write_page(&inode->pages[(offset + done) / SIM_PAGE], from, (const uint8_t *)data + done,
                   run, where);
        done += run;
    }
}

void inode_spoil(struct inode *inode, uint64_t offset)
{
    inode->pages[offset / SIM_PAGE].bad = true;
}

bool inode_is_spoilt(const struct inode *inode, uint64_t offset, uint64_t size)
{
    for (size_t i = offset / SIM_PAGE; i < inode->page_count && i * SIM_PAGE < offset + size; i++) {
        if (inode->pages[i].bad)
            return true;
    }
    return false;
}

void inode_resize(struct inode *inode, uint64_t size)
{
    cover(inode, size);
    for (uint64_t at = size; at < inode->size; at = align_down(at, SIM_PAGE) + SIM_PAGE)
        write_page(&inode->pages[at / SIM_PAGE], at % SIM_PAGE, zeros, SIM_PAGE - at % SIM_PAGE,
                   IN_PAGE_CACHE);
    inode->size = size;
}

/* An older write that is still waiting cannot undo one that is durable. */
static void supersede(struct page_state *page, const struct version *durable)
{
    for (struct version *older = page->pending; older != durable; older = older->newer) {
        for (size_t i = 0; i < SECTORS; i++)
            older->words.sector[i] &= ~durable->words.sector[i];
    }
}

static void drop_spent_versions(struct page_state *page)
{
    for (struct version **link = &page->pending; *link;) {
        if (all_zero(&(*link)->words, sizeof(struct words)))
            *link = (*link)->newer;
        else
            link = &(*link)->newer;
    }
}

static void settle_page(struct page_state *page, enum waiting where, struct luck *luck)
{
    for (struct version *version = page->pending; version; version = version->newer) {
        if (!(version->where & where))
            continue;
        if (luck)
            version->words = surviving_words(version, luck);
        page->durable = merge(page->durable, version->content, version->words);
        supersede(page, version);
        version->words = (struct words){0};
    }
    drop_spent_versions(page);
}

void inode_settle(struct inode *inode, enum waiting where, uint64_t offset, uint64_t size)
{
    for (size_t i = offset / SIM_PAGE; i < inode->page_count && i * SIM_PAGE < offset + size; i++) {
        if (inode->pages[i].pending)
            settle_page(&inode->pages[i], where, NULL);
    }
}

void inode_sync(struct inode *inode)
{
    inode_settle(inode, ANYWHERE, 0, UINT64_MAX);
    inode->durable_size = inode->size;
}

void inode_fail_sync(struct inode *inode, struct luck *luck)
{
    for (size_t i = 0; i < inode->page_count; i++)
        settle_page(&inode->pages[i], IN_PAGE_CACHE, luck);
}

void inode_evict(struct inode *inode)
{
    for (size_t i = 0; i < inode->page_count; i++) {
        if (!inode->pages[i].pending)
            inode->pages[i].visible = inode->pages[i].durable;
    }
}

void inode_orphan_stores(struct inode *inode)
{
    for (size_t i = 0; i < inode->page_count; i++) {
        for (struct version *version = inode->pages[i].pending; version; version = version->newer) {
            if (version->where == AWAITING_FENCE)
                version->where = IN_CPU_CACHE;
        }
    }
}

static uint64_t surviving_size(const struct inode *inode, struct luck *luck)
{
    uint64_t low = min_u64(inode->size, inode->durable_size);
    uint64_t high = max_u64(inode->size, inode->durable_size);
    if (random_below(&luck->seed, 100) < luck->tear / 2)
        return max_u64(low, align_down(low + random_below(&luck->seed, high - low + 1), 512));
    return luck_keeps(luck) ? inode->size : inode->durable_size;
}

struct inode *inode_after_cut(const struct inode *inode, struct luck *luck)
{
    struct inode *left = inode_new(inode->kind);
    inode_resize(left, surviving_size(inode, luck));
    left->durable_size = left->size;
    for (size_t i = 0; i < left->page_count; i++) {
        const uint8_t *content = inode->pages[i].durable;
        for (const struct version *v = inode->pages[i].pending; v; v = v->newer)
            content = merge(content, v->content, surviving_words(v, luck));
        if (content && (i + 1) * SIM_PAGE > left->size) {
            uint8_t *last = arena_new(SIM_PAGE);
            content = memcpy(last, content, left->size % SIM_PAGE);
        }
        left->pages[i].durable = left->pages[i].visible = content;
        left->pages[i].bad = inode->pages[i].bad;
    }
    return left;
}
