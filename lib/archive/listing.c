#include "archive/listing.h"

void listing_release(const struct listing **listing)
{
    struct listing *released = (struct listing *)TAKE(*listing);
    if (released && atomic_fetch_sub(&released->holders, 1) == 1)
        free(released);
}

const struct catalog_entry *listing_from(const struct listing *listing, struct wal_name name)
{
    size_t low = 0;
    size_t high = listing->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (wal_name_compare(&listing->items[middle].name, &name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return listing->items + low;
}

const struct catalog_entry *listing_find(const struct listing *listing, struct wal_name name)
{
    const struct catalog_entry *entry = listing_from(listing, name);
    return entry < listing_end(listing) && wal_name_compare(&entry->name, &name) == 0 ? entry
                                                                                      : NULL;
}

const struct catalog_entry *listing_last_wal(const struct listing *listing, uint32_t timeline)
{
    struct wal_name beyond = {.timeline = timeline, .high = UINT32_MAX, .kind = WAL_SEGMENT};
    const struct catalog_entry *entry = listing_from(listing, beyond);
    while (entry > listing->items && (--entry)->name.kind != WAL_HISTORY) {
        if (entry->name.kind == WAL_SEGMENT ||
            (entry->name.kind == WAL_PARTIAL && entry->length > 0))
            return entry;
    }
    return NULL;
}
