/* A semaphore's handle, which the calls for GPUs extend. */
#pragma once

#include "client/core/handle.h"

struct shmsync_sem {
    struct handle handle;
    uint64_t cursor;
    /* Relaxed: only a guess for counter_add(). Frozen if the host may not signal, or not yet. */
    _Atomic uint64_t last_raised;
    _Atomic(struct gpu_sem *) gpu; /* NULL until it is registered */
};

/* Fails unless a semaphore can reach `count`. `what` names it in the message. */
int count_check(const char *what, uint64_t count);

/* Fails unless the handle is a signaler's. */
int sem_check_signaler(const struct handle *handle);

/* As counter_step(), counting what a GPU has signalled too. */
int sem_step_importing(const struct handle *handle, uint64_t target);
