/*
 * A semaphore is a counter (counter.h) that closes when its last signaler has.
 *
 * That signaler closes it itself, so that waiters learn at once and without a daemon. The daemon
 * reaches the same result from the catalog, which covers a signaler that died half-way through.
 */
#pragma once

#include "shm/counter.h"

struct semaphore_cell {
    struct object_cell object;
    _Atomic uint32_t departed; /* signalers that have closed */
};

static inline void semaphore_depart(struct semaphore_cell *cell, uint32_t signalers,
                                    uint64_t member)
{
    if (signalers != SHMSYNC_ANYONE && atomic_fetch_add(&cell->departed, 1) + 1 == signalers)
        counter_close(&cell->object, member);
}
