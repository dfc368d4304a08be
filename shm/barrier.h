/*
 * A barrier is a counter (counter.h) of arrivals: round r is complete at r * parties.
 *
 * A rank arrives for round r + 1 only after it has seen round r complete, so the count reaches that
 * mark exactly when every rank has arrived. A death or a close freezes the count. Every rank
 * therefore agrees on which rounds were completed, and there is nothing else to repair.
 *
 * `ranks` only serves to name who is missing. Each word is written by the daemon when the rank is
 * opened, and then by that rank alone. It follows the arrival, so it may lag but never leads.
 *
 *   0       nobody has opened this rank
 *   r + 1   it has arrived for round r, from 0
 */
#pragma once

#include "shm/counter.h"

#define RANK_UNOPENED 0
#define RANK_OPENED 1

struct barrier_cell {
    struct object_cell object;
    _Atomic uint64_t ranks[];
};

/* Arrives for `round` unless the barrier is frozen, and wakes the others if it came last. */
static inline void barrier_arrive(const struct catalog_header *catalog, struct arena_header *arena,
                                  struct barrier_cell *cell, uint32_t parties, uint32_t rank,
                                  uint64_t round)
{
    uint64_t arrivals = (round - 1) * parties;
    if (!counter_add(&cell->object, 1, &arrivals))
        return;
    if (arrivals == round * parties)
        wake_notify(catalog, arena, &cell->object);
    /* Relaxed: only error messages read it. */
    atomic_store_explicit(&cell->ranks[rank], RANK_OPENED + round, memory_order_relaxed);
}

static inline bool barrier_has_arrived(uint64_t rank_word, uint64_t round)
{
    return rank_word >= RANK_OPENED + round;
}
