/* Finding items by number: add them all, sort, and then search. */
#pragma once

#include "client/cli/base/list.h"

struct index {
    struct pair {
        uint64_t id;
        void *item;
    } * pairs;
    size_t count;
};

struct index index_make(size_t capacity);
void index_add(struct index *index, uint64_t id, const void *item);
void index_sort(struct index *index);

/* NULL if there is none. */
void *index_find(const struct index *index, uint64_t id);

void index_free(struct index *index);

#define AUTO_INDEX __attribute__((cleanup(index_free)))
