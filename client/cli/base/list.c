#include "client/cli/base/list.h"

#include <pthread.h>
#include <stdio.h>

#define FIRST_CAPACITY 4

void *memory_check(void *memory)
{
    if (memory)
        return memory;
    fputs("shmsync: out of memory\n", stderr);
    exit(EXIT_FAILURE);
}

void *memory_allocate(size_t size)
{
    return memory_check(calloc(1, size));
}

void list_add(struct list *list, const void *item)
{
    if (list->count == list->capacity) {
        list->capacity = MAX(2 * list->capacity, FIRST_CAPACITY);
        list->items = memory_check(reallocarray(list->items, list->capacity, sizeof(void *)));
    }
    list->items[list->count++] = (void *)item;
}

static int items_compare(const void *a, const void *b, void *context)
{
    int (**compare)(const void *, const void *) = context;
    return (*compare)(*(void *const *)a, *(void *const *)b);
}

void list_sort(struct list *list, int (*compare)(const void *a, const void *b))
{
    if (list->count)
        qsort_r(list->items, list->count, sizeof(void *), items_compare, &compare);
}

void list_sort_unique(struct list *list, int (*compare)(const void *a, const void *b))
{
    size_t kept = 0;

    list_sort(list, compare);
    for (size_t i = 0; i < list->count; i++) {
        if (!kept || compare(list->items[kept - 1], list->items[i]) != 0)
            list->items[kept++] = list->items[i];
    }
    list->count = kept;
}

void list_clear(struct list *list)
{
    free(list->items);
    *list = (struct list){0};
}

void list_free_items(struct list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    list_clear(list);
}

void thread_run(void *(*run)(void *), void *argument)
{
    pthread_t thread;

    memory_check(pthread_create(&thread, NULL, run, argument) == 0 ? &thread : NULL);
    pthread_detach(thread);
}
