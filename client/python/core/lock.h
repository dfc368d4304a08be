/* A lock remembers its permits and who took them, so that a release need not name one. */
#pragma once

#include "client/python/core/core.h"

typedef struct {
    Object object;
    struct held {
        uint32_t permit;
        bool in_block;     /* a `with` block took it, and so its own thread will release it */
        bool in_generator; /* unless another thread resumes that block */
        pthread_t thread;
        const void *frame; /* tells the tasks of one thread apart; it is only compared */
    } * held;              /* oldest first, with room for every permit */
    size_t held_count;
    size_t permits;
    PyObject *owner_died; /* the fault that came with the latest permit, or NULL */
} Lock;

struct terms {
    int64_t timeout;
    bool quiet; /* running out of time is no error */
    bool in_block;
};

/* Returns 1 with a permit, 0 if time ran out quietly, or a code that has been raised. */
int lock_take(Lock *self, struct terms terms, uint32_t *permit);

/* Releases a mutex that was never used, with the news that it came with. It raises nothing. */
void lock_put_back(Lock *self);

/* Releases that permit, or with NULL the caller's. */
PyObject *lock_give_back(Lock *self, const uint64_t *wanted);

void lock_dealloc(Lock *self);
