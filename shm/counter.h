/*
 * The rising count behind semaphores and barriers, in the cell's `state`.
 *
 *   count                    sound
 *   count | COUNTER_FROZEN   broken or closed for ever; `blame` says by whom
 *
 * Raising is one compare-exchange, so a death leaves a signal either sent or not. The fault shares
 * the word with the count, so no signal lands after it and all waiters agree on the last count.
 */
#pragma once

#include "shm/wake.h"

#define COUNTER_FROZEN (SHMSYNC_COUNT_MAX + 1)

static inline uint64_t counter_count(uint64_t state)
{
    return state & SHMSYNC_COUNT_MAX;
}

/* Acquire order pairs with the compare-exchange that raised the count. */
static ALWAYS_INLINE uint64_t counter_read(struct object_cell *cell, memory_order order)
{
    return counter_count(atomic_load_explicit(&cell->state, order));
}

static inline bool counter_frozen(uint64_t state)
{
    return state >= COUNTER_FROZEN;
}

/*
 * Adds `n`, which is at most COUNTER_FROZEN. Returns false if the counter is frozen or would
 * overflow. The caller wakes.
 *
 * `*state` comes in as a guess, which must not be too high, and goes out as the state. Loading the
 * word first would fetch its line twice from a spinning waiter, to read and then to write, and make
 * a round trip half as long again. A wrong guess costs only a second try on a line that is now
 * here.
 */
static inline bool counter_add(struct object_cell *cell, uint64_t n, uint64_t *state)
{
    uint64_t raised;
    do {
        if (UNLIKELY(*state >= COUNTER_FROZEN - n))
            return false;
        raised = *state + n;
    } while (UNLIKELY(!atomic_compare_exchange_weak(&cell->state, state, raised)));
    *state = raised;
    return true;
}

/*
 * Raises the count to `value` if it is lower, and otherwise as counter_add(). It stores in either
 * case, so that a waiter who acquires the count afterwards also sees this caller's writes.
 */
static inline bool counter_advance(struct object_cell *cell, uint64_t value, uint64_t *state)
{
    do {
        if (UNLIKELY(counter_frozen(*state) || value > SHMSYNC_COUNT_MAX))
            return false;
    } while (UNLIKELY(!atomic_compare_exchange_weak(&cell->state, state, MAX(*state, value))));
    *state = MAX(*state, value);
    return true;
}

/* Breaks or closes the counter. The daemon may repeat this; its blame is the one that stays. */
static inline void counter_freeze(struct object_cell *cell, uint64_t blame)
{
    atomic_store(&cell->blame, blame);
    atomic_fetch_or(&cell->state, COUNTER_FROZEN);
}

/* As counter_freeze(), for a member: it never replaces an earlier blame. */
static inline void counter_end(struct object_cell *cell, uint64_t blame)
{
    uint64_t none = 0;
    atomic_compare_exchange_strong(&cell->blame, &none, blame);
    atomic_fetch_or(&cell->state, COUNTER_FROZEN);
}
