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
    _Atomic uint32_t departed;  /* signalers that have closed */
    _Atomic uint32_t gpu;       /* GPU_* of gpu.h */
    _Atomic uint64_t placement; /* where in GPU memory the count is, or 0 */
    _Atomic uint32_t side;      /* enum semaphore_side */
};

/* The host's first signal and the first placement race for this, so that the loser does nothing. */
enum semaphore_side {
    SIDE_UNDECIDED,
    SIDE_HOST,
    SIDE_GPU,
};

static inline bool semaphore_choose_side(struct semaphore_cell *cell, enum semaphore_side side)
{
    uint32_t found = SIDE_UNDECIDED;
    return atomic_compare_exchange_strong(&cell->side, &found, side) || found == side;
}
