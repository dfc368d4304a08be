/* Memory for a short-lived program, which ends if there is none, and a growing list of pointers. */
#pragma once

#include "shm/base.h"

/* Returns `memory`, or exits if it is NULL. */
void *memory_check(void *memory);

/* Zeroed. */
void *memory_allocate(size_t size);

/* Starts a thread that nobody waits for, or exits likewise. */
void thread_run(void *(*run)(void *), void *argument);

/* All zeros is an empty list. */
struct list {
    void **items;
    size_t count;
    size_t capacity;
};

void list_add(struct list *list, const void *item);

/* `compare` is given two items, not pointers to them. */
void list_sort(struct list *list, int (*compare)(const void *a, const void *b));

/* The same, and then it keeps one of any that compare as equal. */
void list_sort_unique(struct list *list, int (*compare)(const void *a, const void *b));

/* Frees the list but not its items. */
void list_clear(struct list *list);

/* Frees the items too. */
void list_free_items(struct list *list);

#define AUTO_LIST __attribute__((cleanup(list_clear)))
