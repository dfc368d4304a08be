/* A lock remembers its permits and who took them, so that a release need not name one. */
#pragma once

#include "client/python/core/core.h"

typedef struct {
    Object object;
    struct held {
        uint32_t permit;
        unsigned long thread;
        const void *frame; /* tells the tasks of one thread apart; it is only compared */
    } * held;              /* oldest first, with room for every permit */
    size_t held_count;
    size_t permits;
    PyObject *owner_died; /* the fault that came with the latest permit, or NULL */
} Lock;

/* Returns 1 with a permit, 0 if time ran out and `quiet`, or a code that has been raised. */
int lock_take(Lock *self, int64_t timeout, bool quiet, uint32_t *permit);

/* Releases that permit, or with NULL the caller's. */
PyObject *lock_give_back(Lock *self, const uint64_t *wanted);

void lock_dealloc(Lock *self);
