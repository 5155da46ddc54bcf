/* An array that grows. It starts as {0}, and its owner frees items. */
#pragma once

#include "util/base.h"
#include "util/error.h"

#define ARRAY_MEMBERS(type)                                                                        \
    __typeof__(type) *items;                                                                       \
    size_t count;                                                                                  \
    size_t room
#define ARRAY_OF(type)                                                                             \
    struct {                                                                                       \
        ARRAY_MEMBERS(type);                                                                       \
    }
/* For a variable of such a type, whose first member is its items. */
#define AUTO_ARRAY AUTO_FREE

static inline bool array_grow(void *items, size_t *room, size_t item_size, struct error *err)
{
    void *old;
    memcpy(&old, items, sizeof(old));
    void *grown = reallocarray(old, 2 * *room + 16, item_size);
    if (!grown)
        return fail_memory(err);
    memcpy(items, &grown, sizeof(grown));
    *room = 2 * *room + 16;
    return true;
}

#define ITEM_SIZE(array) sizeof(__typeof__(*(array)->items))

#define array_add(array, item, err)                                                                \
    (((array)->count < (array)->room ||                                                            \
      array_grow(&(array)->items, &(array)->room, ITEM_SIZE(array), err)) &&                       \
     ((array)->items[(array)->count++] = (item), true))

#define array_sort(array, compare)                                                                 \
    ((array)->count ? qsort((array)->items, (array)->count, ITEM_SIZE(array), compare) : (void)0)

#define FOR_EACH(item, array)                                                                      \
    for (__typeof__(*(array)->items) *(item) = (array)->items;                                     \
         (item) && (item) < (array)->items + (array)->count; (item)++)
