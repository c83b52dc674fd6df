/* An array that grows. It starts as all zeros; free(items) ends it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct sb_list {
    void *items;
    size_t count, capacity;
};

/* False if memory is short. All items of a list have one size. */
static inline bool sb_list_add(struct sb_list *list, const void *item, size_t size)
{
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 16;
        void *items = capacity < SIZE_MAX / size ? realloc(list->items, capacity * size) : NULL;
        if (!items)
            return false;
        list->items = items;
        list->capacity = capacity;
    }
    memcpy((char *)list->items + list->count++ * size, item, size);
    return true;
}
