/* The part of <sys/queue.h> that the library uses, under the same names. musl has none. */
#pragma once

#include "shm/base.h"

/* An item's `le_prev` is the place that points to it: in the head, or in the item before. */
#define LIST_HEAD(name, type)  \
    struct name {              \
        struct type *lh_first; \
    }
#define LIST_ENTRY(type)       \
    struct {                   \
        struct type *le_next;  \
        struct type **le_prev; \
    }

#define LIST_FIRST(head) ((head)->lh_first)
#define LIST_NEXT(item, link) ((item)->link.le_next)
#define LIST_EMPTY(head) (!LIST_FIRST(head))
#define LIST_FOREACH(item, head, link) \
    for ((item) = LIST_FIRST(head); (item); (item) = LIST_NEXT(item, link))

#define LIST_INSERT_AT(place, item, link)                                 \
    do {                                                                  \
        (item)->link.le_prev = (place);                                   \
        LIST_NEXT(item, link) = *(item)->link.le_prev;                    \
        if (LIST_NEXT(item, link))                                        \
            LIST_NEXT(item, link)->link.le_prev = &LIST_NEXT(item, link); \
        *(item)->link.le_prev = (item);                                   \
    } while (0)
#define LIST_INSERT_HEAD(head, item, link) LIST_INSERT_AT(&LIST_FIRST(head), item, link)
#define LIST_INSERT_AFTER(other, item, link) LIST_INSERT_AT(&LIST_NEXT(other, link), item, link)

#define LIST_REMOVE(item, link)                                         \
    do {                                                                \
        if (LIST_NEXT(item, link))                                      \
            LIST_NEXT(item, link)->link.le_prev = (item)->link.le_prev; \
        *(item)->link.le_prev = LIST_NEXT(item, link);                  \
    } while (0)

/* A list that also knows the place at its end. */
#define TAILQ_HEAD(name, type) \
    struct name {              \
        struct type *lh_first; \
        struct type **end;     \
    }
#define TAILQ_ENTRY LIST_ENTRY
#define TAILQ_FIRST LIST_FIRST
#define TAILQ_EMPTY LIST_EMPTY
#define TAILQ_INIT(head) (LIST_FIRST(head) = NULL, (head)->end = &LIST_FIRST(head))

#define TAILQ_INSERT_AT(head, place, item, link)  \
    do {                                          \
        LIST_INSERT_AT(place, item, link);        \
        if (!LIST_NEXT(item, link))               \
            (head)->end = &LIST_NEXT(item, link); \
    } while (0)
#define TAILQ_INSERT_HEAD(head, item, link) TAILQ_INSERT_AT(head, &LIST_FIRST(head), item, link)
#define TAILQ_INSERT_TAIL(head, item, link) TAILQ_INSERT_AT(head, (head)->end, item, link)

#define TAILQ_REMOVE(head, item, link)          \
    do {                                        \
        if (!LIST_NEXT(item, link))             \
            (head)->end = (item)->link.le_prev; \
        LIST_REMOVE(item, link);                \
    } while (0)
